// Package ledger compares what producers committed with what a destination
// accepted. It knows nothing of stores or transports, so any harness can use it.
package ledger

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// Entry is one message. Without a key it has no place in any order.
type Entry struct{ ID, Key string }

// Ledger records both sides. The zero value is ready, and safe for concurrent use.
//
// A key's order is that in which its entries were recorded, so its producers must
// take turns. An arrival may be recorded before its commit.
type Ledger struct {
	mu       sync.Mutex
	written  []written
	recorded map[string]bool
	// firstArrivals has each ID once, and copies says how often it came.
	firstArrivals []string
	copies        map[string]int
}

type written struct {
	Entry

	inDoubt bool
}

// Committed records messages that must arrive. An ID that is already recorded
// keeps its place, as in an outbox.
func (l *Ledger) Committed(entries ...Entry) { l.record(entries, false) }

// InDoubt records messages whose commit had no reply. They need not arrive, and
// must keep their order if they do.
func (l *Ledger) InDoubt(entries ...Entry) { l.record(entries, true) }

func (l *Ledger) record(entries []Entry, inDoubt bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.recorded == nil {
		l.recorded = map[string]bool{}
	}
	for _, entry := range entries {
		if !l.recorded[entry.ID] {
			l.recorded[entry.ID] = true
			l.written = append(l.written, written{entry, inDoubt})
		} else if !inDoubt {
			l.written[slices.IndexFunc(l.written, func(w written) bool { return w.ID == entry.ID })].inDoubt = false
		}
	}
}

// Arrived records that the destination accepted the message. Call it before the
// sender is told, or the next on the key may be recorded first.
func (l *Ledger) Arrived(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.copies == nil {
		l.copies = map[string]int{}
	}
	if l.copies[id]++; l.copies[id] == 1 {
		l.firstArrivals = append(l.firstArrivals, id)
	}
}

// Report is the comparison so far.
type Report struct {
	// Committed and Arrived count distinct IDs. Those in doubt are not in Committed.
	Committed, Arrived int

	// Lost was committed and has not arrived, and Invented the reverse.
	Lost, Invented []string

	// OutOfOrder first arrived while an earlier message on its key had not. A late
	// duplicate is not out of order.
	OutOfOrder []Overtaking

	// Duplicates has an ID for each arrival after its first.
	Duplicates []string
}

// Overtaking says that the message ID came before Earlier, on their Key.
type Overtaking struct{ Key, ID, Earlier string }

// String says it in words.
func (o Overtaking) String() string { return o.ID + " before " + o.Earlier }

// Report compares the two sides. It takes time in proportion to their size.
func (l *Ledger) Report() Report {
	l.mu.Lock()
	defer l.mu.Unlock()
	report := Report{Arrived: len(l.firstArrivals)}
	places := make(map[string]int, len(l.firstArrivals))
	for place, id := range l.firstArrivals {
		places[id] = place
		if !l.recorded[id] {
			report.Invented = append(report.Invented, id)
		}
		for range l.copies[id] - 1 {
			report.Duplicates = append(report.Duplicates, id)
		}
	}

	type straggler struct {
		id    string
		place int
	}
	last := map[string]straggler{} // On each key, which of the messages so far came last.
	for _, w := range l.written {
		place, arrived := places[w.ID]
		if !w.inDoubt {
			report.Committed++
		}
		switch {
		case !arrived && w.inDoubt:
			continue
		case !arrived:
			report.Lost, place = append(report.Lost, w.ID), len(places)
		}
		if earlier := last[w.Key]; place < earlier.place {
			report.OutOfOrder = append(report.OutOfOrder, Overtaking{Key: w.Key, ID: w.ID, Earlier: earlier.id})
		} else if w.Key != "" {
			last[w.Key] = straggler{w.ID, place}
		}
	}
	return report
}

// Err describes what was lost, invented or out of order, or returns nil.
// Duplicates are allowed, since delivery is at least once.
func (r Report) Err() error {
	return errors.Join(fault("lost", r.Lost), fault("invented", r.Invented), fault("out of order", r.OutOfOrder))
}

func fault[T any](kind string, cases []T) error {
	const shown = 3
	if len(cases) == 0 {
		return nil
	}
	var examples []string
	for _, c := range cases[:min(len(cases), shown)] {
		examples = append(examples, fmt.Sprint(c))
	}
	if len(cases) > shown {
		examples = append(examples, "…")
	}
	return fmt.Errorf("%d %s (%s)", len(cases), kind, strings.Join(examples, ", "))
}
