package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// evidence is what the servers hold at the end.
type evidence struct {
	committed []string // The IDs in the shop's table of orders.
	streamed  []string // The IDs in the stream, in its order.
	stored    map[string]evtoutbox.Status
}

// figure is one line of the tally.
type figure struct {
	label     string
	got, want int
}

func (s *story) tally(ctx context.Context) error {
	s.stopRelay()
	found, err := s.gather(ctx)
	if err != nil {
		return fmt.Errorf("read back the tally: %w", err)
	}
	s.say(ctx, "\nThe tally, read back from the database and the broker's stream:\n")
	return s.report(ctx, found.figures(s.placed))
}

func (s *story) gather(ctx context.Context) (found evidence, err error) {
	if found.committed, err = s.shop.IDs(ctx); err != nil {
		return found, err
	}
	if found.streamed, err = s.broker.streams.IDs(ctx, s.name); err != nil {
		return found, err
	}
	records, err := s.records(ctx)
	found.stored = map[string]evtoutbox.Status{}
	for _, record := range records {
		found.stored[record.ID] = record.Status
	}
	return found, err
}

func (e evidence) figures(placed []order) []figure {
	var (
		planned                                   = map[fate]int{}
		abandoned, waiting, lost, ghosts, jumbled int
		latest                                    = map[string]int{} // The place in the stream of each customer's last message.
	)
	for _, o := range placed {
		planned[o.fate]++
		place := slices.Index(e.streamed, o.id())
		status, stored := e.stored[o.id()]
		switch {
		case !slices.Contains(e.committed, o.id()):
			if place >= 0 || stored {
				ghosts++
			}
			continue
		case place >= 0:
			if place < latest[o.customer] {
				jumbled++
			}
		case status == evtoutbox.StatusAbandoned:
			abandoned++
		case stored:
			waiting++
		default:
			lost++
		}
		if place < 0 {
			place = len(e.streamed) // Nothing may follow a message that was not delivered.
		}
		latest[o.customer] = max(latest[o.customer], place)
	}
	return []figure{
		{"orders committed", len(e.committed), len(placed) - planned[rolledBack]},
		{"  delivered to the stream", len(e.streamed), planned[delivered]},
		{"  abandoned, and kept in the outbox", abandoned, planned[oversize]},
		{"  waiting behind that one", waiting, planned[held]},
		{"  lost", lost, 0},
		{"messages for orders that rolled back", ghosts, 0},
		{"messages out of their customer's order", jumbled, 0},
	}
}

func (n narrator) report(ctx context.Context, figures []figure) (err error) {
	for _, f := range figures {
		verdict := ""
		if f.got != f.want {
			verdict, err = fmt.Sprintf("   WRONG: it should be %d", f.want), errors.New("the demo's tally is wrong")
		}
		n.say(ctx, "   %-40s %2d%s", f.label, f.got, verdict)
	}
	if err == nil {
		n.say(ctx, "\nEvery committed order is accounted for.")
	}
	return err
}
