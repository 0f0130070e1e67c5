package memory

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Enqueue adds messages to a transaction, as [evtoutbox.Enqueuer] describes.
func (s *Store) Enqueue(ctx context.Context, tx *Tx, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
	msgs, err := s.enqueue.Prepare(ctx, msgs)
	if err != nil {
		return nil, err
	}
	if err := s.lockIn(ctx, tx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()

	var stored []evtoutbox.Message
	for _, msg := range msgs {
		if e := tx.find(s.table, msg.ID); e != nil {
			stored = append(stored, e.Message)
		}
	}
	fresh, receipts, err := evtoutbox.Deduplicate(msgs, stored)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	for _, msg := range fresh {
		tx.add(s.table, newEntry(msg, now))
	}
	return receipts, nil
}

func newEntry(msg evtoutbox.Message, now time.Time) *entry {
	return &entry{Row: storekit.Row{Message: clone(msg), CreatedAt: now}}
}
