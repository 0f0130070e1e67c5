package sqlstore

import (
	"context"
	"database/sql"
	"slices"

	"github.com/evtoutbox/outbox/storekit"
)

var _ storekit.CancellingDatabase[*sql.Tx] = database{}

// PostgreSQL keeps the lock on a row that a claim changed first, even if the condition then
// fails. So this statement deletes such a row too, and returns its count of attempts.
// DeleteScheduled then rolls back to a savepoint, which frees the lock, and tries again without
// that ID.
const deleteScheduledSQL = "DELETE FROM {table} WHERE id = ANY ($1) AND deliver_after > statement_timestamp() RETURNING id, started"

func (d database) DeleteScheduled(ctx context.Context, tx *sql.Tx, ids []string) (deleted []string, _ error) {
	if _, err := d.exec(ctx, tx, "SAVEPOINT outbox_cancel"); err != nil {
		return nil, err
	}
	tried := map[string]bool{}
	for retry := true; retry; {
		deleted, retry = nil, false
		err := d.query(ctx, tx, func(rows *sql.Rows) error {
			var id string
			var started int
			err := rows.Scan(&id, &started)
			deleted, tried[id], retry = append(deleted, id), started > 0, retry || started > 0
			return err
		}, deleteScheduledSQL, storable(ids))
		if err == nil && retry {
			ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return tried[id] })
			_, err = d.exec(ctx, tx, "ROLLBACK TO outbox_cancel")
		}
		if err != nil {
			return nil, err
		}
	}
	_, err := d.exec(ctx, tx, "RELEASE outbox_cancel")
	return deleted, err
}

func (d database) TryLockRow(ctx context.Context, tx *sql.Tx, seq int64) (bool, error) {
	locked, err := d.exec(ctx, tx, "SELECT FROM {table} WHERE seq = $1 FOR UPDATE SKIP LOCKED", seq)
	return locked > 0, err
}
