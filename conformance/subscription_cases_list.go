package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func subscriptionCases() []storeCase {
	return slices.Concat([]storeCase{
		{name: "subscribed/stored_and_changed", run: onCopier(subscriptionsAreStored)},
		{name: "subscribed/bad_names", run: func(s *scenario) {
			store := s.subscriptions()
			for _, name := range []string{"", "Upper", "a b", `a"; --`, "a.b", "a\x00", strings.Repeat("n", 33)} {
				s.did("Subscribe, QueueOf and Unsubscribe with the name %q", name)
				s.wantError("Subscribe", store.Subscribe(s.ctx, subscription{Name: name, Topic: "*"}), evtoutbox.ErrSetup)
				s.wantEqual("whether QueueOf returns an error", errorOf(store.QueueOf(name)) != nil, true)
				s.wantEqual("whether Unsubscribe returns an error", store.Unsubscribe(s.ctx, name, true) != nil, true)
			}
			s.wantError("Subscribe with no topic", store.Subscribe(s.ctx, subscription{Name: "a"}), evtoutbox.ErrSetup)
			s.wantError("Unsubscribe", s.tryUnsubscribe("unknown", true), evtoutbox.ErrNotFound)
			s.wantSubscriptions()
		}},
		{name: "subscribed/by_several_at_once", run: onCopier(func(s *scenario) {
			s.together(4, func(_ context.Context, i int) { s.subscribe([]string{"a", "b"}[i%2], "*") })
			s.wantSubscriptions(subscription{Name: "a", Topic: "*"}, subscription{Name: "b", Topic: "*"})
			ids := s.send(note("m"))
			s.queue("a").wantDrain(claimRequest{}, ids...)
			s.queue("b").wantDrain(claimRequest{}, ids...)
		})},
		{name: "subscribed/ordinary_claims_are_refused", run: ordinaryClaimsAreRefused},
		{name: "subscribed/racing_ordinary_claims", run: subscribeRacesOrdinaryClaims},
		{name: "subscribed/racing_a_copier", run: onCopier(subscribeRacesACopier)},
		{name: "subscribed/removal_with_a_backlog", options: keepPublished, run: onCopier(removalWithABacklog)},
		{name: "subscribed/ack_after_a_removal", run: onCopier(func(s *scenario) {
			kept := s.subscribe("kept", "*")
			s.subscribe("removed", "*")
			s.commit(note("a"))
			c := s.claimOne("a", forever)
			s.wantNoError("Unsubscribe", s.tryUnsubscribe("removed", false))
			s.wantEqual("whether the Ack returns an error", c.tryAck() != nil, true)
			c.close()
			s.wantDrain(claimRequest{}, "a")
			s.wantClaimedFor(subscription{Name: "kept", Topic: "*"})
			kept.claimOne("a", forever)
		})},
		{name: "subscribed/removal_racing_an_ack", run: onCopier(removalRacesAnAck)},
	}, copyCases(), queueCases())
}

func subscriptionsAreStored(s *scenario) {
	longest := subscription{Name: "a_" + strings.Repeat("n", 30), Topic: `it's."\%_$1.*`}
	wantCheck := func(queue *scenario, stored bool) {
		if checker, ok := evtoutbox.As[evtoutbox.Checker](queue.Store); ok {
			s.wantEqual("whether the queue's Check passes", checker.Check(s.ctx) == nil, stored)
		}
	}
	queue := s.queue("a-z")
	s.wantSubscriptions()
	wantCheck(queue, false)

	s.subscribe(longest.Name, longest.Topic)
	s.subscribe("a-z", usualTopic)
	s.wantSubscriptions(subscription{Name: "a-z", Topic: usualTopic}, longest)
	wantCheck(queue, true)
	s.send(note("first"))
	s.wantClaimedFor(subscription{Name: "a-z", Topic: usualTopic}, longest)

	s.subscribe("a-z", usualTopic)
	s.subscribe("a-z", otherTopic)
	s.wantSubscriptions(subscription{Name: "a-z", Topic: otherTopic}, longest)
	s.send(note("second").topic(otherTopic))
	queue.wantDrainSet(claimRequest{}, "first", "second")

	s.wantNoError("Unsubscribe", s.tryUnsubscribe("a-z", false))
	s.wantSubscriptions(longest)
	wantCheck(queue, false)
	s.wantError("a second Unsubscribe", s.tryUnsubscribe("a-z", false), evtoutbox.ErrNotFound)
}

func ordinaryClaimsAreRefused(s *scenario) {
	s.subscriptions()
	ids := s.commit(note("suspect"), note("a").key("k"), note("b").topic(otherTopic))
	s.crash("suspect", 2)
	wantRefused := func() {
		for _, req := range []claimRequest{{Limit: ampleLimit}, {Limit: 1, IDs: []string{"b"}}, {Limit: 1, Suspect: true}} {
			s.did("Claim{%s}", describeRequest(req))
			s.wantUnchanged(ids, func() { s.wantError("Claim", errorOf(s.Store.Claim(s.ctx, req)), evtoutbox.ErrSetup) })
		}
	}
	s.subscribe("one", "matches.nothing")
	wantRefused()
	s.subscribe("two", "*")
	s.wantNoError("Unsubscribe", s.tryUnsubscribe("one", false))
	wantRefused()
	s.wantNoError("Unsubscribe", s.tryUnsubscribe("two", false))
	s.wantDrainSet(claimRequest{}, "a", "b")
	s.wantDrain(claimRequest{Suspect: true}, "suspect")
}

// subscribeRacesOrdinaryClaims has a relay that was running before the first subscription.
func subscribeRacesOrdinaryClaims(s *scenario) {
	copier := s.copying()
	ids := s.commit(note("m").key("k").times(ampleLimit)...)
	var queue *scenario
	var delivered []string
	subscribed := make(chan struct{})
	s.atOnce(
		func() {
			defer close(subscribed)
			queue = s.subscribe("all", "*")
		},
		func() {
			s.eventually("Subscribe returns", func() bool {
				after := isClosed(subscribed)
				batch, err := s.tryClaim(claimRequest{Limit: 1, Lease: forever})
				if errors.Is(err, evtoutbox.ErrSetup) {
					return after
				}
				s.wantNoError("Claim", err)
				c := &claim{Batch: batch, scenario: s, name: "an ordinary claim", ids: claimedIDs(batch.Messages())}
				if after {
					s.wantOrder("an ordinary claim, begun after Subscribe returned, takes", c.ids)
				}
				c.ack()
				delivered = append(delivered, c.ids...)
				return after
			})
		},
	)
	s.recoverStuck()
	rest := without(ids, delivered)
	copier.wantDrain(claimRequest{}, rest...)
	s.wantOrder("of the messages that no ordinary claim took, the queue has", without(claimedIDs(queue.takeCopies(len(rest))), delivered), rest...)
}

func subscribeRacesACopier(s *scenario) {
	s.subscribe("first", "*")
	s.commit(note("before").times(10)...)
	var late *scenario
	committed := make(chan struct{})
	after := note("after").key("k").times(3)
	s.atOnce(
		func() {
			defer close(committed)
			late = s.subscribe("late", "*")
			s.persist("the transaction", func() error { return s.tryCommit(after...) })
		},
		func() {
			s.eventually("the producer finishes", func() bool {
				s.claimOnce(claimRequest{Limit: 2}).ack()
				return isClosed(committed)
			})
		},
	)
	s.recoverStuck()
	s.drain(claimRequest{})
	s.wantOrder("of the messages committed after Subscribe returned, its queue has", late.stored(draftIDs(after)...), draftIDs(after)...)
}

func removalWithABacklog(s *scenario) {
	queue := s.subscribe("all", "*")
	wantKept := func() {
		queue.wantUnchanged([]string{"a"}, func() { s.wantError("Unsubscribe", s.tryUnsubscribe("all", false), evtoutbox.ErrBacklog) })
		s.wantSubscriptions(subscription{Name: "all", Topic: "*"})
	}
	s.send(note("a"))
	wantKept()
	c := queue.claimOne("a", forever)
	wantKept()
	c.fail(retryNow)
	wantKept()
	queue.claimOne("a", forever).fail(freeKey)
	wantKept()
	s.wantNoError("Unsubscribe", s.tryUnsubscribe("all", true))
	s.wantSubscriptions()

	queue = s.subscribe("all", "*")
	s.wantOrder("Lookup in the new queue finds", queue.stored("a"))
	queue.wantDrain(claimRequest{}, s.send(note("b"))...)
	s.wantNoError("Unsubscribe, with only published copies,", s.tryUnsubscribe("all", false))
}

func removalRacesAnAck(s *scenario) {
	for round := range 4 {
		queue := s.subscribe("all", "*")
		id := s.commit(note(fmt.Sprint("round-", round)))[0]
		c := s.claimOne(id, forever)
		var ackErr, removalErr error
		s.atOnce(func() { ackErr = c.tryAck() }, func() { removalErr = s.tryUnsubscribe("all", false) })
		if removalErr != nil {
			s.wantError("Unsubscribe", removalErr, evtoutbox.ErrBacklog)
		}
		switch {
		case ackErr != nil:
			c.close()
			s.wantOrder("after an Ack that failed, Lookup finds", s.stored(id), id)
			s.subscribe("all", "*")
			s.wantDrain(claimRequest{}, id)
		case removalErr == nil:
			s.failExpecting("the Ack fails, or Unsubscribe notices the copy", "both succeeded, and the message is lost")
		}
		c.ended = true
		s.wantOrder("Lookup in the queue finds", queue.stored(id), id)
		queue.drain(claimRequest{})
	}
}
