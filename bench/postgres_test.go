package bench

import (
	"context"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/stores/postgres"
)

type postgresDatabase struct {
	pool *pgxpool.Pool
	url  string
}

func openPostgres(b *testing.B) database {
	b.Helper()
	url := testkit.Postgres(b)
	cfg, err := pgxpool.ParseConfig(url)
	require.NoError(b, err)
	cfg.MaxConns = handlers + 2
	pool, err := pgxpool.NewWithConfig(context.Background(), cfg)
	require.NoError(b, err)
	b.Cleanup(pool.Close)
	return postgresDatabase{pool, url}
}

func (db postgresDatabase) flags() []string { return []string{"--store", db.url, "--schema", "bench"} }

func (db postgresDatabase) exec(b *testing.B, sql string, args ...any) {
	b.Helper()
	_, err := db.pool.Exec(b.Context(), sql, args...)
	require.NoError(b, err)
}

// clear also keeps autovacuum from tidying one contender's table during the other's turn.
func (db postgresDatabase) clear(b *testing.B) {
	b.Helper()
	db.exec(b, "DROP SCHEMA IF EXISTS bench CASCADE; CREATE SCHEMA bench")
}

func (db postgresDatabase) fillOutbox(b *testing.B, size backlog) evtoutbox.Store {
	b.Helper()
	db.clear(b)
	store, err := postgres.New(db.pool, postgres.Config{Schema: "bench"})
	require.NoError(b, err)
	require.NoError(b, store.Migrate(b.Context()))
	db.exec(b, `INSERT INTO bench.outbox (topic, ordering_key, payload)
		SELECT $1, 'order-' || n % $2::integer, $3 FROM generate_series(1, $4::integer) AS n`, topic, size.keys, payload(size.payloadBytes), size.messages)
	db.exec(b, "ANALYZE bench.outbox")
	return store
}

func (db postgresDatabase) fillTextbook(b *testing.B) func(context.Context, publishBatch) (int, error) {
	b.Helper()
	db.clear(b)
	db.exec(b, "CREATE TABLE bench.textbook (id bigserial PRIMARY KEY, topic text NOT NULL, payload bytea NOT NULL)")
	db.exec(b, "INSERT INTO bench.textbook (topic, payload) SELECT $1, $2 FROM generate_series(1, $3::integer)", topic, payload(payloadBytes), drainSize)
	db.exec(b, "ANALYZE bench.textbook")

	return func(ctx context.Context, publish publishBatch) (int, error) {
		var ids []int64
		err := pgx.BeginFunc(ctx, db.pool, func(tx pgx.Tx) error {
			rows, _ := tx.Query(ctx, "SELECT id, topic, payload FROM bench.textbook ORDER BY id LIMIT $1 FOR UPDATE SKIP LOCKED", textbookBatch)
			msgs, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (msg textbookMessage, err error) {
				var id int64
				err = row.Scan(&id, &msg.topic, &msg.payload)
				ids, msg.id = append(ids, id), strconv.FormatInt(id, 10)
				return msg, err
			})
			if err != nil {
				return err
			}
			if err := publish(ctx, msgs); err != nil {
				return err
			}
			_, err = tx.Exec(ctx, "DELETE FROM bench.textbook WHERE id = ANY ($1)", ids)
			return err
		})
		return len(ids), err
	}
}

func (db postgresDatabase) newConsumer(b *testing.B) consumer {
	b.Helper()
	db.clear(b)
	db.exec(b, "CREATE TABLE bench.accounts (id text PRIMARY KEY, balance bigint); CREATE TABLE bench.entries (id text PRIMARY KEY, body bytea)")
	inbox, err := postgres.NewInbox(db.pool, postgres.InboxConfig{Schema: "bench", MaxHandlers: handlers})
	require.NoError(b, err)
	require.NoError(b, inbox.Migrate(b.Context()))
	handle := func(ctx context.Context, tx pgx.Tx, msg evtoutbox.ClaimedMessage) error {
		if _, err := tx.Exec(ctx, "INSERT INTO bench.entries VALUES ($1, $2)", msg.ID, msg.Payload); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, "INSERT INTO bench.accounts VALUES ($1, 1) ON CONFLICT (id) DO UPDATE SET balance = accounts.balance + 1", msg.Key)
		return err
	}
	return consumer{inbox: inbox, handler: inbox.Handler(handle), bare: func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		return pgx.BeginFunc(ctx, db.pool, func(tx pgx.Tx) error { return handle(ctx, tx, msg) })
	}}
}
