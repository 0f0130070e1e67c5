package schedule

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Outage is a time during which nothing can go on a topic, on a route or at all.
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
	// silenceAfter is when an attempt that has had no answer is held against a destination.
	silenceAfter = 7 * time.Second
	// forgetAfter is how long failures outlast the last message that could be tried again.
	forgetAfter = 5 * time.Second
)

// ErrNoAnswer marks the outage of a store or destination that has only been silent.
var ErrNoAnswer = errors.New("has not answered")

var errSilence = fmt.Errorf("the destination %w for several seconds", ErrNoAnswer)

// noteSilence holds an attempt that hangs against its destination, if nothing succeeds.
func (t *outageTracker) noteSilence(m *Message, began, now time.Time) {
	if now.Sub(began) >= silenceAfter && now.Sub(t.lastSuccess) >= silenceAfter {
		t.blame(m, Result{Class: Failed, Err: errSilence}, began, now)
	}
}

// review begins and ends outages, and reports whether that ended a pause. One that has
// nothing left to try ends, as when another relay has sent the last message.
func (t *outageTracker) review(now time.Time) (resumed bool) {
	wasPaused := t.paused
	for f := range t.all {
		switch {
		case now.Sub(f.wantedUntil) >= forgetAfter+2*probeSpacing*time.Duration(t.paused) && (f == t.route || !t.routePaused()):
			t.forget(f, now)
		case f.Topic == "" || f.reported || t.route == nil || !t.route.reported:
			f.report(t.hasStopped(f) && min(f.latest.Sub(f.since), now.Sub(f.since)) >= reportAfter, t.news, now)
		}
	}
	return t.paused < wasPaused
}

// hasStopped tells an outage from a bad message or two.
func (t *outageTracker) hasStopped(f *failures) bool {
	if f.paused || len(f.failing) >= several {
		return true
	}
	return !f.onset.IsZero() && (len(f.failing) > 1 && len(f.down) > 1 || !f.onset.Before(t.lastSuccess))
}

func (f *failures) report(out bool, news *[]Outage, now time.Time) {
	if out != f.reported {
		f.reported = out
		outage := f.Outage
		if !out {
			outage.Ended = now
		}
		*news = append(*news, outage)
	}
}

// keepUntil says that one of the topic's messages will have another result to show by then.
func (t *outageTracker) keepUntil(topic string, until time.Time) {
	t.route.keepUntil(until)
	t.topics[topic].keepUntil(until)
}

func (f *failures) keepUntil(until time.Time) bool {
	later := f != nil && until.After(f.wantedUntil)
	if later {
		f.wantedUntil = until
	}
	return later
}

// awaitRetry keeps failures in mind until their message is due again. A destination that
// refuses everything is out however long the backoff, but a Retry-After proves less.
func (t *outageTracker) awaitRetry(m *Message, now time.Time) {
	switch m.Result.Class {
	case Unavailable:
		t.keepUntil(m.Topic, now.Add(min(m.Delay, time.Minute)))
	case Failed:
		for _, f := range [...]*failures{t.route, t.topics[m.Topic]} {
			if f.keepUntil(now.Add(m.Delay)) {
				f.witness, f.latest = m.ID, f.wantedUntil
			}
		}
	default:
	}
}

// Witnesses returns the IDs of the messages whose distant retries keep outages open.
func (s *Scheduler) Witnesses(now time.Time) (ids []string) {
	for _, r := range s.routes {
		for f := range r.outages.all {
			if f.reported && f.witness != "" && f.wantedUntil.Sub(now) > forgetAfter {
				ids = append(ids, f.witness)
			}
		}
	}
	return ids
}

// WitnessesGone says that these will not be tried again, as when another relay has sent them.
func (s *Scheduler) WitnessesGone(ids []string, now time.Time) {
	for _, r := range s.routes {
		for f := range r.outages.all {
			if slices.Contains(ids, f.witness) {
				f.witness, f.wantedUntil = "", now
			}
		}
	}
}

func (s *Scheduler) hasFailures() bool {
	return s.link.outage.reported || s.link.claimTrouble.err != nil ||
		slices.ContainsFunc(s.routes, func(r *route) bool { return r.outages.route != nil || len(r.outages.topics) > 0 })
}

// Outages returns those that are open, the oldest first.
func (s *Scheduler) Outages() (open []Outage) {
	if s.link.outage.reported {
		open = append(open, s.link.outage.Outage)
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

// EndOutages is for a relay that has stopped. Its next run finds any that goes on.
func (s *Scheduler) EndOutages(now time.Time) {
	s.link.claimTrouble = trouble{}
	s.link.outage.report(false, &s.next.Outages, now)
	for _, r := range s.routes {
		for f := range r.outages.all {
			r.outages.forget(f, now)
		}
	}
}
