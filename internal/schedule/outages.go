package schedule

import (
	"cmp"
	"errors"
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
	// several keys must fail before their topic is blamed, and as many topics before their route.
	several = 3
	// pauseAfter is how long a destination that was answering just now has to show that
	// only some keys fail. Until then it gets no more than it was getting.
	pauseAfter = 2 * time.Second
	// reportAfter is how long failures must go on to be an outage.
	reportAfter = time.Second
	// silenceAfter is when an attempt that has had no answer is held against a destination.
	silenceAfter = 7 * time.Second
	// forgetAfter is how long failures outlast the last message that could be tried again.
	forgetAfter = 5 * time.Second

	// The first probe is quick, since a few keys may be all that is wrong. Later ones are
	// few, since each writes some pages, and several topics share them.
	firstProbePause, longestProbePause = 50 * time.Millisecond, 1400 * time.Millisecond
	emptyProbePause                    = 250 * time.Millisecond
	unansweredProbePause               = 2500 * time.Millisecond

	firstRetryDelay, longestRetryDelay = 500 * time.Millisecond, 2 * time.Second
	// retrySpacing paces keys that stay unavailable while their destination is up.
	retrySpacing = 10 * time.Millisecond
)

var errSilence = errors.New("the destination has not answered for several seconds")

// failures is what has gone wrong on a topic or a route since its last success. The
// culprits are a topic's keys, or a route's topics.
type failures struct {
	Outage

	// latest is the time of the last failure, or of the retry that it has caused.
	latest, wantedUntil time.Time
	reported            bool
	// witness is the message whose retry, at wantedUntil, keeps this from being forgotten.
	witness string
	// failing are the culprits that were not failing before.
	failing []string
	// onset is when an attempt began whose failure is an outage by itself, if nothing
	// else on the route succeeds.
	onset time.Time

	// down are the culprits that have been unavailable since the last answer.
	down      []string
	downSince time.Time

	paused                    bool
	probeAt                   time.Time
	probeClaims, failedProbes int
}

func (f *failures) covers(m *Message) bool {
	return !m.Refused && m.Route == f.Route && (f.Topic == "" || f.Topic == m.Topic)
}

func addCulprit(culprits []string, name string) []string {
	if len(culprits) < several && !slices.Contains(culprits, name) {
		return append(culprits, name)
	}
	return culprits
}

// outageTracker blames one route's failures on the least that explains them. It pauses
// what is unavailable, and reports what has stopped for any reason.
type outageTracker struct {
	index int
	news  *[]Outage

	route  *failures // Nil if the last attempt succeeded.
	topics map[string]*failures
	paused int

	lastSuccess, lastAnswer time.Time
	nextProbe, lastRetryDue time.Time
}

func (t *outageTracker) routePaused() bool { return t.route != nil && t.route.paused }

// pauseOf returns what holds a topic back, or nil.
func (t *outageTracker) pauseOf(topic string) *failures {
	if t.routePaused() {
		return t.route
	}
	if f := t.topics[topic]; f != nil && f.paused {
		return f
	}
	return nil
}

// mostDue returns the paused route, or else the paused topic that is next to be probed.
func (t *outageTracker) mostDue() (due *failures) {
	if t.routePaused() {
		return t.route
	}
	for _, f := range t.topics {
		if f.paused && (due == nil || cmp.Or(f.probeAt.Compare(due.probeAt), cmp.Compare(f.Topic, due.Topic)) < 0) {
			due = f
		}
	}
	return due
}

// record takes the result of an attempt, and reports whether that ended a pause.
func (t *outageTracker) record(m *Message, began, now time.Time) (resumed bool) {
	wasPaused := t.paused
	switch m.Result.Class {
	case Published:
		t.lastSuccess, t.lastAnswer = now, now
		t.lift(m.Topic, func(f *failures) { t.forget(f, now) })
	case Failed, Permanent:
		t.lastAnswer = now
		t.lift(m.Topic, t.resume)
		t.blame(m, m.Result, began, now)
	case Unavailable:
		t.blame(m, m.Result, began, now)
		t.delay(m, now)
	default:
	}
	return t.paused < wasPaused
}

// lift follows an answer. If the whole route was down, so were all its topics.
func (t *outageTracker) lift(topic string, undo func(*failures)) {
	if t.routePaused() {
		for _, f := range t.topics {
			undo(f)
		}
	}
	for _, f := range [...]*failures{t.topics[topic], t.route} {
		if f != nil {
			undo(f)
		}
	}
}

// noteSilence holds an attempt that hangs against its destination, if nothing succeeds.
func (t *outageTracker) noteSilence(m *Message, began, now time.Time) {
	if now.Sub(began) >= silenceAfter && now.Sub(t.lastSuccess) >= silenceAfter {
		t.blame(m, Result{Class: Failed, Err: errSilence}, began, now)
	}
}

func (t *outageTracker) blame(m *Message, result Result, began, now time.Time) {
	topic := t.topics[m.Topic]
	if topic == nil && len(t.topics) < maxTopics {
		topic = &failures{Outage: Outage{Route: t.index, Topic: m.Topic, Began: now}}
		t.topics[m.Topic] = topic
	}
	// A topic that is known to be out says nothing more about its route.
	if t.route != nil && (t.route.paused || t.route.reported) || topic == nil || !topic.paused && !topic.reported {
		if t.route == nil {
			t.route = &failures{Outage: Outage{Route: t.index, Began: now}}
		}
		t.charge(t.route, m.Topic, m, result, began, now)
	}
	if topic != nil {
		t.charge(topic, cmp.Or(m.Key, m.ID), m, result, began, now)
	}
}

func (t *outageTracker) charge(f *failures, culprit string, m *Message, result Result, began, now time.Time) {
	if f.Err == nil || !errors.Is(result.Err, errSilence) {
		f.Err = result.Err
	}
	if now.After(f.latest) {
		f.latest = now
	}
	f.keepUntil(now)
	// A message that went on failing or hanging while others succeeded is a bad message, and no news.
	first := m.Finished == 0 && t.lastSuccess.Sub(began) < time.Second
	unproven, unavailable := t.lastSuccess.IsZero(), result.Class == Unavailable
	if first || unproven {
		f.failing = addCulprit(f.failing, culprit)
		if f.Topic != "" && (unavailable || first && unproven) {
			f.onset = began
		}
	}
	if !unavailable {
		return
	}
	if len(f.down) == 0 {
		f.downSince = now
	}
	f.down = addCulprit(f.down, culprit)
	// Retry-After is an answer of a kind, and often meant for just some keys.
	alive := result.RetryAfter > 0 || now.Sub(t.lastAnswer) < pauseAfter
	if !f.paused && len(f.down) >= several && (!alive || now.Sub(f.downSince) >= pauseAfter) {
		f.paused, f.probeAt, f.failedProbes = true, now.Add(firstProbePause), 0
		t.paused++
	}
}

// delay sets when an unavailable message is next due, and when the next probe is.
func (t *outageTracker) delay(m *Message, now time.Time) {
	outages := m.Finished - m.Failed
	m.Delay = cmp.Or(m.Result.RetryAfter, Doubled(firstRetryDelay, longestRetryDelay, outages))
	switch f := t.pauseOf(m.Topic); {
	case f == nil && outages >= several:
		// However many such keys there are, they come back at a steady, low rate.
		wait := min(max(t.lastRetryDue.Sub(now), 0)+retrySpacing, time.Minute)
		t.lastRetryDue, m.Delay = now.Add(wait), max(m.Delay, wait)
	case f == nil || !m.Probe:
	case m.Result.RetryAfter > 0 && m.Finished == 0:
		// Each such probe moves one more key out of the way of the healthy.
		f.probeAt = now.Add(2 * firstProbePause)
	default:
		f.failedProbes++
		longest := longestProbePause
		if f.Topic != "" && t.paused > 1 {
			longest *= 2
		}
		f.probeAt = now.Add(Doubled(firstProbePause, longest, f.failedProbes))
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
	if m.Result.Class == Unavailable {
		t.keepUntil(m.Topic, now.Add(min(m.Delay, time.Minute)))
	} else if m.Result.Class == Failed {
		for _, f := range [...]*failures{t.route, t.topics[m.Topic]} {
			if f.keepUntil(now.Add(m.Delay)) {
				f.witness, f.latest = m.ID, f.wantedUntil
			}
		}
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

func (t *outageTracker) resume(f *failures) {
	if f.down = nil; f.paused {
		f.paused = false
		t.paused--
	}
}

func (t *outageTracker) forget(f *failures, now time.Time) {
	t.resume(f)
	f.report(false, t.news, now)
	if f == t.route {
		t.route = nil
	} else {
		delete(t.topics, f.Topic)
	}
}

// all returns the route's failures first.
func (t *outageTracker) all(yield func(*failures) bool) {
	if t.route != nil && !yield(t.route) {
		return
	}
	for _, f := range t.topics {
		if !yield(f) {
			return
		}
	}
}

// review begins and ends outages, and reports whether that ended a pause. One that has
// nothing left to try ends, as when another relay has sent the last message.
func (t *outageTracker) review(now time.Time) (resumed bool) {
	wasPaused := t.paused
	for f := range t.all {
		switch {
		case now.Sub(f.wantedUntil) >= forgetAfter && (f == t.route || !t.routePaused()):
			t.forget(f, now)
		case f.Topic == "" || f.reported || t.route == nil || !t.route.reported:
			stopped := f.paused || len(f.failing) >= several || f.onset.After(t.lastSuccess) || f.onset.Equal(t.lastSuccess) && !f.onset.IsZero()
			f.report(stopped && min(f.latest.Sub(f.Began), now.Sub(f.Began)) >= reportAfter, t.news, now)
		}
	}
	return t.paused < wasPaused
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
