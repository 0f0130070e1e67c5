package storekit

import (
	"context"
	"fmt"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Erase implements [evtoutbox.Eraser]. It fails if an open transaction is cancelling one of the messages.
func (o *PlainOutbox[Tx]) Erase(ctx context.Context, records ...evtoutbox.Record) ([]evtoutbox.Record, error) {
	return o.erase(ctx, records, func(s *session[Tx], rows []Row) { s.write(s.db.Delete, rows) })
}

// Erase implements [evtoutbox.Eraser].
func (in *PlainInbox[Tx]) Erase(ctx context.Context, records ...evtoutbox.Record) ([]evtoutbox.Record, error) {
	return in.erase(ctx, records, func(s *session[Tx], rows []Row) {
		for i := range rows {
			rows[i].Wipe(s.clock())
		}
		// Update writes only the State.
		s.write(s.db.Delete, rows)
		s.insert(rows)
	})
}

func (p *plain[Tx]) erase(ctx context.Context, records []evtoutbox.Record, remove func(*session[Tx], []Row)) ([]evtoutbox.Record, error) {
	ids, listed := indexRecords(records)
	return change(ctx, p, "erase", func(s *session[Tx]) (erased []evtoutbox.Record) {
		var rows []Row
		for _, row := range s.all(ByID, ids...) {
			if !row.IsListed(listed[row.ID]) {
				continue
			}
			if !s.lockAgainstCancel(&row) {
				s.fail(fmt.Errorf("another transaction is cancelling %q; try again when it has ended", row.ID))
			}
			rows, erased = append(rows, row), append(erased, evtoutbox.Record{Message: evtoutbox.Message{ID: row.ID}, Status: row.Status(s.clock())})
		}
		remove(s, rows)
		return erased
	})
}
