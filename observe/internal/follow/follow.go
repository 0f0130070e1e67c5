// Package follow has what telemetry and the dashboard share in following a relay
// through its hooks.
package follow

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Before returns a hook that calls ours and then theirs, which may be nil. In that
// order, a panic in theirs costs no measurement.
func Before[Event any](theirs, ours func(context.Context, Event)) func(context.Context, Event) {
	if theirs == nil {
		return ours
	}
	return func(ctx context.Context, event Event) {
		ours(ctx, event)
		theirs(ctx, event)
	}
}

// Lag is how long a message that was published just now had been due. A replay has
// none, since it is as old as the original.
func Lag(msg evtoutbox.ClaimedMessage, now time.Time) (lag time.Duration, ok bool) {
	// The database's clock may be ahead of ours.
	return max(min(now.Sub(msg.CreatedAt), now.Sub(msg.DeliverAfter)), 0), msg.Replays == 0
}

// maxOutages bounds the set, since a relay may forget an outage without ending it.
const maxOutages = 1024

// Outages keeps each topic's latest outage. The zero value is ready to use.
type Outages struct {
	mu     sync.Mutex
	latest map[string]evtoutbox.Outage
}

// Note is an OnOutage hook.
func (o *Outages) Note(_ context.Context, outage evtoutbox.Outage) {
	o.mu.Lock()
	defer o.mu.Unlock()
	known, ok := o.latest[outage.Topic]
	switch {
	case o.latest == nil:
		o.latest = map[string]evtoutbox.Outage{}
	case ok && (outage.Began.Before(known.Began) || outage.Began.Equal(known.Began) && !known.Ended.IsZero()):
		return // Hooks run concurrently, so an end can overtake its beginning.
	case !ok && len(o.latest) >= maxOutages:
		o.makeRoom()
	}
	o.latest[outage.Topic] = outage
}

func (o *Outages) makeRoom() {
	maps.DeleteFunc(o.latest, func(_ string, outage evtoutbox.Outage) bool { return !outage.Ended.IsZero() })
	if len(o.latest) >= maxOutages {
		delete(o.latest, slices.MinFunc(slices.Collect(maps.Values(o.latest)), byAge).Topic)
	}
}

// Open returns the outages that have not ended, the oldest first.
func (o *Outages) Open() []evtoutbox.Outage {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.DeleteFunc(slices.SortedFunc(maps.Values(o.latest), byAge),
		func(outage evtoutbox.Outage) bool { return !outage.Ended.IsZero() })
}

func byAge(a, b evtoutbox.Outage) int {
	return cmp.Or(a.Began.Compare(b.Began), cmp.Compare(a.Topic, b.Topic))
}
