package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Queue adds a message to a batch, so that it costs no round trip of its own.
// Send the batch in the transaction that makes the change, and Close its results
// without reading them by hand: Close sets the receipt's Duplicate and returns
// any [evtoutbox.ErrIDConflict]. The receipt's ID is there at once.
//
// A batch sent on a pool or a connection is a transaction by itself, and has
// committed by the time that Close reports a conflict.
func (p *Producer) Queue(ctx context.Context, batch *pgx.Batch, msg evtoutbox.Message) (*evtoutbox.Receipt, error) {
	if batch == nil {
		return nil, errNoTransaction
	}
	msgs, err := p.config.Prepare(ctx, []evtoutbox.Message{msg})
	if err != nil {
		return nil, err
	}
	receipt := &evtoutbox.Receipt{ID: msgs[0].ID}
	if p.makesTheID(msg) {
		batch.Queue(p.names.sql(insertUniqueSQL), messageArgs(msgs[0])...).Fn = func(results pgx.BatchResults) error {
			_, err := results.Exec()
			return p.names.explain(err)
		}
		return receipt, nil
	}
	sql, args := p.insert(msgs)
	batch.Queue(sql, args...).Query(func(rows pgx.Rows) error {
		inserted, err := pgx.CollectRows(rows, scanIdentity)
		receipt.Duplicate = err == nil && len(inserted) == 0
		return p.names.explain(err)
	})
	batch.Queue(p.names.sql(findStoredSQL), idBytes(msgs)).Query(func(rows pgx.Rows) error {
		stored, err := pgx.CollectRows(rows, scanIdentity)
		if err != nil {
			return p.names.explain(err)
		}
		if len(stored) == 0 {
			return fmt.Errorf("enqueue: the message with the ID %q was published while this one was written, so the two could not be compared; try again", receipt.ID)
		}
		_, _, err = evtoutbox.Deduplicate(msgs, stored)
		return err
	})
	return receipt, nil
}
