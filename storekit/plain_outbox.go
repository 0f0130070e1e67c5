package storekit

import (
	"cmp"
	"context"
	"errors"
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

// PlainOutbox is an [evtoutbox.Store], [evtoutbox.Enqueuer], [evtoutbox.Counter] and
// [evtoutbox.AdminStore] on a [Database].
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

var errVanished = errors.New("a stored message with one of these IDs is not visible to this transaction; roll back and try again")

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
	known := s.insert(rows)
	var stored []evtoutbox.Message
	for _, row := range s.all(ByID, known...) {
		stored = append(stored, row.Message)
	}
	if s.err == nil && len(stored) < len(known) {
		s.err = errVanished
	}
	_, receipts, conflict := evtoutbox.Deduplicate(msgs, stored)
	if isKnown := setOf(known); conflict != nil {
		s.write(o.db.Delete, slices.DeleteFunc(rows, func(row Row) bool { return isKnown[row.ID] }))
	}
	return outcomeOf("enqueue", &receipts, cmp.Or(s.err, conflict))
}
