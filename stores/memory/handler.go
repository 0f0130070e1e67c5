package memory

import (
	"context"
	"fmt"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Handler makes a transport of a handler, for a relay on this inbox. What it enqueues,
// and what it passes to [Tx.OnCommit], commits together with the message's done mark,
// and only while the relay's claim still owns the message.
func (in *Inbox) Handler(handler evtoutbox.Handler[*Tx]) evtoutbox.Transport {
	return evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		claim, ok := msg.Handle.(*batch)
		if !ok || claim.store != in.table {
			return fmt.Errorf("%w: the message %q was not claimed from this inbox; give the relay the inbox that made the handler", evtoutbox.ErrSetup, msg.ID)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		tx := in.Begin()
		tx.ofHandler = true
		defer func() { _ = tx.rollback() }()
		if err := handler(ctx, tx, msg); err != nil {
			return err
		}
		return claim.commitHandled(ctx, tx, msg.ID)
	})
}

// commitHandled commits a handler's transaction and marks its message, as one step.
func (b *batch) commitHandled(ctx context.Context, tx *Tx, id string) error {
	if err := b.store.lock(ctx); err != nil {
		return err
	}
	defer b.store.mu.Unlock()

	e, now := b.owned[id], time.Now()
	if e == nil {
		return fmt.Errorf("%w: the handler's work on %q was rolled back", evtoutbox.ErrClaimLost, id)
	}
	if err := tx.commit(now); err != nil {
		return err
	}
	if b.handled == nil {
		b.handled = map[string]bool{}
	}
	b.handled[id] = true
	b.publish(e, now)
	return nil
}
