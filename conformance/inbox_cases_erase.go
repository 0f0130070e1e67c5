package conformance

import (
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func inboxEraseCases() []storeCase {
	return []storeCase{
		{name: "erased/for_good", options: StoreOptions{Retention: moment}, run: onInbox(func(s inboxScenario) {
			s.eraser()
			s.receive(note("waiting").key("k"), note("processed"), note("bystander"))
			s.process("processed")
			s.wantErased("waiting", "processed")
			s.wantSeen("marked", false)
			if len(s.erase(listedAs("marked", evtoutbox.StatusPublished))) == 0 {
				s.failExpecting("Erase keeps an ID from MarkSeen for good", "it passed the ID over")
			}
			s.process("bystander")
			s.wait(moment)
			s.eventually("Purge deletes the message that was not erased", func() bool {
				s.purge(ampleLimit)
				return len(s.stored("bystander")) == 0
			})
			s.wantGone("waiting", "processed", "marked")
			s.wantSeen("waiting", true)
		})},
		{name: "erased/later_copies_are_dropped", run: onInbox(func(s inboxScenario) {
			s.eraser()
			invalid := note("invalid").key("k").topic("")
			s.receive(note("a").key("k"))
			ids := append([]string{"a"}, s.wantArrival(evtoutbox.ArrivalSetAside, invalid, note("a").key("k").topic(otherTopic))...)
			s.wantErased(ids...)

			s.wantArrival(evtoutbox.ArrivalProcessed, note("a").key("k"), note("a").key("k").topic(otherTopic), note("a").key("other"))
			s.receive(invalid)
			s.wantGone(ids...)
			s.wantSet("List finds", recordIDs(s.list(filter{}, ampleLimit)), ids...)
			s.wantDrain(claimRequest{}, s.commit(note("next").key("k"))...)
		})},
		{name: "erased/before_its_handler", run: onInbox(func(s inboxScenario) {
			s.eraser()
			s.receive(note("a"))
			c := s.claimOne("a", forever)
			s.wantErased("a")
			s.wantEqual("whether Publish returns an error", s.tryHandle(s.ctx, c, "a", nil) != nil, true)
			s.wantEffects()
			s.wantGone("a")
		})},
		{name: "erased/during_its_handler", run: onInbox(erasedDuringItsHandler)},
		{name: "erased/after_its_handler", run: onInbox(func(s inboxScenario) {
			s.eraser()
			head, followers := s.handledHead(forever)
			s.wantEqual("the status that Erase reports", s.wantErased("head")["head"], evtoutbox.StatusPublished)
			s.wantNoErrorButALoss("Ack", head.tryAck())
			head.close()
			s.wantGone("head")
			s.wantDrain(claimRequest{Limit: largeLimit}, followers...)
		})},
	}
}

// erasedDuringItsHandler lets Erase wait for the handler, as it must on a single writer.
func erasedDuringItsHandler(s inboxScenario) {
	s.eraser()
	s.receive(note("a").key("k"))
	c := s.claimOne("a", forever)
	var status evtoutbox.Status
	var err error
	begun, erased, ended := make(chan struct{}), make(chan struct{}), make(chan struct{})
	s.atOnce(
		func() {
			defer close(ended)
			err = s.tryHandle(s.ctx, c, "a", func(work) error {
				close(begun)
				select {
				case <-erased:
				case <-time.After(span):
				}
				return nil
			})
		},
		func() {
			defer close(erased)
			s.eventually("the handler begins", func() bool { return isClosed(begun) || isClosed(ended) })
			status = s.wantErased("a")["a"]
		},
	)
	if status == evtoutbox.StatusPublished {
		s.wantEffects("a")
	} else {
		s.wantEqual("whether Publish returns an error, for a message that was erased in flight,", err != nil, true)
		s.wantEffects()
	}
	c.close()
	s.wantGone("a")
}
