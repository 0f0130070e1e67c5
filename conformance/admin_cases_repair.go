package conformance

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var everyAction = []evtoutbox.Action{evtoutbox.ActionRetry, evtoutbox.ActionDiscard, evtoutbox.ActionCancel, evtoutbox.ActionReplay}

func repairCases() []storeCase {
	cases := []storeCase{
		{name: "repaired/a_head_frees_its_followers", run: repairedHeadFreesItsFollowers},
		{name: "repaired/nothing_to_do", run: func(s *scenario) {
			ids := s.commitOneOfEachStatus()
			s.wantUnchanged(ids, func() {
				for _, action := range everyAction {
					s.wantOrder("Repair changes", s.repair(action))
					s.wantOrder("Repair changes", s.repair(action, listedAs("unknown", action.AppliesTo()[0])))
				}
				s.did("Repair with an action that does not exist")
				changed, _ := s.admin().Repair(s.ctx, "mend", s.listed(ids...)...)
				s.wantOrder("Repair changes", changed)
			})
		}},
		{name: "repaired/ID_that_no_message_can_have", run: func(s *scenario) {
			s.commit(note("a"))
			for _, id := range []string{"a\x00", "a\xff"} {
				s.wantOrder("Repair changes", s.repair(evtoutbox.ActionDiscard, listedAs(id, evtoutbox.StatusPending)))
			}
			s.wantDrain(claimRequest{}, "a")
		}},
		{name: "repaired/never_in_flight", run: neverInFlight},
		{name: "repaired/status_changed_since_the_listing", run: func(s *scenario) {
			ids := append(s.commitOneOfEachStatus(), s.commit(note("overdue").after(longAgo))...)
			now := s.listed(ids...)
			s.wantUnchanged(ids, func() {
				for _, action := range everyAction {
					for _, was := range action.AppliesTo() {
						s.did("each message that is not %s was so when it was listed", was)
						var stale []evtoutbox.Record
						for _, record := range now {
							if record.Status != was {
								stale = append(stale, listedAs(record.ID, was))
							}
						}
						s.wantOrder("Repair changes", s.repair(action, stale...))
					}
				}
			})
		}},
		{name: "repaired/retry_clears_a_suspect", run: func(s *scenario) {
			s.commit(note("a").key("k"), note("b").key("k"))
			s.crash("a", 2)
			poisoned := s.claimFirst(claimRequest{Limit: 1, Suspect: true}, "a")
			poisoned.fail(evtoutbox.Failure{Error: "kills relays", Abandon: evtoutbox.ReasonPoison, Delay: forever})
			s.wantRepaired(evtoutbox.ActionRetry, "a")
			s.wantUnchanged([]string{"a"}, poisoned.settleAgain)
			s.wantReset(note("a").key("k"), 0)
			s.wantNothingReady(claimRequest{Suspect: true})
			s.wantDrain(claimRequest{}, "a", "b")
		}},
		{name: "repaired/resets_Cleared", run: repairResetsCleared},
		{name: "repaired/keeps_its_place", run: repairKeepsThePlace},
		{name: "repaired/holds_its_key_again", run: repairedHeadHoldsItsKeyAgain},
		{name: "repaired/discard_in_the_middle_of_a_key", run: func(s *scenario) {
			s.commit(note("a").key("k"), note("b").key("k"), note("c").key("k"))
			s.claimOne("a", forever).fail(retryLater)
			s.wantNothingReady(claimRequest{})
			s.wantRepaired(evtoutbox.ActionDiscard, "b")
			s.wantNothingReady(claimRequest{})
			s.commit(note("b").key("k").topic(otherTopic))
			s.wantRepaired(evtoutbox.ActionDiscard, "a")
			s.wantDrain(claimRequest{}, "c", "b")
		}},
		{name: "repaired/replays_are_counted", run: replaysAreCounted},
		{name: "repaired/a_replay_does_not_expire", options: StoreOptions{Retention: moment}, run: func(s *scenario) {
			s.wantDrainSet(claimRequest{}, s.commit(note("replayed"), note("left"))...)
			s.wantRepaired(evtoutbox.ActionReplay, "replayed")
			s.wait(moment)
			s.wantEqual("what Purge deletes", s.purge(ampleLimit), 1)
			s.wantDrain(claimRequest{}, "replayed")
			s.wait(moment)
			s.wantEqual("what Purge deletes", s.purge(ampleLimit), 1)
		}},
		{name: "repaired/racing_a_claim", run: discardRacesAClaim},
		{name: "repaired/seen_in_order", run: repairIsSeenInOrder},
		{name: "repaired/text_stays_text", run: func(s *scenario) {
			s.commitTrickyTexts()
			for i, id := range trickyTexts {
				s.wantRepaired(evtoutbox.ActionDiscard, id)
				s.wantOrder("Lookup finds", s.stored(trickyTexts...), trickyTexts[i+1:]...)
			}
		}},
	}
	for _, action := range everyAction {
		cases = append(cases, storeCase{name: fmt.Sprintf("repaired/%s_of_each_status", action), run: func(s *scenario) { repairEachStatus(s, action) }})
	}
	return cases
}

// wantReset requires that a message is as it was when written.
func (s *scenario) wantReset(d draft, replays int) {
	got := s.record(d.ID)
	s.wantSameMessage("Lookup", got.Message, d)
	want := evtoutbox.Record{Message: got.Message, Status: evtoutbox.StatusPending, CreatedAt: got.CreatedAt, Replays: replays}
	if !sameButForPayload(got, want) {
		s.failExpecting(fmt.Sprintf("%q starts afresh: %+v", d.ID, want), "%+v", got)
	}
}

// repairEachStatus has one message in each status, whose ID is that status.
func repairEachStatus(s *scenario, action evtoutbox.Action) {
	ids := s.commitOneOfEachStatus()
	var want []string
	for _, status := range action.AppliesTo() {
		want = append(want, string(status))
	}
	before := s.lookup(want...)
	s.wantUnchanged(without(ids, want), func() { s.wantSet("Repair changes", s.repair(action, s.listed(ids...)...), want...) })
	for i, after := range s.lookup(want...) {
		s.wantEqual(fmt.Sprintf("whether %q keeps its CreatedAt", after.ID), after.CreatedAt.Equal(before[i].CreatedAt), true)
	}

	switch action {
	case evtoutbox.ActionRetry:
		s.wantReset(note("abandoned"), 0)
		s.wantEqual("the last error of the retrying message", s.wantState("retrying", evtoutbox.StatusRetrying, 1, 1, 1).LastError, retryLater.Error)
		s.wantDrainSet(claimRequest{}, "abandoned", "retrying", "pending")
	case evtoutbox.ActionReplay:
		s.wantReset(note("published"), 1)
		s.wantDrainSet(claimRequest{}, "published", "pending")
	default:
		s.wantOrder("Lookup finds", s.stored(want...))
		s.wantDrainSet(claimRequest{}, without([]string{"pending"}, want)...)
	}
}

func neverInFlight(s *scenario) {
	ids := s.commit(note("first try"), note("second try"), note("lease ran out"))
	listings := [][]evtoutbox.Record{s.listed(ids...)}
	s.claimOne("second try", forever).fail(retryNow)
	listings = append(listings, s.listed(ids...))
	claims := []*claim{s.claimOne("first try", forever), s.claimOne("second try", forever), s.claimOne("lease ran out", moment)}
	s.wait(moment)
	s.wantUnchanged(ids, func() {
		for _, listing := range append(listings, s.listed(ids...)) {
			for _, action := range everyAction {
				s.wantOrder("Repair changes", s.repair(action, listing...))
			}
		}
	})
	for _, c := range claims {
		c.ack()
	}
}

// repairedHeadFreesItsFollowers stalls one long key again and again. It leaves no
// claim open, so RecoverStuck is never called.
func repairedHeadFreesItsFollowers(s *scenario) {
	line := s.commit(note("m").key("k").times(crowdSize)...)
	for round, step := range []struct {
		stall  evtoutbox.Failure
		action evtoutbox.Action
		count  int
	}{
		{holdKey, evtoutbox.ActionRetry, 1},
		{retryLater, evtoutbox.ActionRetry, 1},
		{holdKey, evtoutbox.ActionDiscard, 1},
		{retryLater, evtoutbox.ActionDiscard, 600}, // With all that a store may have left in view.
	} {
		s.claimFirst(claimRequest{Limit: 1}, line[0]).fail(step.stall)
		s.wantDrain(claimRequest{Limit: 1}, s.commit(note(fmt.Sprint("ready-", round)))...)
		s.wantRepaired(step.action, line[:step.count]...)
		if step.action == evtoutbox.ActionDiscard {
			line = line[step.count:]
		}
		c := s.claimFirst(claimRequest{Limit: 10}, line...)
		c.ack()
		line = line[len(c.ids):]
	}
	s.wantDrain(claimRequest{Limit: largeLimit}, line...)
}

func repairKeepsThePlace(s *scenario) {
	s.commit(note("a").key("k"), note("b").key("k"), note("c").key("k"), note("d").key("k").priority(1), note("e").key("k").priority(1))
	s.claimOne("a", forever).ack()
	s.claimOne("b", forever).fail(freeKey)
	s.claimOne("c", forever).ack()
	s.wantRepaired(evtoutbox.ActionReplay, "c")
	s.wantRepaired(evtoutbox.ActionRetry, "b")
	s.wantRepaired(evtoutbox.ActionReplay, "a")
	s.wantNothingReady(claimRequest{IDs: []string{"b", "c", "d"}})
	s.wantDrain(claimRequest{IDs: []string{"a"}}, "a")

	// It freed its key the first time, and that is forgotten.
	s.claimOne("b", forever).fail(holdKey)
	s.wantNothingReady(claimRequest{})
	s.wantRepaired(evtoutbox.ActionRetry, "b")
	s.wantDrain(claimRequest{}, "b", "c", "d", "e")
}

// repairedHeadHoldsItsKeyAgain follows a head that had let its key go through each state
// that it can reach after the repair.
func repairedHeadHoldsItsKeyAgain(s *scenario) {
	for _, action := range []evtoutbox.Action{evtoutbox.ActionRetry, evtoutbox.ActionReplay} {
		key := string(action)
		line := s.commit(note(key+"-head").key(key), note(key+"-follower").key(key))
		if first := s.claimOne(line[0], forever); action == evtoutbox.ActionRetry {
			first.fail(freeKey)
		} else {
			first.ack()
		}
		s.wantRepaired(action, line[0])
		wantHeld := func() {
			s.wantNothingReady(claimRequest{IDs: line[1:]})
			s.wantNothingReady(claimRequest{})
		}
		for _, failure := range []evtoutbox.Failure{retryLater, holdKey} {
			head := s.claimOne(line[0], forever)
			wantHeld()
			head.fail(failure)
			wantHeld()
			s.wantRepaired(evtoutbox.ActionRetry, line[0])
		}
		s.wantDrain(claimRequest{}, line...)
	}
}

func replaysAreCounted(s *scenario) {
	d := note("a").key("k").priority(3)
	d.Headers = map[string]string{"Trace": "1"}
	s.commit(d)
	for replays := range 3 {
		s.claimOne("a", forever).fail(holdKey)
		s.wantRepaired(evtoutbox.ActionRetry, "a")
		s.wantReset(d, replays)
		s.claimOne("a", forever).fail(retryNow)
		c := s.claimFirst(claimRequest{Limit: ampleLimit}, "a")
		s.wantEqual("the Replays of the claimed message", c.Messages()[0].Replays, replays)
		c.ack()

		listing := s.listed("a")
		var changed [3][]string
		s.together(len(changed), func(_ context.Context, i int) { changed[i] = s.repair(evtoutbox.ActionReplay, listing...) })
		s.wantOrder("three replays at once change, between them,", slices.Concat(changed[:]...), "a")
		s.wantReset(d, replays+1)
	}
}

func discardRacesAClaim(s *scenario) {
	for round := range 8 {
		ids := s.commit(note(fmt.Sprint("round-", round)).times(20)...)
		listing := s.listed(ids...)
		var c *claim
		var discarded []string
		s.atOnce(
			func() { c = s.claimOnce(claimRequest{Limit: ampleLimit}) },
			func() { discarded = s.repair(evtoutbox.ActionDiscard, listing...) },
		)
		s.wantSet("the claimed messages that were not discarded are", without(c.ids, discarded), c.ids...)
		s.wantOrder("Lookup finds what was not discarded", s.stored(ids...), without(ids, discarded)...)
		c.ack()
		s.recoverStuck()
		s.wantDrainSet(claimRequest{}, without(without(ids, discarded), c.ids)...)
	}
}

// repairIsSeenInOrder claims while a whole key is being replayed.
func repairIsSeenInOrder(s *scenario) {
	ids := s.commit(note("m").key("k").times(200)...)
	s.wantDrain(claimRequest{Limit: largeLimit}, ids...)
	listing := s.listed(ids...)
	var delivered []string
	repaired := make(chan struct{})
	s.atOnce(
		func() {
			defer close(repaired)
			s.wantSet("Repair changes", s.repair(evtoutbox.ActionReplay, listing...), ids...)
		},
		func() {
			s.eventually("Repair returns", func() bool {
				c := s.claimOnce(claimRequest{Limit: 5})
				delivered = append(delivered, c.ids...)
				c.ack()
				return isClosed(repaired)
			})
		},
	)
	s.recoverStuck()
	s.wantOrder("the replayed messages are delivered", append(delivered, s.drain(claimRequest{Limit: largeLimit})...), ids...)
}

// atOnce starts the scripts as nearly together as it can.
func (s *scenario) atOnce(scripts ...func()) {
	var start sync.WaitGroup
	start.Add(len(scripts))
	s.together(len(scripts), func(_ context.Context, i int) {
		start.Done()
		start.Wait()
		scripts[i]()
	})
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
