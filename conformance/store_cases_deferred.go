package conformance

import (
	"github.com/evtoutbox/outbox/evtoutbox"
)

func deferredAckCases() []storeCase {
	return []storeCase{
		{name: "deferred/stored_by_the_next_claim", options: keepPublished, run: deferredAckIsStoredByTheNextClaim},
		{name: "deferred/stored_by_Ack", run: func(s *scenario) {
			s.commit(note("first").key("k"))
			first := s.claimFirst(claimRequest{Limit: ampleLimit}, "first")
			first.deferAck()
			first.ack()
			s.wantGone("first")
			s.commit(note("first").key("k")) // The ID is used again, and the old ack must spare it.
			s.wantDrain(claimRequest{Limit: ampleLimit}, "first")
		}},
		{name: "deferred/fenced", run: func(s *scenario) {
			s.commit(note("first").key("k"))
			stale := s.claimFirst(claimRequest{Limit: ampleLimit, Lease: moment}, "first")
			stale.expire()
			answer := stale.deferAck()
			s.claimFirst(claimRequest{Limit: ampleLimit}, "first")
			s.wantEqual("whether the ack of a freed claim is said to be stored", saysStored(answer), false)
			s.wantState("first", evtoutbox.StatusProcessing, 2, 0, 0)
		}},
	}
}

func (c *claim) deferAck() <-chan bool {
	deferrer, found := c.Batch.(evtoutbox.AckDeferrer)
	if !found {
		panic(verdict{notRun: "the batch does not implement evtoutbox.AckDeferrer"})
	}
	c.scenario.did("%s: DeferAck()", c.name)
	return deferrer.DeferAck()
}

func saysStored(answer <-chan bool) bool {
	select {
	case stored := <-answer:
		return stored
	default:
		return false
	}
}

func deferredAckIsStoredByTheNextClaim(s *scenario) {
	s.commit(note("first").key("k"))
	first := s.claimFirst(claimRequest{Limit: ampleLimit}, "first")
	answer := first.deferAck()
	s.commit(note("second").key("k"))
	next := s.claimOnce(claimRequest{Limit: ampleLimit})
	if saysStored(answer) {
		s.wantOrder("the claim that stored the ack", next.ids, "second")
	}
	if !next.empty() {
		s.wantState("first", evtoutbox.StatusPublished, 1, 1, 0)
	}
	s.wantNoErrorButALoss("Ack", first.tryAck())
	s.wantState("first", evtoutbox.StatusPublished, 1, 1, 0)
}
