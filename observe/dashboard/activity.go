package dashboard

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/internal/follow"
)

// Hooks returns hooks for a relay's config that tell the dashboard what the relay does,
// and then call those in next. If you have none of your own, pass the zero value.
//
// Throughput, delivery lag and outages come from here, so they cover only the relays
// that have these hooks. All else is read from the store, and covers every relay.
func (d *Dashboard) Hooks(next evtoutbox.Hooks) evtoutbox.Hooks {
	now := time.Now()
	d.outbox.activity.start(now) // First, since a new queue takes its start from the outbox.
	for _, t := range d.tables() {
		t.activity.start(now)
	}
	onPublished := func(ctx context.Context, msg evtoutbox.ClaimedMessage) {
		if own := d.activityOf(msg.Subscription); own != &d.outbox.activity {
			own.onPublished(ctx, msg)
		}
		d.outbox.activity.onPublished(ctx, msg)
	}
	onFailure := func(ctx context.Context, failure evtoutbox.Failure) {
		if own := d.activityOf(failure.Message.Subscription); own != &d.outbox.activity {
			own.onFailure(ctx, failure)
		}
		d.outbox.activity.onFailure(ctx, failure)
	}
	next.OnPublished = follow.Before(next.OnPublished, onPublished)
	next.OnFailed = follow.Before(next.OnFailed, onFailure)
	next.OnAbandoned = follow.Before(next.OnAbandoned, onFailure)
	next.OnOutage = follow.Before(next.OnOutage, func(ctx context.Context, outage evtoutbox.Outage) {
		d.activityOf(outage.Subscription).outages.Note(ctx, outage)
	})
	return next
}

// activityOf gives the store's own if it has no such queue, as when it is that queue.
func (d *Dashboard) activityOf(subscription string) *activity {
	if subscription != "" {
		if queue, err := d.queue(subscription); err == nil {
			return &queue.activity
		}
	}
	return &d.outbox.activity
}

const maxAwaited = 256

// activity is what the relays in this process have done lately.
type activity struct {
	outages follow.Outages

	mu    sync.Mutex
	began time.Time
	// seconds is a ring, indexed by the time since began.
	seconds [chartWindow/time.Second + 1]tally
	// awaited has the messages that a viewer retried. Without retention, the store
	// cannot say afterwards that they were delivered.
	awaited map[string]*delivery
}

// tally is the outcomes of a span of time.
type tally struct {
	second            int
	published, failed int
	slowest           time.Duration
}

type delivery struct{ asked, done time.Time }

func (a *activity) start(now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.began.IsZero() {
		a.began = now
	}
}

func (a *activity) current(now time.Time) *tally {
	second := int(now.Sub(a.began) / time.Second)
	slot := &a.seconds[second%len(a.seconds)]
	if slot.second != second {
		*slot = tally{second: second}
	}
	return slot
}

func (a *activity) onPublished(_ context.Context, msg evtoutbox.ClaimedMessage) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	slot := a.current(now)
	slot.published++
	if lag, ok := follow.Lag(msg, now); ok {
		slot.slowest = max(slot.slowest, lag)
	}
	if awaited := a.awaited[msg.ID]; awaited != nil {
		awaited.done = now
	}
}

func (a *activity) onFailure(context.Context, evtoutbox.Failure) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.current(time.Now()).failed++
}

func (a *activity) await(id string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.awaited == nil {
		a.awaited = map[string]*delivery{}
	}
	if len(a.awaited) >= maxAwaited {
		delete(a.awaited, slices.MinFunc(slices.Collect(maps.Keys(a.awaited)), func(x, y string) int {
			return a.awaited[x].asked.Compare(a.awaited[y].asked)
		}))
	}
	a.awaited[id] = &delivery{asked: time.Now()}
}

// deliveredAt is when an awaited message was published here, or else zero.
func (a *activity) deliveredAt(id string) time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	if awaited := a.awaited[id]; awaited != nil {
		return awaited.done
	}
	return time.Time{}
}

// since is when the first relay was given the hooks, or else zero.
func (a *activity) since() time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.began
}

// flow returns rates a second, and the slowest delivery in seconds, for each step of the
// window. The second that is still running is left out, since it would read low.
func (a *activity) flow(now time.Time, window time.Duration) (published, failed, slowest []point) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.began.IsZero() {
		return nil, nil, nil
	}
	width := int(window / time.Second)
	step := max(width/60, 2)
	end := int(now.Sub(a.began) / time.Second)
	// Steps start at fixed times, so that the past keeps its shape as the chart moves.
	for from := (max(end-width, 0) + step - 1) / step * step; from < end; from += step {
		to := min(from+step, end)
		var sum tally
		for second := from; second < to; second++ {
			if slot := a.seconds[second%len(a.seconds)]; slot.second == second {
				sum.published += slot.published
				sum.failed += slot.failed
				sum.slowest = max(sum.slowest, slot.slowest)
			}
		}
		at := a.began.Add(time.Duration(to) * time.Second)
		published = append(published, point{at, float64(sum.published) / float64(to-from)})
		failed = append(failed, point{at, float64(sum.failed) / float64(to-from)})
		if sum.published > 0 {
			slowest = append(slowest, point{at, sum.slowest.Seconds()})
		}
	}
	return published, failed, slowest
}
