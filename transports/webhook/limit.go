package webhook

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const defaultConcurrency = 64

// A limit is the number of requests at once. The relay normally keeps to it. The slots enforce
// it when a wrapper hides it from the relay, or two relays share the transport.
type limit struct {
	hard, soft int // Zero is none.
	slots      chan struct{}
}

func newLimit(configured, ofClient int) limit {
	l := limit{hard: min(cmp.Or(configured, ofClient), cmp.Or(ofClient, configured))}
	if configured == 0 {
		l.soft = defaultConcurrency
	}
	l.slots = make(chan struct{}, cmp.Or(l.hard, l.soft))
	return l
}

// needsSlot is false if a relay manages the limit and there is no hard one, since the relay may
// then exceed the default.
func (l limit) needsSlot(ctx context.Context) bool { return l.hard > 0 || !evtoutbox.IsLimited(ctx) }

// acquire waits for at most half of the attempt's time: a request sent later would
// likely be cut off after the endpoint had begun on it.
func (l limit) acquire(ctx context.Context) (waited bool, err error) {
	if ctx.Err() != nil || !l.needsSlot(ctx) {
		return false, ctx.Err()
	}
	select {
	case l.slots <- struct{}{}:
		return false, nil
	default:
	}
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	select {
	case l.slots <- struct{}{}:
		return true, nil
	case <-ctx.Done():
		return true, fmt.Errorf("all %d connections stayed busy; raise MaxConnections (--webhook-connections), or if a wrapper hides that limit from the relay, give it an Unwrap method: %w", cap(l.slots), ctx.Err())
	}
}

func (l limit) release(ctx context.Context) {
	if l.needsSlot(ctx) {
		<-l.slots
	}
}
