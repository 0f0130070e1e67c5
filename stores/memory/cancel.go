package memory

import (
	"context"
	"fmt"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Cancel takes scheduled messages back in a transaction, as [evtoutbox.Canceller] describes.
// If another open transaction has cancelled one of them, it returns an error. Run the
// transaction again then.
func (s *Store) Cancel(ctx context.Context, tx *Tx, ids ...string) ([]evtoutbox.Cancellation, error) {
	if err := s.lockIn(ctx, tx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()

	var deleted, stored []string
	now := time.Now()
	for _, id := range ids {
		switch e := tx.find(s.table, id); {
		case e == nil:
		case e.cancelledBy != nil:
			return nil, fmt.Errorf("another transaction is cancelling %q; run this one again", id)
		case e.Cancellable(now):
			tx.cancel(s.table, e, now)
			deleted = append(deleted, id)
		default:
			stored = append(stored, id)
		}
	}
	return storekit.Cancellations(ids, deleted, stored), nil
}
