package conformance

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func receiveCases() []storeCase {
	return []storeCase{
		{name: "received/each_state", run: onInbox(receivedInEachState)},
		{name: "received/faithfully", run: onInbox(receivedFaithfully)},
		{name: "received/in_order_among_copies", run: onInbox(func(s inboxScenario) {
			s.receive()
			line := note("m").key("k").times(150)
			s.wantArrival(evtoutbox.ArrivalNew, line[:2]...)
			var mixed []draft
			for i := 2; i < len(line); i++ {
				mixed = append(mixed, line[i/2], line[i])
			}
			for i, arrival := range s.receive(mixed...) {
				want := []evtoutbox.ArrivalState{evtoutbox.ArrivalWaiting, evtoutbox.ArrivalNew}[i%2]
				s.wantEqual(fmt.Sprint("arrival ", i+1), arrival, evtoutbox.Arrival{ID: mixed[i].ID, State: want})
			}
			s.wantDrain(claimRequest{}, draftIDs(line)...)
		})},
		{name: "received/racing_receivers", run: onInbox(racingReceivers)},
		{name: "received/by_each_consumer_alone", run: onInbox(twoConsumers)},
		{name: "received/with_an_ended_context", run: onInbox(func(s inboxScenario) {
			ctx, cancel := context.WithCancel(s.ctx)
			cancel()
			s.wantError("Receive with a context that has ended", errorOf(s.tryReceive(ctx, note("a"))), context.Canceled)
			s.wantArrival(evtoutbox.ArrivalNew, note("a"))
		})},
		{name: "remembered/seven_days_by_default", run: onInbox(func(s inboxScenario) {
			s.receive(note("handled"), note("acked"))
			s.process("handled")
			s.claimOne("acked", forever).ack()
			s.wantSeen("marked", false)
			for _, id := range []string{"handled", "acked", "marked"} {
				record := s.record(id)
				s.wantBetween(fmt.Sprintf("PublishedAt of %q", id), record.PublishedAt, record.CreatedAt, record.CreatedAt.Add(caseTimeout))
				s.wantEqual(fmt.Sprintf("how long %q is kept", id), record.ExpiresAt.Sub(record.PublishedAt).Round(time.Minute), 7*24*time.Hour)
			}
			s.wantEqual("what Purge deletes", s.purge(ampleLimit), 0)
		})},
		{name: "remembered/until_purged", options: StoreOptions{Retention: span}, run: onInbox(func(s inboxScenario) {
			s.receive(note("a"), note("waiting"))
			aside := s.wantArrival(evtoutbox.ArrivalSetAside, note(""))
			start := time.Now()
			s.process("a")
			s.wantSeen("marked", false)
			purged := 0
			s.eventually("Purge deletes the processed message and the marked ID", func() bool {
				if purged += s.purge(ampleLimit); purged > 0 {
					s.wantNotSooner("a purge", start, span)
				}
				// On a slow machine, marking may have purged the first already.
				return purged > 0 && len(s.stored("a", "marked")) == 0
			})
			s.wantOrder("Lookup finds", s.stored("a", "marked", "waiting", aside[0]), "waiting", aside[0])
			s.wantArrival(evtoutbox.ArrivalNew, note("a"))
			s.wantSeen("marked", false)
		})},
		{name: "set_aside/invalid_messages", run: onInbox(invalidMessagesAreSetAside)},
		{name: "set_aside/same_ID_with_another_topic_or_key", run: onInbox(func(s inboxScenario) {
			s.receive(note("waiting").key("k"), note("processed"))
			s.process("processed")
			s.wantUnchanged([]string{"waiting", "processed"}, func() {
				for _, clash := range []draft{note("waiting").key("other"), note("waiting"), note("processed").topic(otherTopic)} {
					s.wantSetAside(s.wantArrival(evtoutbox.ArrivalSetAside, clash)[0], clash.Payload)
				}
			})
			s.wantDrain(claimRequest{}, "waiting")
		})},
		{name: "set_aside/holds_its_key_until_repaired", run: onInbox(func(s inboxScenario) {
			arrivals := s.receive(note("a").key("k"), note("").key("k"), note("b").key("k"), note("\n").key("k"), note("c").key("k"))
			retried, discarded := arrivals[1].ID, arrivals[3].ID
			s.wantEqual("whether the message that was set aside holds its key", s.record(retried).HoldsKey, true)
			s.wantDrain(claimRequest{}, "a")
			s.wantRepaired(evtoutbox.ActionRetry, retried)
			s.wantDrain(claimRequest{}, retried, "b")
			s.wantRepaired(evtoutbox.ActionDiscard, discarded)
			s.wantDrain(claimRequest{}, "c")
		})},
	}
}

func receivedInEachState(s inboxScenario) {
	ids := append(s.commitOneOfEachStatus(), s.wantArrival(evtoutbox.ArrivalNew, note("handled"))...)
	s.process("handled")
	other := func(id string) draft { return note(id).bytes(3).priority(5) }
	s.wantUnchanged(ids, func() {
		s.wantArrival(evtoutbox.ArrivalWaiting, other("pending"), other("processing"), other("retrying"), other("scheduled"))
		s.wantArrival(evtoutbox.ArrivalProcessed, other("published"), other("handled"))
		s.wantArrival(evtoutbox.ArrivalAbandoned, other("abandoned"))
	})
	s.wantDrain(claimRequest{}, "pending")
}

// receivedFaithfully includes a message larger than an outbox takes by default,
// since the sender may have raised its limit.
func receivedFaithfully(s inboxScenario) {
	drafts := append(oddMessages(), note("large").bytes(2<<20))
	s.wantArrival(evtoutbox.ArrivalNew, drafts...)
	for _, d := range drafts {
		s.wantSameMessage("Lookup", s.record(d.ID).Message, d)
		if d.DeliverAfter.After(time.Now()) {
			continue
		}
		var got evtoutbox.Message
		c := s.claimOne(d.ID, forever)
		s.wantNoError("the handler's Publish", s.handler(func(_ work, msg evtoutbox.ClaimedMessage) error {
			got = msg.Message
			return nil
		}).Publish(s.ctx, c.Messages()[0]))
		s.wantSameMessage("the handler's argument", got, d)
		c.ack()
	}
}

// racingReceivers each get the same run of a key, cut up in a way of their own.
func racingReceivers(s inboxScenario) {
	line := note("m").key("k").times(24)
	var fresh [4][]string
	var failed [4]bool
	s.together(len(fresh), func(ctx context.Context, i int) {
		for part := range slices.Chunk(line, []int{1, 3, 8, 24}[i]) {
			s.persist("Receive", func() error {
				arrivals, err := s.tryReceive(ctx, part...)
				failed[i] = failed[i] || err != nil
				for _, arrival := range arrivals {
					if arrival.State == evtoutbox.ArrivalNew {
						fresh[i] = append(fresh[i], arrival.ID)
					}
				}
				return err
			})
		}
	})
	got, want := slices.Concat(fresh[:]...), draftIDs(line)
	if slices.Contains(failed[:], true) {
		want = without(want, without(want, got)) // A call that failed may have stored some.
	}
	s.wantSet("the arrivals that are new are", got, want...)
	s.wantDrain(claimRequest{}, draftIDs(line)...)
}

func twoConsumers(s inboxScenario) {
	s.receive(note("a").key("k"), note("b").key("k"))
	s.process("a")
	s.wantSeen("marked", false)
	held := s.claimOne("b", forever)
	if admin, ok := evtoutbox.As[evtoutbox.AdminStore](s.Store); ok {
		s.did("SetPaused(%q, true)", usualTopic)
		s.wantNoError("SetPaused", admin.SetPaused(s.ctx, usualTopic, true))
	}

	other := s.anotherConsumer()
	other.wantArrival(evtoutbox.ArrivalNew, note("a").key("k"), note("b").key("k"))
	other.wantSeen("marked", false)
	other.process("a")
	for _, consumer := range []inboxScenario{s, other} {
		consumer.wantArrival(evtoutbox.ArrivalProcessed, note("a").key("k"))
	}
	theirs := other.claimOne("b", forever)
	if err := other.tryHandle(s.ctx, held, "b", nil); err == nil {
		other.failExpecting("a handler refuses a message that was claimed from another inbox", "it returned nil")
	}
	other.wantState("b", evtoutbox.StatusProcessing, 1, 0, 0)
	other.handle(theirs, "b")
	s.wantState("b", evtoutbox.StatusProcessing, 1, 0, 0)
	s.wantEffects("a", "marked", "marked", "a", "b")
}

func invalidMessagesAreSetAside(s inboxScenario) {
	reserved := note("reserved header")
	reserved.Headers = map[string]string{"Outbox-Id": "x", "Binary": "\xff\x00"}
	invalid := []draft{
		note(""), note("nul\x00"), note(strings.Repeat("long", 100)), note("no topic").topic(""),
		note("bad key").key("\xff"), note("priority").priority(1 << 20), reserved,
	}
	arrivals := s.receive(slices.Concat([]draft{note("before")}, invalid, []draft{note("after")})...)
	var ids []string
	for i, arrival := range arrivals[1 : 1+len(invalid)] {
		s.wantEqual(fmt.Sprintf("the state in which %v arrives", invalid[i]), arrival.State, evtoutbox.ArrivalSetAside)
		s.wantSetAside(arrival.ID, invalid[i].Payload)
		ids = append(ids, arrival.ID)
	}
	s.wantUnchanged(ids, func() {
		s.wantOrder("when they arrive again, their IDs are", s.wantArrival(evtoutbox.ArrivalSetAside, invalid...), ids...)
	})
	huge := s.wantArrival(evtoutbox.ArrivalSetAside, note("huge").bytes(9<<20))[0]
	s.wantEqual("the status of the message that is too large", s.record(huge).Status, evtoutbox.StatusAbandoned)
	s.wantDrainSet(claimRequest{}, "before", "after")
}

func (s inboxScenario) wantSetAside(id string, payload []byte) {
	record := s.wantState(id, evtoutbox.StatusAbandoned, 0, 0, 0)
	s.wantEqual("its Reason", record.Reason, evtoutbox.ReasonInvalid)
	s.wantEqual("its payload", string(record.Payload), string(payload))
	s.wantEqual("whether it has a last error, to say why,", record.LastError != "", true)
	s.wantEqual("its HoldsKey", record.HoldsKey, record.Ordered())
}
