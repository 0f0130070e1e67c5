package conformance

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

func orderCases() []storeCase {
	return []storeCase{
		{name: "ordered/within_a_transaction", run: func(s *scenario) {
			drafts := note("m").key("k").times(150)
			tx := s.begin("tx")
			tx.enqueue(drafts[:100]...)
			tx.enqueue(drafts[100])
			tx.enqueue(drafts[101:]...)
			tx.commit()
			s.wantDrain(claimRequest{Limit: 40}, draftIDs(drafts)...)
		}},
		{name: "ordered/across_transactions_and_topics", run: func(s *scenario) {
			var ids []string
			for i, d := range note("m").key("k").times(12) {
				ids = append(ids, s.commit(d.topic(fmt.Sprint("topic-", i%3)))...)
			}
			s.wantDrain(claimRequest{Limit: 5}, ids...)
		}},
		{name: "ordered/by_the_write_not_the_begin", overlaps: true, run: func(s *scenario) {
			early := s.begin("A")
			early.enqueue(note("unrelated"))
			s.commit(note("first").key("k"))
			early.enqueue(note("second").key("k"))
			early.commit()
			s.wantSubsequence(s.drain(claimRequest{}), "first", "second")
		}},
		{name: "ordered/behind_a_claimed_head", run: func(s *scenario) {
			s.commit(note("a").key("k"), note("b").key("k").topic(otherTopic))
			head := s.claimFirst(claimRequest{Limit: 1}, "a")
			s.commit(note("c").key("k"), note("free").key("other"))
			s.wantDrain(claimRequest{}, "free")
			head.ack()
			s.wantDrain(claimRequest{}, "b", "c")
		}},
		{name: "ordered/behind_a_retrying_head", run: func(s *scenario) {
			s.commit(note("a").key("k"), note("b").key("k"), note("c").key("k"))
			c := s.claimFirst(claimRequest{Limit: ampleLimit}, "a", "b", "c")
			c.fail(retryNow, "a")
			c.close()
			c = s.claimFirst(claimRequest{Limit: ampleLimit}, "a", "b", "c")
			start := time.Now()
			c.fail(retrySoon, "a")
			c.close()
			s.awaitClaim("a").close()
			s.wantNotSooner("the claim of a key whose first message failed", start, span)
			s.wantDrain(claimRequest{}, "a", "b", "c")
		}},
		{name: "ordered/after_a_crash", run: func(s *scenario) {
			ids := s.commit(note("m").key("k").times(5)...)
			c := s.claimFirst(claimRequest{Limit: 3, Lease: moment}, ids...)
			s.wait(moment)
			s.wantOrder("a claim before RecoverStuck takes", s.claimOnce(claimRequest{Limit: ampleLimit}).ids)
			c.expire()
			s.wantDrain(claimRequest{}, ids...)
		}},
		{name: "ordered/around_a_message_that_is_held", run: aroundAHeldMessage},
		{name: "ordered/lost_race_in_the_middle_of_a_key", run: lostRaceMidKey},
		{name: "ordered/beats_priority", run: func(s *scenario) {
			for _, limit := range []int{1, 2, ampleLimit} {
				ids := s.commit(note("a").key("k").priority(-5), note("b").key("k").priority(9), note("c").key("k"), note("d").key("k").priority(10))
				s.wantDrain(claimRequest{Limit: limit}, ids...)
			}
		}},
		{name: "ordered/byte_budget_with_mixed_priorities", run: byteBudgetOnAKey},
		{name: "ordered/no_key_no_order", run: func(s *scenario) {
			s.commit(note("claimed"), note("retrying"), note("abandoned"), note("free"))
			s.claimOne("claimed", forever)
			s.claimOne("retrying", forever).fail(retryLater)
			s.claimOne("abandoned", forever).fail(holdKey)
			s.wantDrain(claimRequest{}, "free")
		}},
		{name: "ordered/a_retained_head_does_not_block", options: keepPublished, run: func(s *scenario) {
			s.wantDrain(claimRequest{Limit: 1}, s.commit(note("m").key("k").times(3)...)...)
			s.wantDrain(claimRequest{}, s.commit(note("later").key("k"))...)
		}},
	}
}

// wantSubsequence requires that these IDs are all among got, in this order.
func (s *scenario) wantSubsequence(got []string, ids ...string) {
	among := slices.DeleteFunc(slices.Clone(got), func(id string) bool { return !slices.Contains(ids, id) })
	s.wantOrder("the order of delivery", among, ids...)
}

// aroundAHeldMessage gives back the ends of a run and keeps its middle, which is
// also how a key looks to a claim that has lost a race for the middle.
func aroundAHeldMessage(s *scenario) {
	ids := s.commit(note("m").key("k").times(5)...)
	holder := s.claimFirst(claimRequest{Limit: 3}, ids...)
	if len(holder.ids) == 1 {
		// A store that hands out one message of a key at a time has no middles.
		s.wantNothingReady(claimRequest{})
		return
	}
	holder.release(slices.Delete(slices.Clone(holder.ids), 1, 2)...)
	head := s.claimFirst(claimRequest{Limit: ampleLimit}, ids[0])
	s.wantNothingReady(claimRequest{})

	holder.ack(ids[1])
	s.wantNothingReady(claimRequest{})
	head.ack()
	s.wantDrain(claimRequest{}, ids[2:]...)
}

// lostRaceMidKey races claims of different lengths for the same keys. Whoever
// gets any of a key must have its head, and no gap.
func lostRaceMidKey(s *scenario) {
	const keys, length, claimers = 3, 12, 4
	lines := map[string][]string{}
	var drafts []draft
	for i, d := range note("m").times(keys * length) {
		d = d.key(fmt.Sprint("key-", i%keys))
		drafts, lines[d.Key] = append(drafts, d), append(lines[d.Key], d.ID)
	}
	s.commit(drafts...)

	for round := range 12 {
		var claims [claimers]*claim
		var start sync.WaitGroup
		start.Add(claimers)
		s.together(claimers, func(_ context.Context, i int) {
			start.Done()
			start.Wait()
			claims[i] = s.claimOnce(claimRequest{Limit: 1 + (i+round)%claimers*5})
		})
		owners := map[string]string{}
		for _, c := range claims {
			for key, run := range c.runsByKey() {
				s.wantOrder(c.name+" has the start of "+key, run, lines[key][:min(len(run), length)]...)
				if other := owners[key]; other != "" {
					s.failExpecting("only one claim has the first message on "+key, "%s and %s both have it", other, c.name)
				}
				owners[key] = c.name
			}
		}
		for _, c := range claims {
			c.close()
		}
	}
	s.recoverStuck()
	for _, record := range s.lookup(draftIDs(drafts)...) {
		s.wantEqual("the Started count of "+record.ID+", after every claim was closed,", record.Attempts.Started, 0)
	}
	delivered := s.drain(claimRequest{})
	for _, line := range lines {
		s.wantSubsequence(delivered, line...)
	}
}

func (c *claim) runsByKey() map[string][]string {
	runs := map[string][]string{}
	for _, msg := range c.Messages() {
		if msg.Ordered() {
			runs[msg.Key] = append(runs[msg.Key], msg.ID)
		}
	}
	return runs
}

// byteBudgetOnAKey finds a store that cuts a batch to its budget in the order of
// priority, or that skips a large message and takes the small one behind it.
func byteBudgetOnAKey(s *scenario) {
	for _, budget := range []int{1, 1500, 4500, 7000} {
		ids := s.commit(
			note("a").key("k").bytes(1000).priority(-1), note("b").key("k").bytes(3000), note("c").key("k").priority(9),
			note("d").key("k").bytes(5000).priority(-9), note("e").key("k").priority(5), note("f").key("k").bytes(1000).priority(10),
		)
		s.commit(note("loose").bytes(1000).priority(7))
		s.wantSubsequence(s.drain(claimRequest{MaxBytes: budget}), ids...)
	}
}
