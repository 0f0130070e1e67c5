package conform

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

type postgresDatabase struct {
	pool         *pgxpool.Pool
	schema, name string
}

func (p postgresDatabase) table() string {
	if p.schema == "" {
		return pgx.Identifier{p.name}.Sanitize()
	}
	return pgx.Identifier{p.schema, p.name}.Sanitize()
}

func (p postgresDatabase) now(ctx context.Context) (now time.Time, err error) {
	err = p.pool.QueryRow(ctx, "SELECT clock_timestamp()").Scan(&now)
	return now, err
}

func (p postgresDatabase) pulse(ctx context.Context, _ string) error { return p.pool.Ping(ctx) }

func (p postgresDatabase) begin(ctx context.Context) (transaction, error) {
	tx, err := p.pool.Begin(ctx)
	return postgresTransaction{Tx: tx, table: p.table()}, err
}

func (p postgresDatabase) spoil(ctx context.Context, id string) error {
	_, err := p.pool.Exec(ctx, "UPDATE "+p.table()+" SET headers = $1 WHERE id = $2", headersJSON(map[string]string{reservedHeader: "x"}), id)
	return err
}

func (p postgresDatabase) dropAll(ctx context.Context) error {
	// The tables go first, and take their triggers with them.
	rows, _ := p.pool.Query(ctx, `
		SELECT 'DROP TABLE ' || oid::regclass FROM pg_class WHERE relkind = 'r' AND starts_with(relname, $1::text)
		UNION ALL
		SELECT 'DROP FUNCTION ' || oid::regprocedure FROM pg_proc WHERE starts_with(proname, $1::text)
		ORDER BY 1 DESC`, p.name)
	drops, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for i := 0; err == nil && i < len(drops); i++ {
		_, err = p.pool.Exec(ctx, drops[i])
	}
	return err
}

type postgresTransaction struct {
	pgx.Tx

	table string
}

func (tx postgresTransaction) insert(ctx context.Context, msgs []message) ([]string, error) {
	var batch pgx.Batch
	ids := make([]string, len(msgs))
	for i, m := range msgs {
		columns, args := "(topic, payload) VALUES ($1, $2)", []any{m.topic, m.payload}
		if !m.plain {
			columns = "(topic, payload, id, ordering_key, headers, priority, deliver_after) VALUES ($1, $2, $3, $4, $5, $6, $7)"
			args = append(args, m.id, orNull(m.key), headersJSON(m.headers), m.priority, orNull(m.deliverAfter))
		}
		batch.Queue("INSERT INTO "+tx.table+columns+" RETURNING id", args...).QueryRow(func(row pgx.Row) error { return row.Scan(&ids[i]) })
	}
	return ids, tx.SendBatch(ctx, &batch).Close()
}

func headersJSON(headers map[string]string) any {
	if headers == nil {
		return nil
	}
	text, _ := json.Marshal(headers) // A map of strings always encodes.
	return string(text)
}
