package evtoutbox

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	// slowRun is the age at which a run gives back its tail if room is scarce.
	slowRun = time.Second
	// overdueGrace is how long a transport may take to notice that its context ended.
	overdueGrace = time.Second
)

// patrol looks after the runs that are stuck in a publish. It gives back the
// messages that wait behind them in vain, and gives up on a transport that
// ignores its context, whose goroutine is then left to end by itself.
func (f *flight) patrol() {
	now := time.Now()
	if f.cutOffAt.IsZero() && f.publishing.Err() != nil {
		f.cutOffAt = now
	}
	allOverdue := !f.cutOffAt.IsZero() && now.Sub(f.cutOffAt) >= overdueGrace

	overdue := map[*run]*parcel{}
	f.mu.Lock()
	stopping := !f.mayPublish(now)
	for r := range f.runs {
		if r.current == nil {
			continue // It is between two publishes, or waiting for a slot.
		}
		if len(r.waiting) > 0 && (stopping || now.Sub(r.began) >= slowRun && f.holdsScarceRoom(r)) {
			f.dropWaiting(r)
		}
		if allOverdue || now.Sub(r.currentSince) >= f.relay.config.PublishTimeout+overdueGrace {
			overdue[r] = r.current
		}
	}
	f.mu.Unlock()

	for r, p := range overdue {
		f.attemptEnded(r, p, f.relay.overdueError())
	}
}

func (f *flight) holdsScarceRoom(r *run) bool {
	return slices.ContainsFunc(r.waiting, func(p *parcel) bool { return p.admitted && f.relay.room.scarce(p.route) })
}

// overdueError blames a broker that does not answer on the broker, and a handler
// that does not return on its message.
func (r *Relay) overdueError() error {
	if _, isInbox := As[Inbox](r.store); isInbox {
		return fmt.Errorf("the handler did not return when its context ended: %w", context.DeadlineExceeded)
	}
	return Unavailable(fmt.Errorf("the transport did not return when its context ended: %w", context.DeadlineExceeded))
}
