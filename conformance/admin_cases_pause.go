package conformance

import (
	"context"
	"fmt"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func pauseCases() []storeCase {
	return []storeCase{
		{name: "paused/beats_hints", run: pauseBeatsHints},
		{name: "paused/until_resumed", run: func(s *scenario) {
			s.wantDrain(claimRequest{}, s.commit(note("before"))...)
			s.commit(note("a"), note("flows").topic(otherTopic), note("skipped").topic("down"))
			s.setPaused(usualTopic, true)
			s.commit(note("b"))
			s.wantUnchanged([]string{"a", "b"}, func() {
				// The spare room is the caller's, which a store must not append into.
				topics := []string{"down", "spare"}
				s.wantDrain(claimRequest{SkipTopics: topics[:1]}, "flows")
				s.wantEqual("the caller's slice of topics", topics, []string{"down", "spare"})
				s.recoverStuck()
				s.wantDrain(claimRequest{}, "skipped")
			})
			s.setPaused(usualTopic, false)
			s.wantDrainSet(claimRequest{}, "a", "b")
		}},
		{name: "paused/for_a_claim_by_ID", run: func(s *scenario) {
			ids := s.commit(note("a"), note("flows").topic(otherTopic))
			s.setPaused(usualTopic, true)
			s.wantDrain(claimRequest{IDs: ids}, "flows")
			s.setPaused(usualTopic, false)
			s.wantDrain(claimRequest{IDs: ids}, "a")
		}},
		{name: "paused/for_a_suspect", run: func(s *scenario) {
			s.commit(note("a"), note("flows").topic(otherTopic))
			s.crash("a", 2)
			s.crash("flows", 2)
			s.setPaused(usualTopic, true)
			s.wantDrain(claimRequest{Suspect: true}, "flows")
			s.setPaused(usualTopic, false)
			s.wantDrain(claimRequest{Suspect: true}, "a")
		}},
		{name: "paused/keys_that_span_topics", run: func(s *scenario) {
			mail := func(id, key string) draft { return note(id).key(key).topic(otherTopic) }
			s.commit(mail("a", "k"), note("b").key("k"), mail("c", "k").priority(1), note("d").key("k"), mail("flows", "other"))
			s.setPaused(usualTopic, true)
			s.wantDrainSet(claimRequest{}, "a", "flows")
			s.wantNothingReady(claimRequest{IDs: []string{"c"}})
			s.setPaused(usualTopic, false)
			s.wantDrain(claimRequest{}, "b", "c", "d")
		}},
		{name: "paused/what_is_in_flight_finishes", run: func(s *scenario) {
			s.commit(note("acked"), note("failed"), note("retried"))
			s.claimOne("retried", forever).fail(holdKey)
			acked, failed := s.claimOne("acked", forever), s.claimOne("failed", forever)
			s.setPaused(usualTopic, true)
			s.wantNoError("Extend", acked.tryExtend())
			acked.ack()
			failed.fail(retryNow)
			s.wantRepaired(evtoutbox.ActionRetry, "retried")
			s.wantNothingReady(claimRequest{})
			s.setPaused(usualTopic, false)
			s.wantDrainSet(claimRequest{}, "failed", "retried")
		}},
		{name: "paused/a_backlog_hides_nothing", run: func(s *scenario) {
			s.setPaused("down", true)
			drafts := note("down").topic("down").times(crowdSize)
			var line []string
			for i := 0; i < len(drafts); i += 2 {
				drafts[i].Key, line = "k", append(line, drafts[i].ID)
			}
			ids := s.commit(drafts...)
			s.wantDrain(claimRequest{Limit: 1}, s.commit(note("ready"))...)
			s.setPaused("down", false)
			delivered := s.drain(claimRequest{Limit: largeLimit})
			s.wantSet("once the topic is resumed, claims deliver", delivered, ids...)
			s.wantSubsequence(delivered, line...)
		}},
		{name: "paused/topics_are_listed", run: func(s *scenario) {
			s.wantPaused()
			s.setPaused("never paused", false)
			s.together(4, func(_ context.Context, worker int) {
				for i := worker; i < len(trickyTexts); i += 4 {
					s.setPaused(trickyTexts[i], true)
				}
			})
			s.setPaused(trickyTexts[0], true)
			s.wantPaused(slices.Sorted(slices.Values(trickyTexts))...)

			var drafts []draft
			for i, topic := range trickyTexts {
				drafts = append(drafts, note(fmt.Sprint("m-", i)).topic(topic))
			}
			s.commit(drafts...)
			s.wantDrain(claimRequest{}, s.commit(note("flows").topic("abcd"))...)
			for _, d := range drafts[:5] {
				s.setPaused(d.Topic, false)
				s.wantDrain(claimRequest{}, d.ID)
			}
			s.wantPaused(slices.Sorted(slices.Values(trickyTexts[5:]))...)
		}},
	}
}
