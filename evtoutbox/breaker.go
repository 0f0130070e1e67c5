package evtoutbox

import (
	"maps"
	"sync"
	"time"
)

// breakers track the topics whose destinations are unavailable. Claims skip such
// a topic until a probe is due. The next of its messages to come by is then the
// probe, and the topic is skipped again until that has an outcome.
type breakers struct {
	mu     sync.Mutex
	topics map[string]*breaker
}

type breaker struct {
	Outage

	probes    int
	probing   bool
	nextProbe time.Time
}

const (
	// The first probe is quick, since one message may be all that is wrong.
	firstProbePause   = 50 * time.Millisecond
	longestProbePause = time.Second
	// forgetAfter is when a topic with nothing to probe with makes way for another.
	forgetAfter = time.Minute
)

func newBreakers() *breakers { return &breakers{topics: map[string]*breaker{}} }

func (b *breaker) allows(now time.Time) bool { return !b.probing && !now.Before(b.nextProbe) }

// skippedTopics returns the topics that cannot be published to now.
func (bs *breakers) skippedTopics(now time.Time) []string {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	var topics []string
	for topic, b := range bs.topics {
		if !b.allows(now) {
			topics = append(topics, topic)
		}
	}
	return topics
}

func (bs *breakers) anyOpen() bool {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	return len(bs.topics) > 0
}

// admit says whether a publish may begin, and whether it is the probe. Every
// publish that it allows must be passed to record, or else cancelProbe.
func (bs *breakers) admit(topic string, now time.Time) (allowed, probe bool) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	b := bs.topics[topic]
	if b == nil {
		return true, false
	}
	if !b.allows(now) {
		return false, false
	}
	b.probing = true
	return true, true
}

// cancelProbe undoes an admit whose probe was not sent after all.
func (bs *breakers) cancelProbe(topic string) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	bs.topics[topic].probing = false
}

// breakerNews is what an attempt changed.
type breakerNews struct {
	// outage is set if one began or ended.
	outage *Outage
	// probeIn is the time until the next probe, if that was set.
	probeIn time.Duration
	// untracked means that there was no room for another breaker.
	untracked bool
}

// record takes the result of a publish. A crowding one headed a queue so long that
// it may have kept other messages out of its batch.
func (bs *breakers) record(topic string, probe, crowding bool, result attemptResult, now time.Time) (news breakerNews) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	b := bs.topics[topic]
	switch {
	case b == nil && result.class != unavailable:
		return news
	case b == nil:
		if !bs.makeRoom(now) {
			return breakerNews{untracked: true}
		}
		b = &breaker{Outage: Outage{Topic: topic, Began: now, Error: result.text}}
		bs.topics[topic] = b
		news.outage = new(b.Outage)
	case !probe:
		// It began before the outage, so its success proves nothing. A wish to be
		// left alone still counts.
		if until := now.Add(result.retryAfter); result.class == unavailable && until.After(b.nextProbe) {
			b.nextProbe, news.probeIn = until, result.retryAfter
		}
		return news
	case result.class == published:
		delete(bs.topics, topic)
		b.Ended = now
		return breakerNews{outage: &b.Outage}
	}
	news.probeIn = doubled(firstProbePause, longestProbePause, b.probes)
	if crowding {
		// Look behind that queue before its head is due again.
		news.probeIn = firstProbePause
	}
	if result.class == unavailable {
		b.Error = result.text
		if result.retryAfter > 0 {
			news.probeIn = result.retryAfter
		}
	}
	b.probes++
	b.probing = false
	if next := now.Add(news.probeIn); next.After(b.nextProbe) {
		b.nextProbe = next
	}
	return news
}

func (bs *breakers) makeRoom(now time.Time) bool {
	if len(bs.topics) >= maxSkippedTopics {
		maps.DeleteFunc(bs.topics, func(_ string, b *breaker) bool { return b.allows(now.Add(-forgetAfter)) })
	}
	return len(bs.topics) < maxSkippedTopics
}
