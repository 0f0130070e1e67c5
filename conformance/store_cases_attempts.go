package conformance

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func attemptCases() []storeCase {
	return []storeCase{
		{name: "counted/start_is_stored_by_the_claim", run: func(s *scenario) {
			s.commit(note("a"))
			s.wantState("a", evtoutbox.StatusPending, 0, 0, 0)
			c := s.claimFirst(claimRequest{Limit: 1}, "a")
			s.wantEqual("the claimed message's Attempts", c.Messages()[0].Attempts, evtoutbox.Attempts{Started: 1})
			s.wantState("a", evtoutbox.StatusProcessing, 1, 0, 0)
		}},
		{name: "counted/every_path", options: keepPublished, run: countersThroughEveryPath},
		{name: "counted/crash_between_publish_and_ack", options: keepPublished, run: func(s *scenario) {
			s.commit(note("a"))
			s.crash("a", 1)
			c := s.claimFirst(claimRequest{Limit: ampleLimit}, "a")
			s.wantSameMessage("the second claim", c.Messages()[0].Message, note("a"))
			s.wantEqual("the claimed message's Attempts", c.Messages()[0].Attempts, evtoutbox.Attempts{Started: 2})
			c.ack()
			s.wantState("a", evtoutbox.StatusPublished, 2, 1, 0)
		}},
		{name: "counted/close_releases_the_rest", options: keepPublished, run: closeReleasesTheRest},
		{name: "counted/each_failure_is_its_own", run: eachFailureIsItsOwn},
		{name: "counted/settling_nothing", run: func(s *scenario) {
			empty := s.claimOnce(claimRequest{Limit: 1})
			ids := s.commit(note("a"))
			open := s.claimOne("a", forever)
			settleNothing := func(c *claim) {
				s.did("%s: Ack, Fail and Release with no messages", c.name)
				s.wantUnchanged(ids, func() {
					s.wantNoError("Ack of nothing", c.Ack(s.ctx))
					s.wantNoError("Fail of nothing", c.Fail(s.ctx))
					s.wantNoError("Release of nothing", c.Release(s.ctx))
				})
			}
			settleNothing(empty)
			settleNothing(open)
			open.close()
			settleNothing(open)
		}},

		{name: "isolated/only_when_asked_for", run: func(s *scenario) {
			s.commit(note("twice"), note("once"), note("never"))
			s.crash("once", 1)
			s.wantNothingReady(claimRequest{Suspect: true})
			s.crash("twice", 2)
			s.claimFirst(claimRequest{Limit: ampleLimit, Suspect: true}, "twice").release()
			s.wantOrder("a claim with a Limit of zero takes", s.claimOnce(claimRequest{Suspect: true}).ids)
			s.wantDrainSet(claimRequest{}, "once", "never")
			s.wantState("twice", evtoutbox.StatusPending, 2, 0, 0)
			s.wantDrain(claimRequest{Suspect: true}, "twice")
		}},
		{name: "isolated/alone_and_in_order", run: func(s *scenario) {
			ids := s.commit(note("a").key("k"), note("b").key("k").priority(9), note("c"), note("d"))
			s.crashTogether(ids...)
			got := s.drain(claimRequest{Suspect: true})
			s.wantSubsequence(got, "c", "d")
			s.wantSubsequence(append(got, s.drain(claimRequest{})...), "a", "b")
		}},
		{name: "isolated/keeps_its_place", run: func(s *scenario) {
			s.commit(note("suspect").key("k"), note("follower").key("k"))
			s.crash("suspect", 2)
			s.wantNothingReady(claimRequest{})
			s.claimFirst(claimRequest{Limit: ampleLimit, Suspect: true}, "suspect").ack()
			s.wantDrain(claimRequest{}, "follower")
		}},
		{name: "isolated/behind_a_failing_head", run: suspectBehindAFailingHead},
		{name: "isolated/suspects_wait_like_others", run: func(s *scenario) {
			ids := s.commit(note("retrying"), note("abandoned"), note("claimed"), note("skipped").topic("down"), note("ready"))
			s.crashTogether(ids...)
			take := func(id string) *claim {
				return s.claimFirst(claimRequest{Limit: 1, Suspect: true, IDs: []string{id}}, id)
			}
			take("retrying").fail(retryLater)
			take("abandoned").fail(evtoutbox.Failure{Abandon: evtoutbox.ReasonPoison})
			take("claimed")
			s.wantDrain(claimRequest{Suspect: true, SkipTopics: []string{"down"}}, "ready")
			s.wantDrain(claimRequest{Suspect: true}, "skipped")
		}},
		{name: "isolated/threshold", run: func(s *scenario) {
			s.commit(note("a"))
			s.crash("a", 1)
			s.wantNothingReady(claimRequest{SuspectGap: 1})
			s.claimFirst(claimRequest{Limit: 1, Suspect: true, SuspectGap: 1}, "a").release()
			s.claimFirst(claimRequest{Limit: 1}, "a").release()
			s.crash("a", 2)
			s.wantNothingReady(claimRequest{})
			s.wantNothingReady(claimRequest{Suspect: true, SuspectGap: 4})
			s.wantDrain(claimRequest{SuspectGap: 4}, "a")
		}},
		{name: "isolated/failures_make_no_suspect", run: func(s *scenario) {
			s.commit(note("a"))
			for _, failure := range []evtoutbox.Failure{retryNow, retryNow, {}, {}} {
				s.claimFirst(claimRequest{Limit: 1}, "a").fail(failure)
			}
			s.wantNothingReady(claimRequest{Suspect: true})
			s.wantDrain(claimRequest{}, "a")
		}},

		{name: "backoff/moves_the_due_time", run: failureMovesTheDueTime},
		{name: "backoff/retry_time", run: func(s *scenario) {
			s.commit(note("a"))
			c := s.claimOne("a", forever)
			s.wait(span)
			before := s.clock()
			c.fail(retryLater)
			s.wantBetween("RetryAt, less the delay,", s.record("a").RetryAt.Add(-forever), before, s.clock())
			s.wantNothingReady(claimRequest{})
		}},
		{name: "backoff/longest_delay", run: func(s *scenario) {
			s.commit(note("a"))
			s.claimOne("a", forever).fail(evtoutbox.Failure{Delay: math.MaxInt64})
			s.wantState("a", evtoutbox.StatusRetrying, 1, 1, 0)
			s.wantNothingReady(claimRequest{})
		}},
		{name: "backoff/FreeKey_alone_means_nothing", run: func(s *scenario) {
			s.commit(note("a").key("k"), note("b").key("k"))
			s.claimOne("a", forever).fail(evtoutbox.Failure{Delay: forever, FreesKey: true})
			s.wantNothingReady(claimRequest{})
		}},

		{name: "abandoned/stays", run: abandonedStays},
		{name: "abandoned/holds_its_key", run: func(s *scenario) {
			s.commit(note("a").key("k"), note("b").key("k"))
			s.claimOne("a", forever).fail(holdKey)
			s.commit(note("c").key("k").priority(9), note("free").key("other"))
			s.recoverStuck()
			s.wantDrain(claimRequest{}, "free")
			s.wantNothingReady(claimRequest{IDs: []string{"b", "c"}})
			s.wantEqual("HoldsKey", s.record("a").HoldsKey, true)
			s.wantState("b", evtoutbox.StatusPending, 0, 0, 0)
		}},
		{name: "abandoned/frees_its_key", run: func(s *scenario) {
			s.commit(note("a").key("k"), note("b").key("k"), note("c").key("k"), note("d").key("k"))
			s.claimOne("a", forever).fail(freeKey)
			s.wantEqual("HoldsKey", s.wantState("a", evtoutbox.StatusAbandoned, 1, 1, 1).HoldsKey, false)
			s.claimFirst(claimRequest{Limit: 1}, "b").ack()
			// The choice belongs to each message, not to the key.
			s.claimFirst(claimRequest{Limit: 1}, "c").fail(holdKey)
			s.wantNothingReady(claimRequest{})
		}},
		{name: "abandoned/unordered_holds_no_key", run: func(s *scenario) {
			for _, id := range s.commit(note("no key"), note("scheduled").key("k").after(longAgo)) {
				s.claimOne(id, forever).fail(holdKey)
				s.wantEqual("HoldsKey of "+id, s.record(id).HoldsKey, false)
			}
		}},
		{name: "abandoned/error_text", run: errorTextIsCleaned},
	}
}

func countersThroughEveryPath(s *scenario) {
	s.commit(note("a"))
	s.claimOne("a", forever).release()
	s.wantState("a", evtoutbox.StatusPending, 0, 0, 0)
	s.claimOne("a", forever).close()
	s.wantState("a", evtoutbox.StatusPending, 0, 0, 0)
	s.claimOne("a", forever).fail(evtoutbox.Failure{})
	s.wantState("a", evtoutbox.StatusRetrying, 1, 1, 0)
	s.claimOne("a", forever).fail(retryNow)
	s.wantState("a", evtoutbox.StatusRetrying, 2, 2, 1)
	s.wantUnchanged([]string{"a"}, func() { s.claimOne("a", forever).release() })
	s.crash("a", 1)
	s.wantState("a", evtoutbox.StatusRetrying, 3, 2, 1)

	c := s.claimOne("a", forever)
	s.wantEqual("the claimed message's Attempts", c.Messages()[0].Attempts, evtoutbox.Attempts{Started: 4, Finished: 2, Failed: 1})
	s.wantNoError("Extend", c.tryExtend())
	s.wantState("a", evtoutbox.StatusProcessing, 4, 2, 1)
	c.ack()
	c.close()
	s.wantState("a", evtoutbox.StatusPublished, 4, 3, 1)
}

func closeReleasesTheRest(s *scenario) {
	s.commit(note("m").times(4)...)
	c := s.claimSome(claimRequest{Limit: ampleLimit})
	last := len(c.ids) - 1
	c.ack(c.ids[last])
	for range 2 {
		c.close()
		s.wantState(c.ids[last], evtoutbox.StatusPublished, 1, 1, 0)
		for _, id := range c.ids[:last] {
			s.wantState(id, evtoutbox.StatusPending, 0, 0, 0)
		}
	}
	s.wantOrder("Messages still returns", claimedIDs(c.Messages()), c.ids...)
}

// eachFailureIsItsOwn stores different failures in one call.
func eachFailureIsItsOwn(s *scenario) {
	kinds := map[string]evtoutbox.Failure{
		"now": retryNow, "later": retryLater, "uncounted": {Error: "down", Delay: forever}, "holds": holdKey, "frees": freeKey,
	}
	var drafts []draft
	for id := range kinds {
		drafts = append(drafts, note(id).key(id))
	}
	ids := s.commit(drafts...)
	for left := len(ids); left > 0; {
		c := s.claimSome(claimRequest{Limit: ampleLimit, IDs: ids})
		var failures []evtoutbox.Failure
		for i := range c.ids {
			msg := c.Messages()[len(c.ids)-1-i]
			failure := kinds[msg.ID]
			failure.Message = msg
			failures = append(failures, failure)
			s.did("%s: in one call, Fail %q with %s", c.name, msg.ID, describeFailure(failure))
		}
		c.settled("Fail", nil, c.Fail(s.ctx, failures...))
		ids, left = without(ids, c.ids), left-len(c.ids)
	}
	for id, failure := range kinds {
		status, failed := evtoutbox.StatusRetrying, 0
		if failure.Abandon != "" {
			status = evtoutbox.StatusAbandoned
		}
		if failure.Counted {
			failed = 1
		}
		record := s.wantState(id, status, 1, 1, failed)
		s.wantEqual("LastError, Reason and HoldsKey of "+id, []any{record.LastError, record.Reason, record.HoldsKey}, []any{failure.Error, failure.Abandon, id == "holds"})
	}
	s.wantDrain(claimRequest{}, "now")
}

// crashTogether twice claims as many of the messages as it can, and never
// reports back. Only a follower on a key can come out of it unsuspected.
func (s *scenario) crashTogether(ids ...string) {
	for range 2 {
		var claims []*claim
		for range ids {
			claims = append(claims, s.claimOnce(claimRequest{Limit: ampleLimit, IDs: ids, Lease: moment, SuspectGap: 1000}))
		}
		s.wait(moment)
		s.recoverStuck()
		for _, c := range claims {
			c.ended = true
		}
	}
	for _, record := range s.lookup(ids...) {
		if gap := record.Attempts.Gap(); gap < 2 && !record.Ordered() {
			s.crash(record.ID, 2-gap)
		}
	}
}

func suspectBehindAFailingHead(s *scenario) {
	ids := s.commit(note("head").key("k"), note("suspect").key("k"), note("tail").key("k"))
	for range 2 {
		c := s.claimFirst(claimRequest{Limit: 2, Lease: moment}, ids...)
		c.fail(retryNow, "head")
		s.wait(moment)
		s.recoverStuck()
		c.ended = true
	}
	s.wantNothingReady(claimRequest{Suspect: true})
	if s.record("suspect").Attempts.Gap() < 2 {
		// The claims came back short, so the head had no batch-mate to harm.
		s.wantDrain(claimRequest{}, ids...)
		return
	}
	s.claimFirst(claimRequest{Limit: ampleLimit}, "head").fail(retryNow)
	s.wantNothingReady(claimRequest{Suspect: true})
	s.wantDrain(claimRequest{}, "head")
	s.wantDrain(claimRequest{Suspect: true}, "suspect")
	s.wantDrain(claimRequest{}, "tail")
}

func failureMovesTheDueTime(s *scenario) {
	s.commit(note("a"))
	c := s.claimOne("a", forever)
	// The second failure is not counted, and must be delayed all the same.
	for _, failure := range []evtoutbox.Failure{retrySoon, {Error: "down", Delay: span}} {
		start := time.Now()
		c.fail(failure)
		s.recoverStuck()
		c = s.awaitClaim("a")
		s.wantNotSooner("the next claim", start, span)
	}
}

func abandonedStays(s *scenario) {
	for _, reason := range []evtoutbox.Reason{evtoutbox.ReasonExhausted, evtoutbox.ReasonPermanent, evtoutbox.ReasonPoison, evtoutbox.ReasonInvalid} {
		id := s.commit(note(string(reason)))[0]
		s.claimOne(id, forever).fail(retryNow)
		s.claimOne(id, moment).fail(evtoutbox.Failure{Error: "because " + id, Abandon: reason, Delay: moment})
		s.wait(moment)
		s.recoverStuck()
		s.purge(ampleLimit)
		s.wantNothingReady(claimRequest{})
		s.wantNothingReady(claimRequest{IDs: []string{id}})

		record := s.wantState(id, evtoutbox.StatusAbandoned, 2, 2, 1)
		s.wantSameMessage("Lookup", record.Message, note(id))
		s.wantEqual("Reason", record.Reason, reason)
		s.wantEqual("LastError", record.LastError, "because "+id)
	}
}

func errorTextIsCleaned(s *scenario) {
	s.commit(note("a"))
	texts := []string{"nul \x00, bad \xff\xfe, \x1b[2J\r\nnext", strings.Repeat("語", 5000), "", "$status", `'"\ %s {a,b} NULL`, "007", "$abandoned \x00"}
	for i, text := range texts {
		failure := evtoutbox.Failure{Error: text}
		if i == len(texts)-1 {
			failure.Abandon = evtoutbox.ReasonPermanent
		}
		s.claimOne("a", forever).fail(failure)
		if got, want := s.record("a").LastError, evtoutbox.CleanErrorText(failure.Error); got != want {
			s.failExpecting(fmt.Sprintf("LastError is the cleaned text, %.60q (%d bytes)", want, len(want)), "%.60q (%d bytes)", got, len(got))
		}
	}
}

// wantBetween compares a stored time with two readings of the database's clock.
func (s *scenario) wantBetween(what string, got, from, to time.Time) {
	if got.Before(from.Add(-clockSlack)) || got.After(to.Add(clockSlack)) {
		s.failExpecting(fmt.Sprintf("%s lies between %v and %v, on the database's clock", what, from.UTC(), to.UTC()), "%v", got.UTC())
	}
}
