package schedule

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Outage is a period in which nothing can be delivered on a topic, on a route, or from the store.
type Outage struct {
	Route int    // TheStore, or a route's index.
	Topic string // Empty if the whole route is out.
	Err   error

	Began, Ended time.Time
}

// TheStore is the route of an outage of the store.
const TheStore = -1

const (
	// reportAfter is how long failures must go on to be an outage.
	reportAfter = time.Second
	// silenceAfter is how long an attempt may go unanswered before it counts as a failure of the
	// destination.
	silenceAfter = 7 * time.Second
	// forgetAfter is how long failures are remembered once no message is left to retry.
	forgetAfter = 5 * time.Second
)

// ErrNoAnswer marks the outage of a store or destination that has only been silent.
var ErrNoAnswer = errors.New("has not answered")

var errSilence = fmt.Errorf("the destination %w for several seconds", ErrNoAnswer)

// noteSilence counts a hung attempt as a failure of its destination, unless other attempts succeed.
func (t *outageTracker) noteSilence(m *Message, began, now time.Time) {
	if now.Sub(began) >= silenceAfter && now.Sub(t.lastSuccess) >= silenceAfter {
		t.blame(m, Result{Class: Failed, Err: errSilence}, began, now)
	}
}

// review begins and ends outages, and reports whether that ended a pause. An outage also ends when no
// message is left to try, as when another relay has sent the last one.
func (t *outageTracker) review(now time.Time) (resumed bool) {
	wasPaused := t.paused
	for f := range t.all {
		switch {
		case now.Sub(f.keptUntil) >= forgetAfter+2*probeSpacing*time.Duration(t.paused) && (f == t.route || !t.routePaused()):
			t.forget(f, now)
		case f.Topic == "" || f.reported || t.route == nil || !t.route.reported:
			f.report(t.hasStopped(f) && min(f.latest.Sub(f.since), now.Sub(f.since)) >= reportAfter, t.changes, now)
		}
	}
	return t.paused < wasPaused
}

// hasStopped reports whether the failures amount to an outage, rather than to one or two bad messages.
func (t *outageTracker) hasStopped(f *failures) bool {
	if f.paused || len(f.failing) >= blameThreshold {
		return true
	}
	return !f.onset.IsZero() && (len(f.failing) > 1 && len(f.down) > 1 || !f.onset.Before(t.lastSuccess))
}

func (f *failures) report(out bool, changes *[]Outage, now time.Time) {
	if out != f.reported {
		f.reported = out
		outage := f.Outage
		if !out {
			outage.Ended = now
		}
		*changes = append(*changes, outage)
	}
}

// keepUntil keeps the failures of the topic and its route until that time, by which another attempt
// will have a result.
func (t *outageTracker) keepUntil(topic string, until time.Time) {
	t.route.keepUntil(until)
	t.topics[topic].keepUntil(until)
}

func (f *failures) keepUntil(until time.Time) bool {
	later := f != nil && until.After(f.keptUntil)
	if later {
		f.keptUntil = until
	}
	return later
}

// awaitRetry keeps failures until their message is due again. A destination that refuses everything
// stays in its outage however long the backoff is. A Retry-After is weaker evidence, so it keeps them
// for a minute at most.
func (t *outageTracker) awaitRetry(m *Message, now time.Time) {
	switch m.Result.Class {
	case Unavailable:
		t.keepUntil(m.Topic, now.Add(min(m.Delay, time.Minute)))
	case Failed:
		for _, f := range [...]*failures{t.route, t.topics[m.Topic]} {
			if f.keepUntil(now.Add(m.Delay)) {
				f.retryID, f.latest = m.ID, f.keptUntil
			}
		}
	default:
	}
}

// PendingRetries returns the IDs of the messages whose distant retries keep outages open.
func (s *Scheduler) PendingRetries(now time.Time) (ids []string) {
	for _, r := range s.routes {
		for f := range r.outages.all {
			if f.reported && f.retryID != "" && f.keptUntil.Sub(now) > forgetAfter {
				ids = append(ids, f.retryID)
			}
		}
	}
	return ids
}

// RetriesGone reports that these messages will not be retried, as when another relay has sent them.
func (s *Scheduler) RetriesGone(ids []string, now time.Time) {
	for _, r := range s.routes {
		for f := range r.outages.all {
			if slices.Contains(ids, f.retryID) {
				f.retryID, f.keptUntil = "", now
			}
		}
	}
}

func (s *Scheduler) hasFailures() bool {
	return s.store.outage.reported || s.store.claimErrors.err != nil ||
		slices.ContainsFunc(s.routes, func(r *route) bool { return r.outages.route != nil || len(r.outages.topics) > 0 })
}

// Outages returns the open outages, the oldest first.
func (s *Scheduler) Outages() (open []Outage) {
	if s.store.outage.reported {
		open = append(open, s.store.outage.Outage)
	}
	for _, r := range s.routes {
		for f := range r.outages.all {
			if f.reported {
				open = append(open, f.Outage)
			}
		}
	}
	slices.SortFunc(open, func(a, b Outage) int {
		return cmp.Or(a.Began.Compare(b.Began), a.Route-b.Route, cmp.Compare(a.Topic, b.Topic))
	})
	return open
}

// EndOutages ends all outages when the relay stops. The next run detects any that continue.
func (s *Scheduler) EndOutages(now time.Time) {
	s.store.claimErrors = errorStreak{}
	s.store.outage.report(false, &s.next.Outages, now)
	for _, r := range s.routes {
		for f := range r.outages.all {
			r.outages.forget(f, now)
		}
	}
}
