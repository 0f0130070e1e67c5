package conformance

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func claimCases() []storeCase {
	return []storeCase{
		{name: "complete/late_commit", overlaps: true, run: lateCommit},
		{name: "complete/late_commit_on_a_busy_key", overlaps: true, run: lateCommitOnABusyKey},
		{name: "complete/late_commit_behind_a_standing_backlog", overlaps: true, run: lateCommitBehindABacklog},
		{name: "complete/given_back_after_later_ones_are_gone", run: func(s *scenario) {
			s.commit(note("released"), note("failed"), note("crashed"))
			released, failed := s.claimOne("released", forever), s.claimOne("failed", forever)
			s.claimOne("crashed", moment).expire()
			crashed := s.claimOne("crashed", forever)
			s.wantDrain(claimRequest{Limit: 1}, s.commit(note("later").times(3)...)...)
			released.release()
			s.wantDrain(claimRequest{}, "released")
			failed.fail(retryNow)
			s.wantDrain(claimRequest{}, "failed")
			crashed.close()
			s.wantDrain(claimRequest{}, "crashed")
		}},

		{name: "exclusive/one_owner", run: func(s *scenario) {
			ids := s.commit(note("m").times(5)...)
			var taken []string
			for len(taken) < len(ids) {
				taken = append(taken, s.claimSome(claimRequest{Limit: 2}).ids...)
			}
			s.wantSet("claims that stay open take", taken, ids...)
			s.wantNothingReady(claimRequest{IDs: ids})
		}},
		{name: "exclusive/racing_claimers", run: racingClaimers},
		{name: "exclusive/limit", run: func(s *scenario) {
			ids := s.commit(note("m").times(5)...)
			s.wantUnchanged(ids, func() {
				for _, req := range []claimRequest{{}, {Limit: -1}, {IDs: ids}, {Suspect: true}} {
					s.claimOnce(req)
				}
			})
			s.claimSome(claimRequest{Limit: 2, IDs: ids}).close()
			s.claimSome(claimRequest{Limit: math.MaxInt}).close()
			s.wantDrainSet(claimRequest{Limit: 3}, ids...)
		}},
		{name: "exclusive/byte_budget", run: byteBudget},
		{name: "exclusive/one_message_always_fits", run: func(s *scenario) {
			ids := s.commit(note("a").bytes(5000), note("b").key("k").bytes(5000), note("c").key("k").bytes(5000))
			s.claimFirst(claimRequest{Limit: ampleLimit, MaxBytes: 1, IDs: ids[1:]}, "b").close()
			s.wantDrain(claimRequest{MaxBytes: 1}, ids...)
		}},

		{name: "priority/highest_then_oldest", run: func(s *scenario) {
			s.commit(note("z").priority(-1), note("y"), note("x").priority(10), note("w").priority(math.MinInt16))
			s.commit(note("v").priority(9), note("u").priority(10).topic(otherTopic), note("t").key("k"), note("s").priority(math.MaxInt16))
			s.wantDrain(claimRequest{Limit: 1}, "s", "x", "u", "v", "y", "t", "z", "w")
		}},
		{name: "priority/a_batch_takes_the_best", run: func(s *scenario) {
			low, high := s.commit(note("low").times(20)...), s.commit(note("high").priority(1).times(7)...)
			for rest := slices.Concat(high, low); len(rest) > 0; {
				c := s.claimSome(claimRequest{Limit: 5})
				s.wantSet("the claim takes", c.ids, rest[:min(len(rest), len(c.ids))]...)
				c.ack()
				rest = rest[len(c.ids):]
			}
		}},
		{name: "priority/urgent_newcomer", run: func(s *scenario) {
			ids := s.commit(note("m").times(4)...)
			s.claimFirst(claimRequest{Limit: 1}, ids[0]).ack()
			s.commit(note("urgent").priority(1))
			s.wantDrain(claimRequest{Limit: 1}, append([]string{"urgent"}, ids[1:]...)...)
		}},
		{name: "priority/released_keeps_its_age", run: func(s *scenario) {
			ids := s.commit(note("m").times(4)...)
			s.claimFirst(claimRequest{Limit: 1}, ids[0]).release()
			s.wantDrain(claimRequest{Limit: 1}, ids...)
		}},

		{name: "scheduled/not_before_its_time", run: notBeforeItsTime},
		{name: "scheduled/neither_waits_nor_blocks", run: func(s *scenario) {
			s.commit(note("future").key("k").after(farAhead), note("due-early").key("k").after(longAgo),
				note("head").key("k"), note("due-late").key("k").after(longAgo), note("tail").key("k"))
			s.claimOne("due-early", forever).fail(holdKey)
			head := s.claimOne("head", forever)
			s.wantDrain(claimRequest{}, "due-late")
			head.ack()
			s.wantDrain(claimRequest{}, "tail")
		}},
		{name: "scheduled/stays_outside_the_order_after_a_failure", run: func(s *scenario) {
			s.commit(note("head").key("k"), note("due").key("k").after(longAgo), note("tail").key("k"))
			head := s.claimOne("head", forever)
			s.claimOne("due", forever).fail(retryNow)
			s.claimOne("due", forever).fail(retryLater)
			s.wantSameMessage("Lookup", s.record("due").Message, note("due").key("k").after(longAgo))
			head.ack()
			s.wantDrain(claimRequest{}, "tail")
		}},

		{name: "outage/skipped_topics", run: func(s *scenario) {
			ids := s.commit(note("a").topic("down"), note("b").topic("also down"), note("c"), note("d").topic("down.not"))
			s.wantUnchanged(ids[:2], func() {
				s.wantDrainSet(claimRequest{SkipTopics: []string{"down", "also down", "unknown"}}, "c", "d")
			})
			s.wantDrain(claimRequest{SkipTopics: []string{"down"}}, "b")
			s.wantDrain(claimRequest{SkipTopics: []string{}}, "a")
		}},
		{name: "outage/skipped_messages_keep_their_places", run: func(s *scenario) {
			s.commit(note("a").key("k"), note("b").key("k").topic("down"), note("c").key("k"), note("d"))
			s.wantDrainSet(claimRequest{SkipTopics: []string{"down"}}, "a", "d")
			s.wantDrain(claimRequest{}, "b", "c")
		}},

		{name: "instant/only_those_IDs", run: func(s *scenario) {
			s.commit(note("other").priority(9), note("a"), note("b"), note("c"))
			s.wantUnchanged([]string{"other", "b"}, func() {
				s.wantNothingReady(claimRequest{IDs: []string{"unknown"}})
				s.wantDrainSet(claimRequest{IDs: []string{"c", "unknown", "a", "c"}}, "a", "c")
			})
			s.wantDrainSet(claimRequest{IDs: []string{}}, "other", "b")
		}},
		{name: "instant/does_not_overtake", run: func(s *scenario) {
			s.commit(note("a").key("k"), note("b").key("k"), note("c").key("k"), note("d").key("k"))
			s.wantNothingReady(claimRequest{IDs: []string{"b"}})
			s.wantDrain(claimRequest{IDs: []string{"c", "a"}}, "a")
			s.wantDrain(claimRequest{IDs: []string{"d", "c", "b"}}, "b", "c", "d")
		}},
		{name: "instant/takes_only_what_is_ready", options: keepPublished, run: func(s *scenario) {
			ids := s.commitOneOfEachStatus()
			ids = append(ids, s.commit(note("suspect"), note("skipped").topic("down"))...)
			s.crash("suspect", 2)
			s.wantDrain(claimRequest{IDs: ids, SkipTopics: []string{"down"}}, "pending")
			s.wantDrain(claimRequest{IDs: []string{"suspect"}, Suspect: true}, "suspect")
		}},
	}
}

func lateCommit(s *scenario) {
	slow := s.begin("A")
	slow.enqueue(note("late"), note("late-keyed").key("k"))
	for round := range 3 {
		s.wantDrainSet(claimRequest{}, s.commit(note(fmt.Sprint("prompt-", round)).times(3)...)...)
		s.recoverStuck()
	}
	slow.commit()
	s.wantDrainSet(claimRequest{}, "late", "late-keyed")
}

// lateCommitOnABusyKey commits what may become the head of a key that a claim is
// already working on. The two transactions overlap, so they have no order.
func lateCommitOnABusyKey(s *scenario) {
	slow := s.begin("A")
	slow.enqueue(note("late-1").key("k"), note("late-2").key("k"))
	s.commit(note("prompt-1").key("k"), note("prompt-2").key("k"))
	first := s.claimOne("prompt-1", forever)
	s.wantNothingReady(claimRequest{})
	slow.commit()
	s.commit(note("last").key("k"))
	got := s.drain(claimRequest{})
	first.ack()
	got = append(got, "prompt-1")
	got = append(got, s.drain(claimRequest{})...)
	s.wantSet("what is delivered", got, "late-1", "late-2", "prompt-1", "prompt-2", "last")
	s.wantSubsequence(got, "late-1", "late-2", "last")
	s.wantSubsequence(got, "prompt-1", "prompt-2", "last")
}

// lateCommitBehindABacklog never lets the store run dry, nor be without an open claim.
func lateCommitBehindABacklog(s *scenario) {
	const (
		limit = 25
		bound = 5 * time.Second
	)
	slow := s.begin("A")
	slow.enqueue(note("late"))
	backlog := s.commit(note("backlog").times(backlogFront)...) // Enough to fill the window that a claim reads.
	open := s.claimSome(claimRequest{Limit: limit})
	slow.commit()
	committed := time.Now()
	for round, overdue := 0, 0; !slices.Contains(open.ids, "late"); round++ {
		time.Sleep(span / 8)
		s.commit(note(fmt.Sprint("newer-", round)).times(len(open.ids))...)
		waited := time.Since(committed)
		next := s.claimOnce(claimRequest{Limit: limit})
		open.ack()
		if open = next; open.empty() {
			open = s.claimSome(claimRequest{Limit: limit})
		}
		// A store may count the age of a message from its commit. One claim can be unlucky.
		if waited > bound && len(without(open.ids, backlog)) > 0 && !slices.Contains(open.ids, "late") {
			if overdue++; overdue == 3 {
				s.failExpecting(fmt.Sprintf("claims pass over a message for newer ones for %s at most", bound), "%q still waits, %s after its commit", "late", waited.Round(time.Millisecond))
			}
		}
	}
}

func racingClaimers(s *scenario) {
	const claimers = 4
	for round := range 5 {
		ids := s.commit(note(fmt.Sprint("round-", round)).times(24)...)
		var taken [claimers][]string
		s.together(claimers, func(_ context.Context, i int) {
			for range 2 {
				taken[i] = append(taken[i], s.claimOnce(claimRequest{Limit: 4}).ids...)
			}
		})
		raced := slices.Concat(taken[:]...)
		rest := s.drainExpecting(claimRequest{}, len(ids)-len(raced))
		s.wantSet("the concurrent claims and those after them take each of these once", append(raced, rest...), ids...)
		for _, record := range s.lookup(raced...) { // The rest are acked, and an inbox keeps them.
			s.wantEqual("the Attempts of "+record.ID, record.Attempts, evtoutbox.Attempts{Started: 1})
		}
	}
}

// byteBudget leaves the sums to claimOnce. Its messages carry their weight in
// different fields, and one kind in text whose characters are three bytes long.
func byteBudget(s *scenario) {
	heavyHeaders, heavyText := note("headers"), note("text")
	heavyHeaders.Headers = map[string]string{"Weight": fmt.Sprintf("%01000d", 0)}
	heavyText.Topic = string(slices.Repeat([]rune{'語'}, 85))
	heavyText.Headers = map[string]string{"A": heavyText.Topic, "B": heavyText.Topic, "C": heavyText.Topic}
	for _, kind := range []draft{note("payload").bytes(1000), heavyHeaders, heavyText, note("keyed").key("k").bytes(1000)} {
		ids := s.commit(kind.times(6)...)
		s.claimSome(claimRequest{Limit: ampleLimit, MaxBytes: 2900, IDs: ids}).close()
		s.wantDrainSet(claimRequest{MaxBytes: 2900}, ids...)
	}
}

func notBeforeItsTime(s *scenario) {
	start := time.Now()
	s.commit(note("future").after(farAhead).priority(9), note("soon").after(s.clock().Add(span)))
	s.awaitClaim("soon")
	s.wantNotSooner("the claim of a scheduled message", start, span)
	s.wantNothingReady(claimRequest{IDs: []string{"future"}})
	s.wantState("future", evtoutbox.StatusScheduled, 0, 0, 0)
}

// awaitClaim polls until a claim takes something, which must start with this ID.
func (s *scenario) awaitClaim(id string) *claim {
	var c *claim
	s.eventually(fmt.Sprintf("%q can be claimed once it is due", id), func() bool {
		c = s.claim(claimRequest{Limit: ampleLimit})
		return !c.empty()
	})
	s.wantEqual("the first message claimed", c.ids[0], id)
	return c
}
