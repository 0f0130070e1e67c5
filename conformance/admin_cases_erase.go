package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func eraseCases() []storeCase {
	cases := []storeCase{
		{name: "erased/in_every_status", options: keepPublished, run: erasedInEveryStatus},
		{name: "erased/only_what_was_listed", run: func(s *scenario) {
			ids := s.commit(note("a"), note("b"))
			s.wantUnchanged(ids, func() {
				earlier := s.record("a")
				earlier.CreatedAt = earlier.CreatedAt.Add(-time.Second)
				s.wantOrder("Erase of no records removes", recordIDs(s.erase()))
				s.wantOrder("Erase, with another CreatedAt and with IDs that are not stored, removes",
					recordIDs(s.erase(earlier, listedAs("B", ""), listedAs("%", ""), listedAs("b\x00", ""), listedAs("b\xff", ""))))
				ctx, cancel := context.WithCancel(s.ctx)
				cancel()
				s.wantError("Erase, with a context that has ended,", errorOf(s.eraser().Erase(ctx, s.record("a"))), context.Canceled)
			})
			s.wantOrder("Erase, with the record that List gave, removes", recordIDs(s.erase(s.list(filter{}, ampleLimit)[0])), "a")
		}},
		{name: "erased/the_largest_request", run: func(s *scenario) {
			s.wantErased(s.commit(note("m").times(evtoutbox.MaxPerRequest)...)...)
		}},
		{name: "erased/in_flight", options: keepPublished, run: erasedInFlight},
		{name: "erased/then_the_ID_is_used_again", options: keepPublished, run: erasedAndUsedAgain},
		{name: "erased/a_head_frees_its_followers", run: func(s *scenario) {
			for i, hold := range []func(*claim){func(c *claim) { c.fail(holdKey) }, func(c *claim) { c.fail(retryLater) }, func(*claim) {}} {
				ids := s.commit(note(fmt.Sprint("round-", i)).key("k").times(20)...)
				hold(s.claimOne(ids[0], forever))
				s.wantNothingReady(claimRequest{})
				s.wantErased(ids[0], ids[1], ids[5])
				s.wantDrain(claimRequest{}, slices.Concat(ids[2:5], ids[6:])...)
			}
		}},
		{name: "erased/followers_before_their_head", run: func(s *scenario) {
			ids := s.commit(note("m").key("k").times(200)...)
			s.claimOne(ids[0], forever).fail(holdKey)
			erased := make(chan struct{})
			s.atOnce(
				func() {
					defer close(erased)
					s.wantErased(ids...)
				},
				func() {
					s.eventually("Erase returns", func() bool {
						s.wantOrder("a claim, while the whole key is being erased, takes", s.claimOnce(claimRequest{Limit: 5}).ids)
						return isClosed(erased)
					})
				},
			)
		}},
		{name: "erased/racing_a_claim", options: keepPublished, run: eraseRacesAClaim},
	}
	for i, c := range cases {
		cases[i].run = func(s *scenario) {
			s.eraser()
			c.run(s)
		}
	}
	return cases
}

func (s *scenario) eraser() evtoutbox.Eraser { return abilityOf[evtoutbox.Eraser](s) }

func (s *scenario) erase(records ...evtoutbox.Record) (erased []evtoutbox.Record) {
	err := s.retried("Erase", func() error {
		some, err := s.eraser().Erase(s.ctx, records...)
		erased = append(erased, some...)
		return err
	})
	s.did("Erase(%s) → %s", brief(recordIDs(records)), brief(recordIDs(erased)))
	s.wantNoError("Erase", err)
	return erased
}

// wantErased erases messages, given oldest first, that were all listed as pending. It
// returns the status that Erase reports for each.
func (s *scenario) wantErased(ids ...string) map[string]evtoutbox.Status {
	var listing []evtoutbox.Record
	for _, id := range slices.Backward(ids) {
		listing = append(listing, listedAs(id, evtoutbox.StatusPending))
	}
	erased, statuses := s.erase(listing...), map[string]evtoutbox.Status{}
	s.wantSet("Erase removes", recordIDs(erased), ids...)
	s.wantGone(ids...)
	for _, record := range erased {
		statuses[record.ID] = record.Status
	}
	return statuses
}

// wantGone requires that nothing is left of the messages, but in an inbox their IDs.
func (s *scenario) wantGone(ids ...string) {
	if _, isInbox := s.Store.(*consumer); !isInbox {
		s.wantOrder("Lookup finds", s.stored(ids...))
		return
	}
	records := s.lookup(ids...)
	s.wantOrder("Lookup finds", recordIDs(records), ids...)
	for _, r := range records {
		if r.Topic != evtoutbox.SeenTopic || r.Status != evtoutbox.StatusPublished || r.ExpiresAt.UTC().Year() != 9999 ||
			r.Key+r.LastError != "" || len(r.Headers)+len(r.Payload) > 0 {
			s.failExpecting("an erased record is published on SeenTopic, expires in 9999, and has no key, headers, payload or error", "%+v", r)
		}
	}
}

// claimSeveral returns a claim of more than one of the ready messages.
func (s *scenario) claimSeveral() *claim {
	c := s.claimSome(claimRequest{Limit: ampleLimit})
	if len(c.ids) == 1 {
		panic(verdict{notRun: "it needs a claim of several messages, and the store took one"})
	}
	return c
}

func erasedInEveryStatus(s *scenario) {
	ids := s.commitOneOfEachStatus()
	rich := note("rich").key("k")
	rich.Headers = map[string]string{"Name": "Zoë"}
	s.commit(rich, note("bystander").topic(otherTopic))
	s.claimOne("rich", forever).fail(holdKey)

	want := map[string]evtoutbox.Status{"rich": evtoutbox.StatusAbandoned}
	for _, id := range ids {
		want[id] = evtoutbox.Status(id)
	}
	s.wantUnchanged([]string{"bystander"}, func() { s.wantEqual("what Erase reports", s.wantErased(append(ids, "rich")...), want) })
	for _, f := range []filter{{Key: "k"}, {Topic: usualTopic}, {ErrorContains: holdKey.Error}, {Statuses: []evtoutbox.Status{evtoutbox.StatusAbandoned}}} {
		s.wantOrder("List finds", recordIDs(s.list(f, ampleLimit)))
	}
	s.recoverStuck()
	s.wantDrain(claimRequest{}, "bystander")
}

// settlements are the ways to settle some of a claim's messages, and the status that each leaves.
var settlements = []struct {
	try    func(c *claim, ids ...string) error
	leaves evtoutbox.Status
}{
	{(*claim).tryAck, evtoutbox.StatusPublished},
	{func(c *claim, ids ...string) error { return c.tryFail(holdKey, ids...) }, evtoutbox.StatusAbandoned},
	{(*claim).tryRelease, evtoutbox.StatusPending},
}

func (s *scenario) wantNoErrorButALoss(call string, err error) {
	if !errors.Is(err, evtoutbox.ErrClaimLost) {
		s.wantNoError(call, err)
	}
}

func erasedInFlight(s *scenario) {
	for i, settle := range settlements {
		for _, together := range []bool{true, false} {
			s.commit(note(fmt.Sprint("round-", i, "-", together)).times(2)...)
			c := s.claimSeveral()
			erased, kept := c.ids[0], c.ids[1]
			s.wantErased(erased)
			s.wantNoError("Extend", c.tryExtend())
			if together {
				s.wantNoError("settling the erased message with another", settle.try(c, erased, kept))
			} else {
				s.wantNoErrorButALoss("settling the erased message", settle.try(c, erased))
				s.wantNoError("settling the rest of the batch", settle.try(c, kept))
			}
			c.close()
			s.wantEqual("the status of the message that was not erased", s.record(kept).Status, settle.leaves)
			s.wantGone(erased)
			s.drain(claimRequest{})
		}
	}
	s.commit(note("crashed"))
	c := s.claimOne("crashed", moment)
	s.wantErased("crashed")
	s.wait(moment)
	s.recoverStuck()
	c.ended = true
	s.wantGone("crashed")
	s.wantNothingReady(claimRequest{})
}

func erasedAndUsedAgain(s *scenario) {
	for i, settle := range settlements {
		for _, claimed := range []bool{false, true} {
			id := s.commit(note(fmt.Sprint("round-", i, "-", claimed)).key("k"))[0]
			old := s.claimOne(id, forever)
			s.wantErased(id)
			s.commit(note(id).key("k").bytes(3))
			var c *claim
			if claimed {
				c = s.claimOne(id, forever)
			}
			s.wantUnchanged([]string{id}, func() {
				s.wantNoErrorButALoss("settling the erased message", settle.try(old))
				old.close()
			})
			if !claimed {
				c = s.claimOne(id, forever)
			}
			c.ack()
			s.wantState(id, evtoutbox.StatusPublished, 1, 1, 0)
		}
	}
}

func eraseRacesAClaim(s *scenario) {
	for round := range 5 {
		ids := s.commit(note(fmt.Sprint("round-", round)).times(20)...)
		var c *claim
		var statuses map[string]evtoutbox.Status
		s.atOnce(func() { c = s.claimOnce(claimRequest{Limit: ampleLimit}) }, func() { statuses = s.wantErased(ids...) })
		for _, id := range c.ids {
			s.wantEqual(fmt.Sprintf("the status that Erase reports for %q, which was claimed,", id), statuses[id], evtoutbox.StatusProcessing)
		}
		s.wantNoErrorButALoss("Fail", c.tryFail(retryNow))
		c.close()
		s.wantGone(ids...)
	}
}
