package driver

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/postgres"
)

// This file is for demo and conform, which work in tables of their own.

func (db *database) quoted(suffix string) string {
	if db.schema == "" {
		return pgx.Identifier{db.table + suffix}.Sanitize()
	}
	return pgx.Identifier{db.schema, db.table + suffix}.Sanitize()
}

func (db *database) texts(ctx context.Context, query string, args ...any) ([]string, error) {
	rows, _ := db.pool.Query(ctx, query, args...)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

// The tables go first, and take their triggers with them.
const listDropsSQL = `
SELECT 'DROP TABLE ' || oid::regclass FROM pg_class WHERE relkind = 'r' AND starts_with(relname, $1::text)
UNION ALL
SELECT 'DROP FUNCTION ' || oid::regprocedure FROM pg_proc WHERE starts_with(proname, $1::text)
UNION ALL
SELECT 'DROP DOMAIN ' || oid::regtype FROM pg_type WHERE typtype = 'd' AND starts_with(typname, $1::text)
ORDER BY 1 DESC`

func (db *database) drop(ctx context.Context, prefix string) error {
	drops, err := db.texts(ctx, listDropsSQL, prefix)
	for i := 0; err == nil && i < len(drops); i++ {
		_, err = db.pool.Exec(ctx, drops[i])
	}
	if err != nil || db.schema == "" {
		return err
	}
	return db.dropNewSchema(ctx)
}

// dropNewSchema removes the schema if an earlier call found it missing, so that it was made for the scratch tables.
func (db *database) dropNewSchema(ctx context.Context) error {
	const dependentObjectsStillExist = "2BP01"
	if !db.lackedSchema {
		return db.pool.QueryRow(ctx, "SELECT NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)", db.schema).Scan(&db.lackedSchema)
	}
	_, err := db.pool.Exec(ctx, "DROP SCHEMA IF EXISTS "+pgx.Identifier{db.schema}.Sanitize())
	if classify(err).Code == dependentObjectsStillExist { // Someone else has come to use it.
		return nil
	}
	return err
}

type orders struct {
	*database

	outbox *postgres.Store
}

func (o orders) Create(ctx context.Context) error {
	_, err := o.pool.Exec(ctx, "CREATE TABLE "+o.quoted("_orders")+" (id text PRIMARY KEY, customer text)")
	return err
}

func (o orders) Place(ctx context.Context, id, customer string, work func(driverkit.Enqueue) error) error {
	return o.transact(ctx, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "INSERT INTO "+o.quoted("_orders")+" VALUES ($1, $2)", id, customer); err != nil {
			return err
		}
		return work(driverkit.Within(tx, o.outbox))
	})
}

func (o orders) IDs(ctx context.Context) ([]string, error) {
	return o.texts(ctx, "SELECT id FROM "+o.quoted("_orders"))
}

func (db *database) conform() driverkit.Conform {
	return driverkit.Conform{
		Insert: driverkit.Transactions(db.transact, evtoutbox.EnqueuerFunc[pgx.Tx](db.insert)),
		Now: func(ctx context.Context) (now time.Time, err error) {
			err = db.pool.QueryRow(ctx, "SELECT clock_timestamp()").Scan(&now)
			return now, err
		},
		Pulse: func(ctx context.Context, _ string) error { return db.pool.Ping(ctx) },
		SetHeaders: func(ctx context.Context, id string, headers map[string]string) error {
			_, err := db.pool.Exec(ctx, "UPDATE "+db.quoted("")+" SET headers = $1 WHERE id = $2", headersJSON(headers), id)
			return err
		},
	}
}

// insert writes by the producer contract, with nothing of the store.
func (db *database) insert(ctx context.Context, tx pgx.Tx, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
	var batch pgx.Batch
	receipts := make([]evtoutbox.Receipt, len(msgs))
	for i, m := range msgs {
		columns, args := "(topic, payload) VALUES ($1, $2)", []any{m.Topic, m.Payload}
		if m.ID != "" {
			var deliverAfter *time.Time
			if !m.DeliverAfter.IsZero() {
				deliverAfter = &m.DeliverAfter
			}
			columns = "(topic, payload, id, ordering_key, headers, priority, deliver_after) VALUES ($1, $2, $3, NULLIF($4, ''), $5, $6, $7)"
			args = append(args, m.ID, m.Key, headersJSON(m.Headers), m.Priority, deliverAfter)
		}
		batch.Queue("INSERT INTO "+db.quoted("")+columns+" RETURNING id", args...).QueryRow(func(row pgx.Row) error { return row.Scan(&receipts[i].ID) })
	}
	return receipts, tx.SendBatch(ctx, &batch).Close()
}

func headersJSON(headers map[string]string) any {
	if headers == nil {
		return nil
	}
	text, _ := json.Marshal(headers) // A map of strings always encodes.
	return string(text)
}
