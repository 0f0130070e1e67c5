package storekit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// CancellingDatabase is what a [Database] adds so that its outbox can Cancel. A cancel is
// the one change that is made without the table's lock, which it would hold for too long.
type CancellingDatabase[Tx any] interface {
	// DeleteScheduled deletes the rows with these IDs that are [Row.Cancellable] by the database's
	// clock, and returns their IDs. It must leave no other row locked. Treat the IDs as
	// [Query.Values].
	DeleteScheduled(ctx context.Context, tx Tx, ids []string) (deleted []string, err error)

	// TryLockRow locks the row with this Seq until tx ends. It does not wait: if another
	// transaction has locked the row, or it is gone, it returns false.
	TryLockRow(ctx context.Context, tx Tx, seq int64) (locked bool, err error)
}

// Cancel implements [evtoutbox.Canceller]. Unless the database is a [CancellingDatabase],
// the error wraps [errors.ErrUnsupported].
func (o *PlainOutbox[Tx]) Cancel(ctx context.Context, tx Tx, ids ...string) ([]evtoutbox.Cancellation, error) {
	db, ok := o.db.(CancellingDatabase[Tx])
	if !ok {
		return nil, fmt.Errorf("cancel: %w: %T does not implement storekit.CancellingDatabase", errors.ErrUnsupported, o.db)
	}
	s := o.join(ctx, tx)
	s.clock() // With no IDs, this still refuses a transaction that has ended.
	var deleted, stored []string
	for some := range slices.Chunk(distinct(ids), evtoutbox.MaxPerRequest) {
		s.do(func(ctx context.Context, tx Tx) error {
			gone, err := db.DeleteScheduled(ctx, tx, some)
			deleted = append(deleted, gone...)
			return err
		})
	}
	for _, row := range s.all(ByID, ids...) {
		stored = append(stored, row.ID)
	}
	if s.err != nil {
		return nil, fmt.Errorf("cancel: %w", s.err)
	}
	return Cancellations(ids, deleted, stored), nil
}

// lockAgainstCancel locks a scheduled row that is about to be changed, and returns false if an
// open cancel holds it. To wait for the cancel with the table's lock held would stop every relay.
func (s *session[Tx]) lockAgainstCancel(r *Row) (secured bool) {
	db, cancels := s.db.(CancellingDatabase[Tx])
	if !cancels || r.DeliverAfter.IsZero() || r.Attempts.Started > 0 {
		return true
	}
	s.do(func(ctx context.Context, tx Tx) (err error) {
		secured, err = db.TryLockRow(ctx, tx, r.Seq)
		return err
	})
	return secured
}
