package memory

import (
	"context"
	"fmt"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Handler makes a transport of a handler, for a relay on this inbox. What it enqueues,
// and what it passes to [Tx.OnCommit], commits together with the mark that the message is
// processed, and only while the relay's claim still owns the message.
func (in *Inbox) Handler(handler evtoutbox.Handler[*Tx]) evtoutbox.Transport {
	return evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		c, ok := msg.Handle.(*claim)
		if !ok || c.store != in.table {
			return storekit.ForeignMessage("that made it")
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
		return c.commitHandled(ctx, tx, msg.ID)
	})
}

// commitHandled commits a handler's transaction and marks its message, as one step.
func (c *claim) commitHandled(ctx context.Context, tx *Tx, id string) error {
	if err := c.store.lock(ctx); err != nil {
		return err
	}
	defer c.store.mu.Unlock()

	e, now := c.owned(id), time.Now()
	if e == nil {
		return fmt.Errorf("%w: the handler's work on %q was rolled back", evtoutbox.ErrClaimLost, id)
	}
	if err := tx.commit(now); err != nil {
		return err
	}
	c.store.settle(e, storekit.Settlement{Outcome: storekit.Published}, 0, now)
	return nil
}
