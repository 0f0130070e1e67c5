package demo

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// story is one run of the demo.
type story struct {
	narrator
	undoList

	// name is that of the outbox and the stream, and begins every other name.
	name   string
	store  *connect.Store
	shop   shop
	broker *broker
	placed []order

	// What the relay reports.
	published   chan string
	abandoned   chan evtoutbox.Failure
	postponed   chan evtoutbox.Failure
	lastFailure atomic.Pointer[string]

	stopRelay  func()
	relayEnded chan struct{}
	relayErr   error
}

// fate is what should become of an order's message.
type fate int

const (
	delivered  fate = iota
	rolledBack      // Its transaction does not commit.
	oversize        // The broker refuses it.
	held            // It waits behind the oversize one.
)

type order struct {
	number   int
	customer string
	fate     fate
}

func (o order) id() string { return fmt.Sprintf("order-%d", o.number) }

func (s *story) tell(ctx context.Context) error {
	if err := s.startRelay(ctx, s.broker.transport, s.storyHooks()); err != nil {
		return err
	}
	for _, chapter := range []func(context.Context) error{s.commitOrRollBack, s.outage, s.badMessage, s.tally} {
		if err := chapter(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *story) commitOrRollBack(ctx context.Context) error {
	s.say(ctx, "\n1. An order and its message commit together, or not at all.\n")
	for _, o := range []order{{1, "Ada", delivered}, {2, "Bo", rolledBack}, {3, "Cy", delivered}, {4, "Ada", rolledBack}, {5, "Bo", delivered}} {
		if err := s.place(ctx, o); err != nil {
			return err
		}
		if o.fate == delivered {
			if err := s.awaitPublished(ctx, 1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *story) outage(ctx context.Context) error {
	s.say(ctx, "\n2. The broker goes down, and the shop goes on selling.\n")
	s.line(ctx, "broker", "%s", s.broker.takeDown())
	orders := []order{{6, "Ada", delivered}, {7, "Ada", delivered}, {8, "Cy", delivered}, {9, "Ada", delivered}}
	if err := s.place(ctx, orders...); err != nil {
		return err
	}
	if _, err := await(ctx, s, s.postponed, "notice the outage"); err != nil {
		return err
	}
	s.line(ctx, "relay", "cannot reach the broker, and keeps trying")
	counts, err := s.count(ctx)
	if err != nil {
		return err
	}
	s.line(ctx, "outbox", "%d messages are waiting", inspect.Backlog(counts))
	if err := s.broker.bringUp(); err != nil {
		return err
	}
	s.line(ctx, "broker", "back up")
	return s.awaitPublished(ctx, len(orders))
}

// count sums up the story's messages, with the one reading that every store has.
func (s *story) count(ctx context.Context) (evtoutbox.Counts, error) {
	records, err := s.records(ctx)
	counts := evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{}}
	for _, record := range records {
		counts.ByStatus[record.Status]++
	}
	return counts, err
}

func (s *story) records(ctx context.Context) ([]evtoutbox.Record, error) {
	var ids []string
	for _, o := range s.placed {
		ids = append(ids, o.id())
	}
	return s.store.Outbox.Lookup(ctx, ids...)
}

func (s *story) badMessage(ctx context.Context) error {
	s.say(ctx, "\n3. One message can never be delivered. Only its own customer has to wait.\n")
	if err := s.place(ctx, order{10, "Bo", oversize}); err != nil {
		return err
	}
	failure, err := await(ctx, s, s.abandoned, "abandon the oversize message")
	if err != nil {
		return err
	}
	s.line(ctx, "relay", "abandoned %s, which stays in the outbox with the reason:", failure.Message.ID)
	s.line(ctx, "", "%s", wrap(failure.Error))
	next := order{11, "Bo", held}
	if err := s.place(ctx, next, order{12, "Cy", delivered}); err != nil {
		return err
	}
	if err := s.awaitPublished(ctx, 1); err != nil {
		return err
	}
	records, err := s.store.Outbox.Lookup(ctx, next.id())
	if len(records) == 1 {
		s.line(ctx, "outbox", "%s is %s: it may not overtake Bo's %s", next.id(), records[0].Status, failure.Message.ID)
	}
	return err
}

func (s *story) place(ctx context.Context, orders ...order) error {
	for _, o := range orders {
		note, outcome := "", "committed"
		switch o.fate {
		case rolledBack:
			outcome = "rolled back (card declined), and its message with it"
		case oversize:
			note, outcome = strings.Repeat("x", 2*streamMessageLimit), "committed, with a note too large for the broker"
		default:
		}
		// Messages with the same key are delivered in order.
		msg := evtoutbox.Message{
			ID: o.id(), Topic: s.name + ".orders", Key: o.customer,
			Payload: fmt.Appendf(nil, `{"order":%d,"customer":%q,"note":%q}`, o.number, o.customer, note),
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := uninterrupted(ctx, func(ctx context.Context) error { return s.shop.place(ctx, o, msg) }); err != nil {
			return fmt.Errorf("place %s: %w", o.id(), err)
		}
		s.placed = append(s.placed, o)
		s.line(ctx, "shop", "%s for %s %s", o.id(), o.customer, outcome)
	}
	return nil
}

func (s *story) awaitPublished(ctx context.Context, count int) error {
	for range count {
		id, err := await(ctx, s, s.published, "deliver a message")
		if err != nil {
			return err
		}
		s.line(ctx, "relay", "delivered %s", id)
	}
	return nil
}

func await[Event any](ctx context.Context, s *story, events <-chan Event, what string) (none Event, _ error) {
	select {
	case event := <-events:
		return event, nil
	case <-s.relayEnded:
		return none, cmp.Or(s.relayErr, context.Canceled)
	case <-ctx.Done():
		return none, fmt.Errorf("the relay did not %s in time; its last failure: %s", what, *cmp.Or(s.lastFailure.Load(), new("none")))
	}
}
