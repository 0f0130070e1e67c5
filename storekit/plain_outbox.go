package storekit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Config tunes a store that is made from a [Database]. The zero value is ready to use.
type Config struct {
	// Retention is how long published messages are kept. By default an outbox deletes
	// them at once, and an inbox keeps them for [InboxRetention].
	Retention time.Duration

	// Enqueue is for an outbox.
	Enqueue evtoutbox.EnqueueConfig
}

// PlainOutbox is an [evtoutbox.Store], [evtoutbox.Enqueuer], [evtoutbox.Canceller],
// [evtoutbox.Counter], [evtoutbox.AdminStore] and [evtoutbox.Eraser] on a [Database].
type PlainOutbox[Tx any] struct {
	*plain[Tx]

	enqueue evtoutbox.EnqueueConfig
}

// NewOutbox makes an outbox of the database's table.
func NewOutbox[Tx any](db Database[Tx], cfg Config) (*PlainOutbox[Tx], error) {
	if err := cmp.Or(NotNegative("Retention", cfg.Retention), cfg.Enqueue.Validate()); err != nil {
		return nil, err
	}
	return &PlainOutbox[Tx]{plain: &plain[Tx]{db: db, retention: cfg.Retention}, enqueue: cfg.Enqueue}, nil
}

// Enqueue implements [evtoutbox.Enqueuer].
func (o *PlainOutbox[Tx]) Enqueue(ctx context.Context, tx Tx, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
	msgs, err := o.enqueue.Prepare(ctx, msgs)
	if err != nil {
		return nil, err
	}
	fresh, _, err := evtoutbox.Deduplicate(msgs, nil)
	if err != nil {
		return nil, err
	}
	rows := make([]Row, len(fresh))
	for i, msg := range fresh {
		rows[i].Message = msg
	}
	s := o.join(ctx, tx)
	var stored []evtoutbox.Message
	wasStored := map[string]bool{}
	for _, record := range s.insertOrRead(rows) {
		stored, wasStored[record.ID] = append(stored, record.Message), true
	}
	_, receipts, conflict := evtoutbox.Deduplicate(msgs, stored)
	if conflict != nil { // A conflict must add none of the messages.
		s.write(o.db.Delete, slices.DeleteFunc(rows, func(row Row) bool { return wasStored[row.ID] }))
	}
	if s.fail(conflict); s.err != nil {
		return nil, fmt.Errorf("enqueue: %w", s.err)
	}
	return receipts, nil
}
