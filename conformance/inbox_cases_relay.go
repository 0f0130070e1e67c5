package conformance

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func relayedCases() []storeCase {
	return []storeCase{
		{name: "relayed/in_order_on_each_key", run: onInbox(relayedInOrder)},
		{name: "relayed/twenty_copies_at_once", run: onInbox(twentyCopies)},
		{name: "relayed/handlers_leave_room", overlaps: true, run: onInbox(handlersLeaveRoom)},
	}
}

func twentyCopies(s inboxScenario) {
	var failed atomic.Bool
	transport := s.handler(func(work, evtoutbox.ClaimedMessage) error {
		if !failed.Swap(true) {
			return errHandlerFailed
		}
		return nil
	})
	defer s.startRelay(transport)()
	defer s.startRelay(transport)()

	s.did("twenty copies arrive at once, and the first handler rolls back")
	var fresh atomic.Int64
	copies := func() {
		s.atOnce(slices.Repeat([]func(){func() {
			s.persist("Receive", func() error {
				arrivals, err := s.tryReceive(s.ctx, note("a"))
				if err == nil && arrivals[0].State == evtoutbox.ArrivalNew {
					fresh.Add(1)
				}
				return err
			})
		}}, 20)...)
	}
	copies()
	s.awaitProcessed("a")
	copies()
	s.wantEqual("the number of copies that were new", fresh.Load(), int64(1))
	if attempts := s.record("a").Attempts; attempts.Failed == 0 || attempts.Gap() != 0 {
		s.failExpecting("the failure is counted, and every attempt has reported back", "%+v", attempts)
	}
	s.wantEffects("a")
}

// relayedInOrder has two relays work while every message arrives twice, and every
// fifth handler fails.
func relayedInOrder(s inboxScenario) {
	const keys = 4
	drafts, lines := spreadOverKeys(note("m").times(10*keys), keys)
	var runs atomic.Int64
	transport := s.handler(func(work, evtoutbox.ClaimedMessage) error {
		if runs.Add(1)%5 == 0 {
			return errHandlerFailed
		}
		return nil
	})
	defer s.startRelay(transport)()
	defer s.startRelay(transport)()
	for part := range slices.Chunk(drafts, 7) {
		for range 2 {
			s.persist("Receive", func() error { return errorOf(s.tryReceive(s.ctx, part...)) })
		}
	}
	s.awaitProcessed(draftIDs(drafts)...)
	s.wantEffects(draftIDs(drafts)...)
	committed := s.committedEffects()
	for _, line := range lines {
		s.wantSubsequence(committed, line...)
	}
}

// handlersLeaveRoom has as many handlers as the inbox allows hang in their
// transactions. Receiving, claiming and settling must all go on.
func handlersLeaveRoom(s inboxScenario) {
	allowed := 32
	if limiter, ok := evtoutbox.As[evtoutbox.Limiter](s.Store); ok && limiter.MaxConcurrency() > 0 {
		allowed = limiter.MaxConcurrency()
	}
	ids := s.commit(note("m").times(allowed + 4)...)
	s.commit(note("probe"))
	probe := s.claimOne("probe", forever)

	var hanging atomic.Int64
	gate := make(chan struct{})
	open := sync.OnceFunc(func() { close(gate) })
	defer s.startRelay(s.handler(func(work, evtoutbox.ClaimedMessage) error {
		hanging.Add(1)
		<-gate
		return nil
	}))()
	defer open()
	s.eventually(fmt.Sprintf("%d handlers run at once; an inbox that cannot serve so many says how many as an evtoutbox.Limiter", allowed), func() bool {
		return hanging.Load() >= int64(allowed)
	})
	s.did("%d handlers hang in their transactions", allowed)

	ctx, cancel := context.WithTimeout(s.ctx, s.patience)
	defer cancel()
	s.wantNoError("Receive", errorOf(s.tryReceive(ctx, note("late"))))
	s.wantNoError("RecoverStuck", errorOf(s.Store.RecoverStuck(ctx)))
	s.wantNoError("Extend", probe.Extend(ctx))
	s.wantNoError("Release", probe.Release(ctx, probe.Messages()...))
	open()

	ids = append(ids, "late", "probe")
	s.awaitProcessed(ids...)
	s.wantEffects(ids...)
}
