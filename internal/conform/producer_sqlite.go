package conform

import (
	"context"
	"database/sql"
	"time"
)

type sqliteDatabase struct {
	db   *sql.DB
	name string
}

// now is this machine's time, which is also SQLite's.
func (sqliteDatabase) now(context.Context) (time.Time, error) { return time.Now(), nil }

func (s sqliteDatabase) pulse(ctx context.Context, _ string) error { return s.db.PingContext(ctx) }

func (s sqliteDatabase) begin(ctx context.Context) (transaction, error) {
	tx, err := s.db.BeginTx(context.WithoutCancel(ctx), nil) // It would end with its context.
	return sqliteTransaction{tx: tx, table: s.name}, err
}

func (s sqliteDatabase) spoil(ctx context.Context, id string) error {
	_, err := s.db.ExecContext(ctx, "UPDATE "+s.name+" SET headers = ? WHERE id = ?", headersJSON(map[string]string{reservedHeader: "x"}), id)
	return err
}

// dropAll has nothing to do, as the files are removed whole.
func (sqliteDatabase) dropAll(context.Context) error { return nil }

type sqliteTransaction struct {
	tx    *sql.Tx
	table string
}

func (s sqliteTransaction) insert(ctx context.Context, msgs []message) ([]string, error) {
	// SQLite takes longer to compile an insert, with the table's checks, than to run it.
	full, err := s.tx.PrepareContext(ctx, "INSERT INTO "+s.table+
		" (topic, payload, id, ordering_key, headers, priority, deliver_after) VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING id")
	if err != nil {
		return nil, err
	}
	defer full.Close()
	ids := make([]string, len(msgs))
	for i, m := range msgs {
		var row *sql.Row
		if m.plain {
			row = s.tx.QueryRowContext(ctx, "INSERT INTO "+s.table+" (topic, payload) VALUES (?, ?) RETURNING id", m.topic, string(m.payload))
		} else {
			var deliverAfter any
			if !m.deliverAfter.IsZero() {
				deliverAfter = m.deliverAfter.UnixMilli()
			}
			row = full.QueryRowContext(ctx, m.topic, m.payload, m.id, orNull(m.key), headersJSON(m.headers), m.priority, deliverAfter)
		}
		if err := row.Scan(&ids[i]); err != nil {
			return nil, err
		}
	}
	return ids, nil
}

func (s sqliteTransaction) Commit(context.Context) error   { return s.tx.Commit() }
func (s sqliteTransaction) Rollback(context.Context) error { return s.tx.Rollback() }
