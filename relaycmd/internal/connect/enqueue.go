package connect

import (
	"context"
	"errors"
	"fmt"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
)

// enqueueStep bounds the size of one statement.
const enqueueStep = 500

// ConflictError says which of the messages given to [Store.Enqueue] has an ID that
// is taken.
type ConflictError struct {
	Index int
	Err   error
}

func (e *ConflictError) Error() string { return e.Err.Error() }
func (e *ConflictError) Unwrap() error { return e.Err }

// Enqueue adds all of the messages in one transaction, or none.
func (s *Store) Enqueue(ctx context.Context, msgs []evtoutbox.Message) (receipts []evtoutbox.Receipt, err error) {
	var written bool
	err = s.Transact(ctx, func(enqueue driverkit.Enqueue) error {
		receipts, written = nil, false
		for step := enqueueStep; len(receipts) < len(msgs); {
			done := len(receipts)
			more, err := enqueue(ctx, msgs[done:min(done+step, len(msgs))]...)
			switch conflict := errors.Is(err, evtoutbox.ErrIDConflict); {
			case conflict && step > 1:
				step = 1 // The transaction is still usable, so look for the culprit.
			case conflict:
				return &ConflictError{Index: done, Err: err}
			case err != nil:
				return err
			}
			receipts = append(receipts, more...)
		}
		written = true
		return nil
	})
	switch {
	case err == nil:
		return receipts, nil
	case written:
		return nil, fmt.Errorf("commit: %w; either all were enqueued or none, and messages that have IDs are safe to send again", err)
	}
	return nil, fmt.Errorf("%w; nothing was enqueued", err)
}
