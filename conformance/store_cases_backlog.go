package conformance

import (
	"fmt"
	"slices"
	"time"
)

// These cases put a backlog of messages that are not ready ahead of one that is. A
// store that reads a bounded window has to get past them, and if it does that by
// setting them aside, it has to bring every one back.

const (
	crowdSize  = 2500
	largeLimit = 500

	// backlogFront is more messages than a store leaves unparked, or unparks at once.
	backlogFront = 600
)

// scale is a claim's limit, and the size of the backlog that it has to get past.
type scale struct{ limit, size int }

// Backlogs are most of what the suite costs. Each kind is tried at full size with
// the smallest limit, which exposes a fixed window of any size. What a large limit adds is a batch
// with room left, and for that a few batches' worth are enough.
var (
	smallClaims = scale{limit: 1, size: crowdSize}
	largeClaims = scale{limit: ampleLimit, size: 4 * ampleLimit}
	hugeClaims  = scale{limit: largeLimit, size: crowdSize}
)

// blockedKey is one key with a first message and many behind it, and then one message called "ready" on
// another key.
type blockedKey struct {
	*scenario

	limit     int
	followers []string
}

func backlogCases() []storeCase {
	cases := []storeCase{
		{name: "independent/slow_head_then_freed_key", run: func(s *scenario) {
			c := newBlockedKey(s, hugeClaims, note("head"), 0)
			head := s.claimOne("head", forever)
			c.wantReady(claimRequest{})
			head.fail(freeKey)
			c.wantBack()
		}},
		{name: "independent/slow_head_then_released", run: func(s *scenario) {
			c := newBlockedKey(s, smallClaims, note("head"), 0)
			head := s.claimOne("head", forever)
			c.wantReady(claimRequest{})
			head.release()
			c.wantBack("head")
		}},
		{name: "independent/slow_head_then_recovered", run: slowHeadThenRecovered},
		{name: "independent/many_blocked_keys", run: manyBlockedKeys},
		{name: "independent/suspect_after_a_backlog", run: func(s *scenario) {
			newBlockedKey(s, smallClaims, note("head"), 0)
			s.crash("ready", 2)
			s.wantDrain(claimRequest{Suspect: true}, "ready")
		}},
		{name: "instant/after_a_long_wait", run: instantAfterALongWait},
	}
	add := func(name string, run func(*scenario, scale), large scale) {
		cases = append(cases,
			storeCase{name: "independent/" + name + "_small_limit", run: func(s *scenario) { run(s, smallClaims) }},
			storeCase{name: "independent/" + name + "_large_limit", run: func(s *scenario) { run(s, large) }},
		)
	}
	add("slow_head", behindASlowHead, largeClaims)
	add("retrying_head", behindARetryingHead, largeClaims)
	add("abandoned_head", behindAnAbandonedHead, hugeClaims)
	add("suspect_head", behindASuspectHead, largeClaims)
	add("skipped_head", behindASkippedHead, largeClaims)
	add("low_priority_head", behindALowPriorityHead, largeClaims)
	add("skipped_topic", afterASkippedTopic, largeClaims)
	add("scheduled", afterManyScheduled, largeClaims)
	return cases
}

func newBlockedKey(s *scenario, at scale, head draft, priority int) blockedKey {
	s.commit(head.key("k"))
	followers := s.commit(note("follower").key("k").priority(priority).times(at.size)...)
	s.commit(note("ready").key("other"))
	return blockedKey{scenario: s, limit: at.limit, followers: followers}
}

func (c blockedKey) wantReady(req claimRequest) {
	req.Limit = c.limit
	c.wantDrain(req, "ready")
}

// wantBack requires these messages and then the front of the followers, in order.
// From there a key goes on alike whatever had stalled it, and draining costs more
// than all else, so only a few cases follow one to its end.
func (c blockedKey) wantBack(first ...string) {
	want := slices.Concat(first, c.followers[:min(backlogFront, len(c.followers))])
	var got []string
	for len(got) < len(want) {
		next := c.claimDue(claimRequest{Limit: min(largeLimit, len(want)-len(got))})
		if next.empty() {
			break
		}
		got = append(got, next.ids...)
		next.ack()
	}
	c.wantOrder("claiming and acking delivers first", got, want...)
}

func behindASlowHead(s *scenario, at scale) {
	c := newBlockedKey(s, at, note("head"), 0)
	head := s.claimOne("head", forever)
	c.wantReady(claimRequest{})
	// A newcomer must not pass those that were set aside.
	c.followers = append(c.followers, s.commit(note("newcomer").key("k"))...)
	head.ack()
	s.wantDrain(claimRequest{Limit: largeLimit}, c.followers...)
}

// slowHeadThenRecovered also shows that hiding ends by itself, with no help from
// RecoverStuck.
func slowHeadThenRecovered(s *scenario) {
	c := newBlockedKey(s, hugeClaims, note("head"), 0)
	head := s.claimOne("head", moment)
	s.wait(hidingTime + span/2)
	s.wantOrder("a claim more than a second after the other takes", s.claimOnce(claimRequest{Limit: 1}).ids, "ready")
	head.expire()
	c.wantBack("head")
}

func behindARetryingHead(s *scenario, at scale) {
	c := newBlockedKey(s, at, note("head"), 0)
	found, failure := s.claimOne("head", forever), retrySoon
	// On a slow machine the head may be due again before the search has begun.
	for ; found.ids[0] != "ready"; failure.Delay *= 2 {
		start := time.Now()
		found.fail(failure, "head")
		found.close()
		if found = s.claimSome(claimRequest{Limit: at.limit}); !slices.Equal(found.ids, []string{"ready"}) {
			s.wantNotSooner("a claim of anything but "+brief([]string{"ready"}), start, failure.Delay)
			if !slices.Contains(found.ids, "head") {
				s.failExpecting("later messages on a key are claimed only with the first", "%s", brief(found.ids))
			}
			if slices.Contains(found.ids, "ready") {
				break
			}
		}
	}
	found.ack("ready")
	found.close()
	s.awaitClaim("head").close()
	c.wantBack("head")
}

func behindAnAbandonedHead(s *scenario, at scale) {
	c := newBlockedKey(s, at, note("head"), 0)
	s.claimOne("head", forever).fail(holdKey)
	c.wantReady(claimRequest{})
	s.recoverStuck()
	s.commit(note("ready"))
	c.wantReady(claimRequest{})
}

func behindASuspectHead(s *scenario, at scale) {
	c := newBlockedKey(s, at, note("head"), 0)
	s.crash("head", 2)
	c.wantReady(claimRequest{})
	s.wantDrain(claimRequest{Limit: at.limit, Suspect: true}, "head")
	c.wantBack()
}

func behindASkippedHead(s *scenario, at scale) {
	c := newBlockedKey(s, at, note("head").topic("down"), 0)
	c.wantReady(claimRequest{SkipTopics: []string{"down"}})
	c.wantBack("head")
}

// behindALowPriorityHead has a backlog that sorts ahead of its own head. The head
// is ready too, and a store may count it as urgent for its followers' sake.
func behindALowPriorityHead(s *scenario, at scale) {
	c := newBlockedKey(s, at, note("head").priority(-1), 1)
	first := s.claimSome(claimRequest{Limit: at.limit})
	if slices.Contains(first.ids, "ready") {
		first.ack("ready")
	} else {
		c.wantReady(claimRequest{})
	}
	run := without(first.ids, []string{"ready"})
	s.wantOrder("the key's messages in the first claim", run, append([]string{"head"}, c.followers...)[:len(run)]...)
	first.close()
	c.wantBack("head")
}

// afterASkippedTopic mixes messages with no key, with keys of their own, and in
// lines.
func afterASkippedTopic(s *scenario, at scale) {
	drafts := note("down").topic("down").times(at.size)
	var line []string
	for i, d := range drafts {
		switch i % 5 {
		case 0:
			drafts[i], line = d.key("k"), append(line, d.ID)
		case 1, 2:
			drafts[i] = d.key(d.ID)
		}
	}
	ids := s.commit(drafts...)
	s.commit(note("also down").topic("still down"), note("ready"))
	s.wantDrain(claimRequest{Limit: at.limit, SkipTopics: []string{"down", "still down"}}, "ready")

	// A probe, and another relay that still skips the topic.
	back := claimRequest{Limit: 1, SkipTopics: []string{"still down"}}
	s.claimSome(back).release()
	s.wantNothingReady(claimRequest{Limit: at.limit, SkipTopics: []string{"down", "still down"}})

	back.Limit = largeLimit
	delivered := s.drain(back)
	s.wantSet("once the topic is no longer skipped, claims deliver", delivered, ids...)
	s.wantSubsequence(delivered, line...)
	s.wantDrain(claimRequest{}, "also down")
}

func afterManyScheduled(s *scenario, at scale) {
	drafts := note("scheduled").after(farAhead).times(at.size)
	for i, d := range drafts {
		drafts[i] = d.priority(i % 2).key([]string{"", "k", d.ID}[i%3])
	}
	s.commit(drafts...)
	s.commit(note("ready").key("k"), note("due").after(longAgo))
	s.wantDrainSet(claimRequest{Limit: at.limit}, "ready", "due")
}

// manyBlockedKeys has a backlog that is wide and shallow: each key has one
// follower, behind a head that is retrying, abandoned or claimed.
func manyBlockedKeys(s *scenario) {
	const keys = crowdSize / 2
	heads, followers := note("head").times(keys), note("follower").times(keys)
	for i := range keys {
		heads[i].Key = fmt.Sprint("key-", i)
		followers[i].Key = heads[i].Key
	}
	s.commit(heads...)
	var held []*claim
	var freed []string
	for taken, round := 0, 0; taken < keys; round++ {
		c := s.claimSome(claimRequest{Limit: keys/3 + 1})
		taken += len(c.ids)
		switch round % 3 {
		case 0:
			held = append(held, c)
			for _, id := range c.ids {
				freed = append(freed, "follower"+id[len("head"):])
			}
		case 1:
			c.fail(retryLater)
		default:
			c.fail(holdKey)
		}
	}
	s.commit(followers...)
	s.commit(note("ready"))
	s.wantDrain(claimRequest{Limit: 10}, "ready")
	for _, c := range held {
		c.ack()
	}
	s.wantDrainSet(claimRequest{Limit: largeLimit}, freed...)
}

// instantAfterALongWait asks by ID for messages that a store may have set aside.
func instantAfterALongWait(s *scenario) {
	c := newBlockedKey(s, smallClaims, note("head"), 0)
	skipped := s.commit(note("skipped").topic("down").priority(1).times(200)...)
	head := s.claimOne("head", forever)
	c.wantReady(claimRequest{SkipTopics: []string{"down"}})
	s.wantDrain(claimRequest{IDs: skipped[150:151]}, skipped[150])

	s.wantNothingReady(claimRequest{IDs: c.followers[:1]})
	head.ack()
	s.wantNothingReady(claimRequest{IDs: c.followers[1:2]})
	s.wantDrain(claimRequest{IDs: c.followers[:1]}, c.followers[0])
	s.wantDrain(claimRequest{Limit: largeLimit, IDs: c.followers[1:600]}, c.followers[1:600]...)
	s.wantDrain(claimRequest{Limit: largeLimit, SkipTopics: []string{"down"}}, c.followers[600:]...)
}
