package schedule

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

// several keys must fail before their topic is blamed, and as many topics before their route.
const several = 3

// failures is what has gone wrong on a topic or a route since its last success. The
// culprits are a topic's keys, or a route's topics.
type failures struct {
	Outage

	// Failures have gone on from since until latest, which may be a retry that is yet to come.
	since, latest, wantedUntil time.Time
	reported                   bool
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
	// staleProbes counts those since one was last made with an untried message.
	staleProbes int
}

func addCulprit(culprits []string, name string) []string {
	if len(culprits) < several && !slices.Contains(culprits, name) {
		return append(culprits, name)
	}
	return culprits
}

// outageTracker blames one route's failures on the least that explains them. It pauses
// what is unavailable (pause.go), and reports what has stopped for any reason (health.go).
type outageTracker struct {
	index int
	news  *[]Outage

	route  *failures // Nil if the last attempt succeeded.
	topics map[string]*failures
	paused int

	lastSuccess, lastAnswer time.Time
	nextProbe, lastRetryDue time.Time
	routePausedUntil        time.Time
	// futile says that nothing is answered, and the same messages keep failing.
	futile bool
}

// record takes the result of an attempt, and reports whether that ended a pause.
func (t *outageTracker) record(m *Message, began time.Time, backlog func() int, now time.Time) (resumed bool) {
	wasPaused := t.paused
	switch m.Result.Class {
	case Published:
		t.lastSuccess = now
		t.answered(m.Topic, now, func(f *failures) {
			if t.resume(f); began.Before(f.Began) {
				f.since = now // It may be the last success before a real outage.
			} else {
				t.forget(f, now)
			}
		})
	case Failed, Permanent:
		t.answered(m.Topic, now, t.resume)
		t.blame(m, m.Result, began, now)
	case Unavailable:
		t.futile = m.Finished > 0 && now.Sub(t.lastAnswer) >= pauseAfter
		t.blame(m, m.Result, began, now)
		t.delay(m, backlog(), now)
	default:
	}
	return t.paused < wasPaused
}

// answered lifts what an answer disproves. If a failing topic comes back with its route,
// the others were down for the same reason, and need not wait for probes of their own.
func (t *outageTracker) answered(topic string, now time.Time, lift func(*failures)) {
	t.lastAnswer, t.futile = now, false
	if t.routePaused() {
		t.routePausedUntil = now
	}
	if now.Sub(t.routePausedUntil) < time.Second && (t.topics[topic] != nil || len(t.topics) >= maxTopics) {
		t.routePausedUntil = time.Time{}
		for _, f := range t.topics {
			lift(f)
		}
	}
	for _, f := range [...]*failures{t.topics[topic], t.route} {
		if f != nil {
			lift(f)
		}
	}
}

func (t *outageTracker) blame(m *Message, result Result, began, now time.Time) {
	topic := t.topics[m.Topic]
	if topic == nil && len(t.topics) < maxTopics {
		topic = &failures{Outage: Outage{Route: t.index, Topic: m.Topic, Began: now}, since: now}
		t.topics[m.Topic] = topic
	}
	// A topic that is known to be out says nothing more about its route.
	if t.route != nil && (t.route.paused || t.route.reported) || topic == nil || !topic.paused && !topic.reported {
		if t.route == nil {
			t.route = &failures{Outage: Outage{Route: t.index, Began: now}, since: now}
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
	if unavailable {
		t.considerPause(f, culprit, m, now)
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
