package conformance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func seenCases() []storeCase {
	return []storeCase{
		{name: "seen/once", run: onInbox(func(s inboxScenario) {
			s.wantSeen("a", false)
			record := s.record("a")
			s.wantEqual("the topic of the record", record.Topic, evtoutbox.SeenTopic)
			s.wantEqual("the status of the record", record.Status, evtoutbox.StatusPublished)
			s.wantUnchanged([]string{"a"}, func() { s.wantSeen("a", true) })
			s.wantSeen("A", false)
			s.wantNothingReady(claimRequest{})
			s.wantEffects("a", "A")
		})},
		{name: "seen/the_transaction_stays_usable", run: onInbox(seenLeavesTheTransactionUsable)},
		{name: "seen/rolled_back", run: onInbox(func(s inboxScenario) {
			var ended work
			s.did("a transaction marks \"a\" as seen, and rolls back")
			s.wantError("Transact", s.inbox.transact(s.ctx, func(w work) error {
				ended = w
				return errors.Join(errorOf(w.markSeen(w.ctx, "a")), errHandlerFailed)
			}), errHandlerFailed)
			s.wantEqual("whether MarkSeen refuses a transaction that has ended", errorOf(ended.markSeen(s.ctx, "a")) != nil, true)
			s.wantOrder("Lookup finds", s.stored("a"))
			s.wantSeen("a", false)
		})},
		{name: "seen/racing", run: onInbox(racingMarks)},
		{name: "seen/shared_with_Receive", run: onInbox(func(s inboxScenario) {
			s.wantSeen("marked", false)
			s.wantArrival(evtoutbox.ArrivalProcessed, note("marked").key("k"))
			ids := s.commit(note("waiting"), note("processed"))
			s.process("processed")
			s.wantUnchanged(ids, func() { s.wantSeen("waiting", true); s.wantSeen("processed", true) })
			s.wantDrain(claimRequest{}, "waiting")
		})},
	}
}

// consume is what a consumer without a queue does with a message.
func (s inboxScenario) consume(w work, id string) (seenBefore bool, err error) {
	if seenBefore, err = w.markSeen(w.ctx, id); err != nil || seenBefore {
		return seenBefore, err
	}
	return false, s.write(w, id)
}

func (s inboxScenario) wantSeen(id string, want bool) {
	var got bool
	s.did("a transaction marks %q as seen, writes if it was new, and commits", id)
	s.wantNoError("the transaction", s.inbox.transact(s.ctx, func(w work) (err error) {
		got, err = s.consume(w, id)
		return err
	}))
	s.wantEqual(fmt.Sprintf("whether %q was seen before", id), got, want)
}

func seenLeavesTheTransactionUsable(s inboxScenario) {
	s.wantSeen("old", false)
	var answers []bool
	var refusals []error
	s.did("one transaction marks \"new\", \"old\", \"new\" and three IDs that are not valid, writes, and commits")
	s.wantNoError("the transaction", s.inbox.transact(s.ctx, func(w work) error {
		answers, refusals = nil, nil
		for _, id := range []string{"new", "old", "new"} {
			seen, err := w.markSeen(w.ctx, id)
			if err != nil {
				return err
			}
			answers = append(answers, seen)
		}
		for _, id := range []string{"", "nul\x00", strings.Repeat("long", 100)} {
			refusals = append(refusals, errorOf(w.markSeen(w.ctx, id)))
		}
		return s.write(w, "after")
	}))
	s.wantEqual("whether each was seen before", answers, []bool{false, true, true})
	for _, err := range refusals {
		s.wantError("MarkSeen of an ID that is not valid", err, evtoutbox.ErrInvalidMessage)
	}
	s.wantSeen("new", true)
	s.wantEffects("old", "after")
}

// racingMarks has the first transaction that is told "new" roll back. Whoever
// loses a race may get an error, and then tries again, as a broker would have it.
func racingMarks(s inboxScenario) {
	ids := []string{"a", "b", "c"}
	for _, id := range ids {
		var rolledBack atomic.Bool
		s.did("eight transactions at once mark %q as seen, and write if it was new; the first to write rolls back and gives up", id)
		s.together(8, func(ctx context.Context, _ int) {
			s.persist("the transaction", func() error {
				err := s.inbox.transact(ctx, func(w work) error {
					seen, err := s.consume(w, id)
					if err == nil && !seen && !rolledBack.Swap(true) {
						return errHandlerFailed
					}
					return err
				})
				if errors.Is(err, errHandlerFailed) {
					return nil
				}
				return err
			})
		})
		if len(s.stored(id)) == 0 {
			s.failExpecting("while the first transaction may still roll back, the others are not told that the ID was seen", "all of them were, and none wrote")
		}
	}
	s.wantEffects(ids...)
}
