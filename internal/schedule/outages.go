package schedule

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

// blameThreshold is how many keys must fail before their topic is blamed, and how many topics before their
// route is.
const blameThreshold = 3

// failures records what has gone wrong on a topic or a route since its last success. A topic's record
// lists keys, and a route's record lists topics.
type failures struct {
	Outage

	// Attempts have failed from since until latest, which may be the time of a future retry. The
	// record is kept at least until keptUntil.
	since, latest, keptUntil time.Time
	reported                 bool
	// retryID is the message whose retry is due at keptUntil.
	retryID string
	// failing lists the keys or topics that have newly begun to fail.
	failing []string
	// onset is the start of an attempt whose failure alone counts as an outage, if nothing else on the
	// route succeeds.
	onset time.Time

	// down lists the keys or topics that have been unavailable since the last answer.
	down      []string
	downSince time.Time

	paused                    bool
	probeAt                   time.Time
	probeClaims, failedProbes int
	// staleProbes counts the probes since the last one that used an untried message.
	staleProbes int
}

func addDistinct(names []string, name string) []string {
	if len(names) < blameThreshold && !slices.Contains(names, name) {
		return append(names, name)
	}
	return names
}

// outageTracker attributes one route's failures to the smallest scope that explains them: a key, a
// topic or the route. It pauses what is unavailable (pause.go), and reports what has stopped for any
// reason (health.go).
type outageTracker struct {
	index   int
	changes *[]Outage

	route  *failures // Nil if the last attempt succeeded.
	topics map[string]*failures
	paused int

	lastSuccess, lastAnswer time.Time
	nextProbe, lastRetryDue time.Time
	routePausedUntil        time.Time
	// retriesKeepFailing says that nothing is answered, and the same messages keep failing.
	retriesKeepFailing bool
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
		t.retriesKeepFailing = m.Finished > 0 && now.Sub(t.lastAnswer) >= pauseAfter
		t.blame(m, m.Result, began, now)
		t.delay(m, backlog(), now)
	default:
	}
	return t.paused < wasPaused
}

// answered calls lift for the failures that an answer on the topic disproves. If a failing topic
// recovers together with its route, the other topics were down for the same reason, and need no probes
// of their own.
func (t *outageTracker) answered(topic string, now time.Time, lift func(*failures)) {
	t.lastAnswer, t.retriesKeepFailing = now, false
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
	// A failure on a topic that is already in an outage does not count against its route.
	if t.route != nil && (t.route.paused || t.route.reported) || topic == nil || !topic.paused && !topic.reported {
		if t.route == nil {
			t.route = &failures{Outage: Outage{Route: t.index, Began: now}, since: now}
		}
		t.addFailure(t.route, m.Topic, m, result, began, now)
	}
	if topic != nil {
		t.addFailure(topic, cmp.Or(m.Key, m.ID), m, result, began, now)
	}
}

func (t *outageTracker) addFailure(f *failures, keyOrTopic string, m *Message, result Result, began, now time.Time) {
	if f.Err == nil || !errors.Is(result.Err, errSilence) {
		f.Err = result.Err
	}
	if now.After(f.latest) {
		f.latest = now
	}
	f.keepUntil(now)
	// A message that keeps failing or hanging while others succeed is a bad message, and no sign of an
	// outage.
	first := m.Finished == 0 && t.lastSuccess.Sub(began) < time.Second
	unproven, unavailable := t.lastSuccess.IsZero(), result.Class == Unavailable
	if first || unproven {
		f.failing = addDistinct(f.failing, keyOrTopic)
		if f.Topic != "" && (unavailable || first && unproven) {
			f.onset = began
		}
	}
	if unavailable {
		t.considerPause(f, keyOrTopic, m, now)
	}
}

func (t *outageTracker) forget(f *failures, now time.Time) {
	t.resume(f)
	f.report(false, t.changes, now)
	if f == t.route {
		t.route = nil
	} else {
		delete(t.topics, f.Topic)
	}
}

// all yields the route's failures, and then each topic's.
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
