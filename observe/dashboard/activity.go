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
// The store's records of its relays give most of that without hooks, for every relay. Hooks
// add what cannot be recorded: the slowest delivery, an outage of the store itself, and the
// delivery of a message that a viewer retried. For a store that is no
// [evtoutbox.RelayRegistry], throughput and all outages come from them too.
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

const (
	maxAwaited    = 256
	maxSeenTopics = 1000
)

// activity is what the relays in this process have done lately.
type activity struct {
	outages follow.Outages

	mu    sync.Mutex
	began time.Time
	tally tally
	// topics has when each was last seen. A topic whose messages go at once is never seen in the store.
	topics map[string]time.Time
	// awaited has the messages that a viewer retried. Without retention, the store
	// cannot say afterwards that they were delivered.
	awaited map[string]*delivery
}

// tally is the outcomes since a time.
type tally struct {
	since             time.Time
	published, failed int
	slowest           time.Duration
}

type delivery struct{ asked, done time.Time }

func (a *activity) start(now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.began.IsZero() {
		a.began, a.tally.since = now, now
	}
}

func (a *activity) onPublished(_ context.Context, msg evtoutbox.ClaimedMessage) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	a.tally.published++
	a.noteTopic(msg.Topic, now)
	if lag, ok := follow.Lag(msg, now); ok {
		a.tally.slowest = max(a.tally.slowest, lag)
	}
	if awaited := a.awaited[msg.ID]; awaited != nil {
		awaited.done = now
	}
}

func (a *activity) onFailure(context.Context, evtoutbox.Failure) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.tally.failed++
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

// takeTally returns the tally and starts a new one. It fails without hooks, or if the tally is too short for a rate.
func (a *activity) takeTally(now time.Time) (_ tally, ok bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	taken := a.tally
	if a.began.IsZero() || now.Sub(taken.since) < time.Second {
		return tally{}, false
	}
	a.tally = tally{since: now}
	return taken, true
}

func (a *activity) sawTopic(topic string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.noteTopic(topic, time.Now())
}

func (a *activity) noteTopic(topic string, now time.Time) {
	if a.topics == nil {
		a.topics = map[string]time.Time{}
	}
	if _, known := a.topics[topic]; known || len(a.topics) < maxSeenTopics {
		a.topics[topic] = now
	}
}

// recentTopics returns those that were seen within the charts' window, and forgets the rest.
func (a *activity) recentTopics() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.topics, func(_ string, seen time.Time) bool { return time.Since(seen) > chartWindow })
	return slices.Collect(maps.Keys(a.topics))
}
