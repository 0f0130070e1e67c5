package sqlite

import (
	"context"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

const (
	findIDsSQL = "SELECT id FROM " + byIDsSQL

	cancelSQL = `
DELETE FROM {outbox} INDEXED BY {id index}
WHERE id IN (SELECT value FROM json_each(?1)) AND state IN ('new', 'waiting') AND started = 0 AND deliver_after > {now}
RETURNING id`
)

// Cancel takes scheduled messages back in a transaction, as [evtoutbox.Canceller] describes.
// Like any write, it holds the file's one write lock until the transaction ends, so every
// relay and producer waits until then.
//
// A deferred transaction that has read gets "database is locked" if another has written
// since, or is writing. Retry the transaction then.
func (p *Producer) Cancel(ctx context.Context, tx SQLTx, ids ...string) ([]evtoutbox.Cancellation, error) {
	if isNil(tx) {
		return nil, errNoTransaction
	}
	if len(ids) == 0 {
		return nil, nil
	}
	db, list := p.lock(ctx, tx), jsonList(ids)
	deleted := values[string](db, cancelSQL, list)
	stored := values[string](db, findIDsSQL, list)
	if db.err != nil {
		return nil, during("cancel", p.names.explain(db.err))
	}
	return storekit.Cancellations(ids, deleted, stored), nil
}
