// Package follow has what telemetry and the dashboard share in following a relay
// through its hooks.
package follow

import (
	"cmp"
	"context"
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

// Outages keeps those that are open. The zero value is ready to use.
type Outages struct {
	mu   sync.Mutex
	open []evtoutbox.Outage
}

// Note is an OnOutage hook. Several relays may share it, so an end is matched to its
// own beginning.
func (o *Outages) Note(_ context.Context, outage evtoutbox.Outage) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.open = slices.DeleteFunc(o.open, func(known evtoutbox.Outage) bool { return sameScope(known, outage) && known.Began.Equal(outage.Began) })
	if outage.Ended.IsZero() {
		o.open = append(o.open, outage)
	}
}

// Open returns the outages that have not ended, the oldest first. What several relays
// report is listed once.
func (o *Outages) Open() []evtoutbox.Outage {
	o.mu.Lock()
	defer o.mu.Unlock()
	open := slices.SortedFunc(slices.Values(o.open), func(a, b evtoutbox.Outage) int {
		return cmp.Or(cmp.Compare(a.Scope, b.Scope), cmp.Compare(a.Route, b.Route), cmp.Compare(a.Topic, b.Topic), a.Began.Compare(b.Began))
	})
	open = slices.CompactFunc(open, sameScope)
	slices.SortStableFunc(open, func(a, b evtoutbox.Outage) int { return a.Began.Compare(b.Began) })
	return open
}

func sameScope(a, b evtoutbox.Outage) bool {
	return a.Scope == b.Scope && a.Route == b.Route && a.Topic == b.Topic
}
