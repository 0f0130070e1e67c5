package conformance

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func leaseCases() []storeCase {
	cases := []storeCase{
		{name: "leased/lasts_its_time", run: func(s *scenario) {
			s.commit(note("m").times(3)...)
			start := time.Now()
			s.claimSome(claimRequest{Limit: ampleLimit, Lease: span}).expire()
			s.wantNotSooner("the recovery of a claim", start, span)
			s.wantEqual("what a second RecoverStuck frees", s.recoverStuck(), 0)
		}},
		{name: "leased/default", run: func(s *scenario) {
			s.commit(note("a"))
			start := time.Now()
			s.did("Claim{Limit: 1}, with no Lease")
			batch, err := s.Store.Claim(s.ctx, claimRequest{Limit: 1})
			s.wantNoError("Claim", err)
			s.wantOrder("the claim takes", claimedIDs(batch.Messages()), "a")
			s.wantNoError("Extend", batch.Extend(s.ctx))
			s.wait(moment)
			if s.recoverStuck() > 0 {
				s.wantNotSooner("the recovery of a claim", start, 30*time.Second)
			}
		}},
		{name: "leased/extend", run: extendRestartsTheLease},
		{name: "leased/extend_touches_only_its_own", run: func(s *scenario) {
			s.commit(note("live"), note("dead"))
			live, dead := s.claimOne("live", forever), s.claimOne("dead", moment)
			s.wantUnchanged(live.ids, func() {
				s.wantNoError("Extend", live.tryExtend())
				dead.expire()
			})
			live.ack()
		}},
		{name: "leased/good_until_recovered", run: func(s *scenario) {
			s.commit(note("a"), note("b"), note("c"))
			a, b, c := s.claimOne("a", moment), s.claimOne("b", moment), s.claimOne("c", moment)
			s.wait(moment)
			s.wantOrder("a claim before RecoverStuck takes", s.claimOnce(claimRequest{Limit: ampleLimit}).ids)
			s.wantState("a", evtoutbox.StatusProcessing, 1, 0, 0)
			a.ack()
			b.fail(retryLater)
			c.release()
			s.wantEqual("what RecoverStuck frees", s.recoverStuck(), 0)
			s.wantOrder("Lookup finds", s.stored("a"))
			s.wantState("b", evtoutbox.StatusRetrying, 1, 1, 1)
			s.wantState("c", evtoutbox.StatusPending, 0, 0, 0)
		}},
		{name: "leased/recovery_changes_no_counter", run: func(s *scenario) {
			s.commit(note("new"), note("failed"))
			s.claimOne("failed", forever).fail(retryNow)
			s.crash("new", 1)
			s.crash("failed", 1)
			s.wantState("new", evtoutbox.StatusPending, 1, 0, 0)
			s.wantEqual("LastError", s.wantState("failed", evtoutbox.StatusRetrying, 2, 1, 1).LastError, retryNow.Error)
		}},
		{name: "leased/recovery_leaves_what_was_settled", options: keepPublished, run: recoveryLeavesWhatWasSettled},
		{name: "leased/racing_recoveries", run: func(s *scenario) {
			s.commit(note("m").times(40)...)
			c := s.claimSome(claimRequest{Limit: ampleLimit, Lease: moment})
			s.wait(moment)
			var freed [3]int
			s.together(len(freed), func(_ context.Context, i int) { freed[i] = s.recoverStuck() })
			s.wantEqual("the sum of what they freed", freed[0]+freed[1]+freed[2]+s.recoverStuck(), len(c.ids))
		}},

		{name: "fenced/settle_repeated", options: keepPublished, run: settleRepeated},
		{name: "fenced/settle_repeated_after_a_new_claim", run: settleRepeatedAfterANewClaim},
		{name: "fenced/ID_used_again", run: func(s *scenario) {
			s.commit(note("a"))
			old := s.claimOne("a", forever)
			old.ack()
			s.commit(note("a"))
			s.wantUnchanged(old.ids, old.settleAgain)
			current := s.claimOne("a", forever)
			s.wantUnchanged(old.ids, old.settleAgain)
			current.ack()
		}},
		{name: "fenced/stale_extend_prolongs_nothing", run: func(s *scenario) {
			s.commit(note("a"))
			stale := s.claimOne("a", forever)
			stale.close()
			current := s.claimOne("a", moment)
			s.wantError("Extend", stale.tryExtend(), evtoutbox.ErrClaimLost)
			current.expire()
		}},
	}
	for _, call := range staleCalls() {
		cases = append(cases, storeCase{name: "fenced/stale_" + call.name, options: keepPublished, run: call.changesNothing})
	}
	return cases
}

// extendRestartsTheLease extends a lease that has run out, so that the case
// needs no call to be quick.
func extendRestartsTheLease(s *scenario) {
	s.commit(note("m").times(3)...)
	c := s.claimSome(claimRequest{Limit: ampleLimit, Lease: span})
	s.wait(span)
	var start time.Time
	s.wantUnchanged(c.ids, func() {
		// If each call added a lease to the last, the claim would outlive the wait below.
		for range s.patience/span + 2 {
			start = time.Now()
			s.wantNoError("Extend", c.tryExtend())
		}
	})
	c.expire()
	s.wantNotSooner("the recovery of an extended claim", start, span)
}

func recoveryLeavesWhatWasSettled(s *scenario) {
	s.commit(note("m").times(5)...)
	c := s.claimSome(claimRequest{Limit: ampleLimit, Lease: moment})
	settles := []func(id string){
		func(id string) { c.ack(id) },
		func(id string) { c.fail(retryLater, id) },
		func(id string) { c.fail(holdKey, id) },
		func(id string) { c.release(id) },
	}
	n := min(len(settles), len(c.ids))
	for i, id := range c.ids[:n] {
		settles[i](id)
	}
	s.wait(moment)
	s.wantUnchanged(c.ids[:n], func() {
		s.wantEqual("what RecoverStuck frees", s.recoverStuck(), len(c.ids)-n)
	})
}

// staleCall is something done through a claim that has been freed.
type staleCall struct {
	name string
	call func(*claim) error
	want error
}

func staleCalls() []staleCall {
	return []staleCall{
		{"ack", func(c *claim) error { return c.tryAck() }, evtoutbox.ErrClaimLost},
		{"fail", func(c *claim) error { return c.tryFail(retryLater) }, evtoutbox.ErrClaimLost},
		{"abandon", func(c *claim) error { return c.tryFail(freeKey) }, evtoutbox.ErrClaimLost},
		{"extend", (*claim).tryExtend, evtoutbox.ErrClaimLost},
		{"release", func(c *claim) error { return c.tryRelease() }, nil},
		{"close", func(c *claim) error { c.close(); return nil }, nil},
	}
}

// changesNothing makes the call at each stage of a message's later life. Each
// stage has a claim of its own, since a batch may remember that it is lost and
// never ask the database again.
func (stale staleCall) changesNothing(s *scenario) {
	recovered := func(id string) *claim {
		c := s.claimOne(id, moment)
		c.expire()
		return c
	}
	closed := func(id string) *claim {
		c := s.claimOne(id, forever)
		c.close()
		return c
	}
	for _, way := range []struct {
		name string
		free func(id string) *claim
	}{{"recovered", recovered}, {"closed", closed}} {
		for _, stage := range []string{"free", "reclaimed", "published"} {
			id := way.name + "-then-" + stage
			ids := s.commit(note(id).key(id), note(id+"-follower").key(id))
			old := way.free(id)
			var current *claim
			if stage != "free" {
				current = s.claimOne(id, forever)
			}
			if stage == "published" {
				current.ack()
			}

			var err error
			s.wantUnchanged(ids, func() { err = stale.call(old) })
			if stale.want == nil {
				s.wantNoError("the stale call", err)
			} else {
				s.wantError("the stale call", err, stale.want)
			}
			if stage == "reclaimed" {
				s.wantNothingReady(claimRequest{IDs: ids})
				current.ack()
			}
		}
	}
}

// settleAgain tries every way to settle messages that are already settled.
func (c *claim) settleAgain() {
	c.settleTheseAgain(c.ids...)
	c.close()
}

func (c *claim) settleTheseAgain(ids ...string) {
	for _, err := range []error{c.tryFail(retryLater, ids...), c.tryRelease(ids...), c.tryAck(ids...), c.tryFail(holdKey, ids...)} {
		if !errors.Is(err, evtoutbox.ErrClaimLost) {
			c.scenario.wantNoError("settling again returns ErrClaimLost or", err)
		}
	}
}

func settleRepeated(s *scenario) {
	for name, settle := range map[string]func(*claim, string){
		"acked":     func(c *claim, id string) { c.ack(id) },
		"failed":    func(c *claim, id string) { c.fail(retryLater, id) },
		"abandoned": func(c *claim, id string) { c.fail(freeKey, id) },
		"released":  func(c *claim, id string) { c.release(id) },
	} {
		ids := s.commit(note(name).times(2)...)
		c := s.claimSome(claimRequest{Limit: ampleLimit, IDs: ids})
		settle(c, c.ids[0])
		s.wantUnchanged(ids, func() { c.settleTheseAgain(c.ids[0]) })
		if len(c.ids) > 1 {
			// The claim itself is not lost.
			c.ack(c.ids[1])
			s.wantState(c.ids[1], evtoutbox.StatusPublished, 1, 1, 0)
		}
	}
}

// settleRepeatedAfterANewClaim repeats a settle through a batch that is still
// open, once another batch has the message.
func settleRepeatedAfterANewClaim(s *scenario) {
	ids := s.commit(note("m").times(3)...)
	old := s.claimSome(claimRequest{Limit: ampleLimit})
	given := slices.Clone(old.ids[:min(2, len(old.ids))])
	old.release(given[0])
	if len(given) > 1 {
		old.fail(retryNow, given[1])
	}
	var claims []*claim
	for _, id := range given {
		claims = append(claims, s.claimOne(id, forever))
	}
	s.wantUnchanged(ids, func() { old.settleTheseAgain(given...) })
	s.wantUnchanged(given, old.close)
	for _, c := range claims {
		c.ack()
	}
}
