package conformance

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func handlerCases() []storeCase {
	cases := []storeCase{
		{name: "handled/commits_with_the_mark", run: onInbox(func(s inboxScenario) {
			s.receive(note("a"))
			c := s.claimOne("a", forever)
			s.handle(c, "a")
			s.wantEffects("a")
			s.wantProcessed("a")
			s.wantUnchanged([]string{"a"}, func() { c.ack(); c.close() })
			s.wantNothingReady(claimRequest{})
			sent, err := s.inbox.outbox.Claim(s.ctx, claimRequest{Limit: ampleLimit})
			s.wantNoError("Claim from the outbox", err)
			s.wantEqual("the number of messages ready in the outbox", len(sent.Messages()), 1)
		})},
		{name: "handled/unseen_until_the_commit", overlaps: true, run: onInbox(func(s inboxScenario) {
			s.receive(note("a").key("k"), note("b").key("k"))
			c := s.claimOne("a", forever)
			s.wantNoError("the handler's Publish", s.tryHandle(s.ctx, c, "a", func(work) error {
				s.wantEffects()
				s.wantState("a", evtoutbox.StatusProcessing, 1, 0, 0)
				s.wantArrival(evtoutbox.ArrivalWaiting, note("a").key("k"))
				s.wantNothingReady(claimRequest{})
				return nil
			}))
			s.wantEffects("a")
		})},
		{name: "handled/an_error_rolls_back", run: onInbox(errorRollsBack)},
		{name: "handled/a_panic_rolls_back", run: onInbox(panicRollsBack)},
		{name: "handled/past_its_deadline", run: onInbox(func(s inboxScenario) {
			s.receive(note("a"))
			c := s.claimOne("a", forever)
			ctx, cancel := context.WithTimeout(s.ctx, span)
			defer cancel()
			err := s.tryHandle(ctx, c, "a", func(w work) error {
				s.eventually("the handler's context ends with that of Publish", func() bool { return w.ctx.Err() != nil })
				return nil
			})
			// The commit may still go through, but all of it or none.
			if s.record("a").Status != evtoutbox.StatusPublished {
				s.wantEqual("whether Publish returned an error, having marked nothing,", err != nil, true)
				s.wantEffects()
				s.handle(c, "a")
			}
			s.wantEffects("a")
		})},
		{name: "handled/beside_an_extend", overlaps: true, run: onInbox(func(s inboxScenario) {
			ids := s.commit(note("a"), note("b"), note("c"))
			owners := s.claimAll(forever, ids...)
			for _, id := range ids {
				s.wantNoError("the handler's Publish", s.tryHandle(s.ctx, owners[id], id, func(work) error {
					ctx, cancel := context.WithTimeout(s.ctx, s.patience)
					defer cancel()
					s.wait(moment)
					s.did("%s: Extend", owners[id].name)
					s.wantNoError("Extend, while a handler runs,", owners[id].Extend(ctx))
					return nil
				}))
			}
			s.wantEffects(ids...)
		})},
		{name: "handled/twice_under_one_claim", run: onInbox(func(s inboxScenario) {
			s.receive(note("a"))
			c := s.claimOne("a", forever)
			s.handle(c, "a")
			s.wantError("a second Publish", s.tryHandle(s.ctx, c, "a", nil), evtoutbox.ErrClaimLost)
			s.wantProcessed("a")
			s.wantEffects("a")
		})},
		{name: "handled/only_from_this_inbox", run: onInbox(func(s inboxScenario) {
			s.receive(note("a"))
			c := s.claimOne("a", forever)
			for _, handle := range []any{nil, "a"} {
				stranger := c.Messages()[0]
				stranger.Handle = handle
				s.did("a handler is given a message with the ID \"a\" and the Handle %#v", handle)
				s.wantEqual("whether Publish returns an error", s.handler(nil).Publish(s.ctx, stranger) != nil, true)
			}
			s.wantState("a", evtoutbox.StatusProcessing, 1, 0, 0)
			s.wantEffects()
		})},
		{name: "marked/ack_moves_the_key_on", run: onInbox(func(s inboxScenario) {
			head, followers := s.handledHead(forever)
			head.ack()
			s.wantDrain(claimRequest{Limit: largeLimit}, followers...)
		})},
		{name: "marked/crash_before_the_ack", run: onInbox(func(s inboxScenario) {
			head, followers := s.handledHead(moment)
			s.wait(moment)
			s.wantEqual("what RecoverStuck frees", s.recoverStuck(), 0)
			head.ended = true
			s.wantProcessed("head")
			s.wantDrain(claimRequest{Limit: largeLimit}, followers...)
		})},
		{name: "marked/never_reopened", run: onInbox(neverReopened)},
		{name: "marked/settled_with_others", run: onInbox(settledWithOthers)},
		{name: "marked/a_late_ack_leaves_a_replay", run: onInbox(func(s inboxScenario) {
			s.receive(note("a"))
			old := s.claimOne("a", forever)
			s.handle(old, "a")
			s.wantRepaired(evtoutbox.ActionReplay, "a")
			s.wantError("Publish under the old claim", s.tryHandle(s.ctx, old, "a", nil), evtoutbox.ErrClaimLost)
			s.wantUnchanged([]string{"a"}, func() { _ = old.tryAck(); old.close() })
			s.process("a")
			s.wantEffects("a", "a")
		})},
	}
	for _, stage := range staleStages() {
		cases = append(cases,
			storeCase{name: "fenced/handler_begins_after_" + stage.name, run: onInbox(stage.beforeTheHandler)},
			storeCase{name: "fenced/handler_frozen_until_after_" + stage.name, overlaps: true, run: onInbox(stage.duringTheHandler)},
		)
	}
	return cases
}

func (s inboxScenario) wantProcessed(id string) {
	record := s.wantState(id, evtoutbox.StatusPublished, 1, 1, 0)
	s.wantEqual(fmt.Sprintf("the last error of %q", id), record.LastError, "")
}

func errorRollsBack(s inboxScenario) {
	s.receive(note("a"))
	c := s.claimOne("a", forever)
	for _, failure := range []error{
		errHandlerFailed, evtoutbox.Permanent(errHandlerFailed), evtoutbox.Unavailable(errHandlerFailed), evtoutbox.RetryAfter(forever, errHandlerFailed),
	} {
		err := s.tryHandle(s.ctx, c, "a", func(work) error { return failure })
		s.wantError("Publish", err, errHandlerFailed)
		s.wantEqual("the class of Publish's error", classOf(err), classOf(failure))
		s.wantState("a", evtoutbox.StatusProcessing, 1, 0, 0)
		s.wantEffects()
	}
	c.fail(retryNow)
	s.process("a")
	s.wantState("a", evtoutbox.StatusPublished, 2, 2, 1)
	s.wantEffects("a")
}

func classOf(err error) string {
	_, delayed := errors.AsType[*evtoutbox.RetryAfterError](err)
	return fmt.Sprintf("{permanent: %t, unavailable: %t, delayed: %t}", errors.Is(err, evtoutbox.ErrPermanent), errors.Is(err, evtoutbox.ErrUnavailable), delayed)
}

// panicRollsBack panics more often than a small pool has connections to leak.
func panicRollsBack(s inboxScenario) {
	s.receive(note("a"))
	c := s.claimOne("a", forever)
	ctx, cancel := context.WithTimeout(s.ctx, s.patience)
	defer cancel()
	transport := s.handler(func(work, evtoutbox.ClaimedMessage) error { panic(errHandlerFailed) })
	publish := func() (err error) {
		defer func() {
			if recover() != nil {
				err = errHandlerFailed
			}
		}()
		return transport.Publish(ctx, c.Messages()[0])
	}
	for range 12 {
		s.did("%s: a handler writes, and panics", c.name)
		if err := publish(); err == nil || ctx.Err() != nil {
			s.failExpecting("Publish passes the panic on, or reports it as an error", "it returned: %v", err)
		}
	}
	s.wantState("a", evtoutbox.StatusProcessing, 1, 0, 0)
	s.wantEffects()
	s.handle(c, "a")
	s.wantEffects("a")
}

// handledHead returns the claim of a head that is marked and not acked, after
// another claim has had the chance to set its followers aside.
func (s inboxScenario) handledHead(lease time.Duration) (head *claim, followers []string) {
	s.receive(note("head").key("k"))
	followers = s.commit(note("follower").key("k").times(300)...)
	head = s.claimOne("head", lease)
	s.wantOrder("a claim takes", s.claimOnce(claimRequest{Limit: 1}).ids)
	s.handle(head, "head")
	return head, followers
}

// neverReopened has the relay take each commit for a failure, as it does when the
// reply is lost.
func neverReopened(s inboxScenario) {
	for i, settle := range []func(*claim){
		func(c *claim) { c.fail(retryNow) },
		func(c *claim) { c.fail(holdKey) },
		func(c *claim) { c.release() },
		(*claim).close,
	} {
		ids := s.commit(note(fmt.Sprint("head-", i)).key("k"), note(fmt.Sprint("follower-", i)).key("k"))
		c := s.claimOne(ids[0], forever)
		s.handle(c, ids[0])
		s.wantUnchanged(ids[:1], func() { settle(c); c.close(); s.recoverStuck() })
		s.wantProcessed(ids[0])
		s.wantDrain(claimRequest{}, ids[1])
	}
}

// settledWithOthers gives each call one message that is marked and one that is not.
func settledWithOthers(s inboxScenario) {
	for i, call := range []struct {
		settle func(*claim)
		status evtoutbox.Status
		counts evtoutbox.Attempts
	}{
		{func(c *claim) { c.ack() }, evtoutbox.StatusPublished, evtoutbox.Attempts{Started: 1, Finished: 1}},
		{func(c *claim) { c.fail(retryLater) }, evtoutbox.StatusRetrying, evtoutbox.Attempts{Started: 1, Finished: 1, Failed: 1}},
		{func(c *claim) { c.release() }, evtoutbox.StatusPending, evtoutbox.Attempts{}},
	} {
		ids := s.commit(note(fmt.Sprint("marked-", i)), note(fmt.Sprint("plain-", i)))
		owners := s.claimAll(forever, ids...)
		s.handle(owners[ids[0]], ids[0])
		call.settle(owners[ids[0]])
		if other := owners[ids[1]]; !other.ended {
			call.settle(other)
		}
		s.wantProcessed(ids[0])
		s.wantState(ids[1], call.status, call.counts.Started, call.counts.Finished, call.counts.Failed)
	}
}

// staleStage is how far a message has come since its first claim was freed.
type staleStage struct {
	name    string
	reach   func(s inboxScenario, first *claim)
	effects []string
}

func staleStages() []staleStage {
	return []staleStage{
		{"close", func(_ inboxScenario, c *claim) { c.close() }, nil},
		{"recovery", func(_ inboxScenario, c *claim) { c.expire() }, nil},
		{"a_new_claim", func(s inboxScenario, c *claim) { c.expire(); s.claimOne("a", forever) }, nil},
		{"another_has_finished", func(s inboxScenario, c *claim) { c.expire(); s.process("a") }, []string{"a"}},
	}
}

func (stage staleStage) beforeTheHandler(s inboxScenario) {
	s.receive(note("a"))
	c := s.claimOne("a", moment)
	stage.reach(s, c)
	s.wantUnchanged([]string{"a"}, func() {
		s.wantError("Publish under the freed claim", s.tryHandle(s.ctx, c, "a", nil), evtoutbox.ErrClaimLost)
	})
	s.wantEffects(stage.effects...)
}

func (stage staleStage) duringTheHandler(s inboxScenario) {
	s.receive(note("a"))
	c := s.claimOne("a", moment)
	var before evtoutbox.Record
	err := s.tryHandle(s.ctx, c, "a", func(work) error {
		stage.reach(s, c)
		before = s.record("a")
		return nil
	})
	s.wantError("Publish, whose claim was freed while the handler ran,", err, evtoutbox.ErrClaimLost)
	s.wantEqual("the record of \"a\"", s.record("a"), before)
	s.wantEffects(stage.effects...)
}
