package schedule

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// A topic or route that is unavailable is paused: claims skip it, and it gets one
// message at a time, as a probe, until one is answered.

const (
	// pauseAfter delays the pause of a destination that was answering a moment ago, since only some
	// keys may be failing. Meanwhile its traffic does not increase.
	pauseAfter = 2 * time.Second
	// A first Retry-After often concerns only some keys, and already delays its own key, so the pause
	// comes later.
	pauseAfterRetryAfter = 10 * time.Second

	// The first probe comes soon, since only a few keys may be failing. Later probes are rare, since
	// each one writes to the database, and several topics may be probing.
	firstProbePause, longestProbePause = 50 * time.Millisecond, 1400 * time.Millisecond
	emptyProbePause                    = 250 * time.Millisecond
	unansweredProbePause               = 2500 * time.Millisecond
	// probeSpacing is the least time between a route's probes, however many topics it has.
	probeSpacing = 50 * time.Millisecond

	firstRetryDelay, longestRetryDelay = 500 * time.Millisecond, 2 * time.Second
	// retrySpacing paces keys that stay unavailable while their destination is up.
	retrySpacing = 10 * time.Millisecond
)

// considerPause follows a result of Unavailable.
func (t *outageTracker) considerPause(f *failures, keyOrTopic string, m *Message, now time.Time) {
	if len(f.down) == 0 {
		f.downSince = now
	}
	f.down = addDistinct(f.down, keyOrTopic)
	var grace time.Duration
	if m.Result.RetryAfter > 0 && m.Finished == 0 {
		grace = pauseAfterRetryAfter
	} else if m.Result.RetryAfter > 0 || now.Sub(t.lastAnswer) < pauseAfter {
		grace = pauseAfter
	}
	if !f.paused && len(f.down) >= blameThreshold && now.Sub(f.downSince) >= grace {
		f.paused, f.probeAt, f.failedProbes = true, now.Add(firstProbePause), 0
		t.paused++
	}
}

func (t *outageTracker) routePaused() bool { return t.route != nil && t.route.paused }

// pauseOf returns the paused route or topic that keeps the topic's messages from being sent, or nil.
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

func (t *outageTracker) resume(f *failures) {
	if f.down = nil; f.paused {
		f.paused = false
		t.paused--
	}
}

// delay sets when an unavailable message is next due, and when the next probe is.
func (t *outageTracker) delay(m *Message, perSecond int, now time.Time) {
	outages := m.Finished - m.Failed
	m.Delay = cmp.Or(m.Result.RetryAfter, Doubled(firstRetryDelay, longestRetryDelay, outages))
	alone := outages > 0 && now.Sub(t.lastSuccess) < firstRetryDelay/2 || outages >= blameThreshold && !t.retriesKeepFailing
	switch f := t.pauseOf(m.Topic); {
	case f == nil && alone:
		// The key fails while others succeed. Such retries are spaced so that together they take at
		// most a quarter of the route's time.
		wait := min(max(t.lastRetryDue.Sub(now), 0)+max(retrySpacing, 4*time.Second/time.Duration(perSecond)), 15*time.Minute)
		t.lastRetryDue, m.Delay = now.Add(wait), max(m.Delay, wait)
	case f == nil || !m.Probe:
	case m.Result.RetryAfter > 0 && m.Finished == 0:
		// Each such probe delays one more failing key, so the next probe may reach a healthy key.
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

func (f *failures) covers(m *Message) bool {
	return !m.Refused && m.Route == f.Route && (f.Topic == "" || f.Topic == m.Topic)
}

// probeClaimed plans the next probe from the messages that a probe's claim returned.
func (f *failures) probeClaimed(b *Batch, msgs []*Message, now time.Time) {
	if !slices.ContainsFunc(msgs, f.covers) {
		f.probeAt = now.Add(emptyProbePause)
	}
	switch fresh := slices.ContainsFunc(msgs, func(m *Message) bool { return m.Finished == 0 }); {
	case !fresh:
		f.staleProbes++
	case b.Limit == 1:
		f.staleProbes = 0
	default:
		f.staleProbes-- // The next large claim is of this size again.
	}
}

// planProbe claims one message for the paused topic or route whose probe is due first.
func (s *Scheduler) planProbe(r *route, now time.Time) {
	if r.outages.paused == 0 || !s.reached(r.outages.nextProbe, now) {
		return
	}
	f := r.outages.mostDue()
	r.outages.nextProbe = now.Add(probeSpacing)
	s.reached(r.outages.nextProbe, now)
	full := r.budget.free().messages == 0 || !r.concurrency.stalled && r.waiting.fresh.messages+r.waiting.retries.messages > 2*r.backlog()
	if full || now.Before(f.probeAt) || !s.mayClaim(&r.lane, now, now) {
		return
	}
	// The keys that failed first are at the front of the store, and failing topics may hide a working
	// topic. So every second probe takes the newest message, and some probes skip the topics that have
	// failed.
	newest, size := f.probeClaims%2 == 0, 1
	if n := f.staleProbes / 2; !newest && n > 0 {
		// With some stores, only a larger claim gets past the same few keys. The least tried of its
		// messages is sent. Each size is used half as often as the next smaller size.
		size = min(n&-n, r.budget.free().messages)
	}
	b := s.open(Probe, load{size, r.budget.free().bytes}, now)
	b.Only, b.Newest, b.Route, b.Topic, b.probes = true, newest, r.index, f.Topic, f
	s.skip(b, func(other *route) bool { return other != r && other.skipped() },
		func(other *failures) bool { return other != f && (f.Topic != "" || other.Route != r.index) })
	if f.Topic == "" && f.probeClaims%4 == 1 {
		b.SkipTopics = slices.AppendSeq(b.SkipTopics, maps.Keys(r.outages.topics))
	}
	f.probeClaims++
	f.probeAt = now.Add(unansweredProbePause)
	s.startClaim(&r.lane, b, now)
}
