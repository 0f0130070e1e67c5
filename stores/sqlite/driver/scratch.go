package driver

import (
	"context"
	"database/sql"
	"encoding/json"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
)

// This file is for demo and conform, which work in tables of their own. The names of
// those need no quotes.

func (db database) texts(ctx context.Context, query string, args ...any) (texts []string, err error) {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var text string
		if err := rows.Scan(&text); err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return texts, rows.Err()
}

func (db database) drop(ctx context.Context, prefix string) error {
	tables, err := db.texts(ctx, `SELECT printf('"%w"', name) FROM sqlite_master WHERE type = 'table' AND instr(name, ?) = 1`, prefix)
	for i := 0; err == nil && i < len(tables); i++ {
		_, err = db.ExecContext(ctx, "DROP TABLE "+tables[i])
	}
	return err
}

type orders struct {
	database

	outbox evtoutbox.Enqueuer[*sql.Tx]
}

func (o orders) Create(ctx context.Context) error {
	_, err := o.ExecContext(ctx, "CREATE TABLE "+o.table+"_orders (id TEXT PRIMARY KEY, customer TEXT)")
	return err
}

func (o orders) Place(ctx context.Context, id, customer string, work func(driverkit.Enqueue) error) error {
	return o.transact(ctx, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, "INSERT INTO "+o.table+"_orders VALUES (?, ?)", id, customer); err != nil {
			return err
		}
		return work(driverkit.Within(tx, o.outbox))
	})
}

func (o orders) IDs(ctx context.Context) ([]string, error) {
	return o.texts(ctx, "SELECT id FROM "+o.table+"_orders")
}

// conform has no Now, since SQLite's clock is this machine's.
func (db database) conform() driverkit.Conform {
	return driverkit.Conform{
		Insert: driverkit.Transactions(db.transact, evtoutbox.EnqueuerFunc[*sql.Tx](db.insert)),
		Pulse:  func(ctx context.Context, _ string) error { return db.PingContext(ctx) },
		SetHeaders: func(ctx context.Context, id string, headers map[string]string) error {
			_, err := db.ExecContext(ctx, "UPDATE "+db.table+" SET headers = ? WHERE id = ?", headersJSON(headers), id)
			return err
		},
	}
}

// insert writes by the producer contract, with nothing of the store.
func (db database) insert(ctx context.Context, tx *sql.Tx, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
	// SQLite takes longer to compile an insert, with the table's checks, than to run it.
	full, err := tx.PrepareContext(ctx, "INSERT INTO "+db.table+
		" (topic, payload, id, ordering_key, headers, priority, deliver_after) VALUES (?, ?, ?, NULLIF(?, ''), ?, ?, ?) RETURNING id")
	if err != nil {
		return nil, err
	}
	defer full.Close()
	receipts := make([]evtoutbox.Receipt, len(msgs))
	for i, m := range msgs {
		var row *sql.Row
		if m.ID == "" {
			row = tx.QueryRowContext(ctx, "INSERT INTO "+db.table+" (topic, payload) VALUES (?, ?) RETURNING id", m.Topic, string(m.Payload))
		} else {
			deliverAfter := sql.NullInt64{Int64: m.DeliverAfter.UnixMilli(), Valid: !m.DeliverAfter.IsZero()}
			row = full.QueryRowContext(ctx, m.Topic, m.Payload, m.ID, m.Key, headersJSON(m.Headers), m.Priority, deliverAfter)
		}
		if err := row.Scan(&receipts[i].ID); err != nil {
			return nil, err
		}
	}
	return receipts, nil
}

func headersJSON(headers map[string]string) sql.NullString {
	text, _ := json.Marshal(headers) // A map of strings always encodes.
	return sql.NullString{String: string(text), Valid: headers != nil}
}
