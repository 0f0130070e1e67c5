package demo

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/postgres"
)

type postgresShop struct {
	pool   *pgxpool.Pool
	outbox *postgres.Producer
	name   string
}

func newPostgresShop(pool *pgxpool.Pool, name string) (shop, error) {
	outbox, err := postgres.NewProducer(postgres.Config{Table: name})
	return postgresShop{pool: pool, outbox: outbox, name: name}, err
}

func (s postgresShop) place(ctx context.Context, o order, msg evtoutbox.Message) error {
	tx, err := s.pool.Begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	if _, err := tx.Exec(ctx, "INSERT INTO "+s.name+ordersSuffix+" VALUES ($1, $2)", o.id(), o.customer); err != nil {
		return err
	}
	if _, err := s.outbox.Enqueue(ctx, tx, msg); err != nil {
		return err
	}
	if o.fate == rolledBack {
		return tx.Rollback(ctx)
	}
	return tx.Commit(ctx)
}

func (s postgresShop) ping(ctx context.Context) error { return s.pool.Ping(ctx) }

func (s postgresShop) create(ctx context.Context) error {
	_, err := s.pool.Exec(ctx, "CREATE TABLE "+s.name+ordersSuffix+" (id text PRIMARY KEY, customer text)")
	return err
}

// The tables go first, and take their triggers with them.
const listDropsSQL = `
SELECT 'DROP TABLE ' || oid::regclass FROM pg_class WHERE relkind = 'r' AND starts_with(relname, $1::text)
UNION ALL
SELECT 'DROP FUNCTION ' || oid::regprocedure FROM pg_proc WHERE starts_with(proname, $1::text)
ORDER BY 1 DESC`

func (s postgresShop) drop(ctx context.Context) error {
	drops, err := s.texts(ctx, listDropsSQL, s.name)
	for i := 0; err == nil && i < len(drops); i++ {
		_, err = s.pool.Exec(ctx, drops[i])
	}
	return err
}

func (s postgresShop) orderIDs(ctx context.Context) ([]string, error) {
	return s.texts(ctx, "SELECT id FROM "+s.name+ordersSuffix)
}

func (s postgresShop) texts(ctx context.Context, query string, args ...any) ([]string, error) {
	rows, _ := s.pool.Query(ctx, query, args...)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
