package daemon

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

type outageHook = func(context.Context, evtoutbox.Outage)

// openBreakers are the outages that a relay has begun and not ended. The metrics outlive
// a relay, and a relay outlives a dashboard, so each must be told what it has missed.
type openBreakers struct {
	mu     sync.Mutex
	topics map[string]evtoutbox.Outage
}

// track returns a hook that takes note and calls next, which may be nil.
func (b *openBreakers) track(next outageHook) outageHook {
	const maxTopics = 1024 // A relay may forget an outage without ending it.
	return func(ctx context.Context, outage evtoutbox.Outage) {
		b.mu.Lock()
		if b.topics == nil {
			b.topics = map[string]evtoutbox.Outage{}
		}
		if !outage.Ended.IsZero() {
			delete(b.topics, outage.Topic)
		} else if len(b.topics) < maxTopics {
			b.topics[outage.Topic] = outage
		}
		b.mu.Unlock()
		if next != nil {
			next(ctx, outage)
		}
	}
}

func (b *openBreakers) all() []evtoutbox.Outage {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Values(b.topics))
}

// endAll is for a relay that has stopped. The next finds any outage that goes on.
func (b *openBreakers) endAll(ctx context.Context, tracking outageHook) {
	for _, outage := range b.all() {
		outage.Ended = time.Now()
		tracking(ctx, outage)
	}
}
