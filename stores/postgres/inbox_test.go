package postgres_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func migratedInbox(tb testing.TB, pool *pgxpool.Pool, cfg postgres.InboxConfig) *postgres.Inbox {
	tb.Helper()
	inbox, err := postgres.NewInbox(pool, cfg)
	require.NoError(tb, err)
	require.NoError(tb, inbox.Migrate(tb.Context()))
	return inbox
}

func TestInboxConformance(t *testing.T) {
	t.Parallel()
	url := pgtest.Database(t)
	var schemas atomic.Int64
	conformance.RunInboxConformance(t, conformance.InboxHarness[pgx.Tx]{
		RequireHints: true,
		Retryable:    isDeadlock,
		New: func(tb testing.TB, opts conformance.InboxOptions) conformance.InboxFixture[pgx.Tx] {
			pool, schema := connect(tb, url), fmt.Sprint("case", schemas.Add(1))
			return conformance.InboxFixture[pgx.Tx]{
				Outbox: migrated(tb, pool, postgres.Config{Schema: schema}),
				NewInbox: func(name string) conformance.InboxStore[pgx.Tx] {
					return migratedInbox(tb, pool, postgres.InboxConfig{Schema: schema, Table: name, Retention: opts.Retention})
				},
				Transact: func(ctx context.Context, work func(context.Context, pgx.Tx) error) error {
					return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return work(ctx, tx) })
				},
			}
		},
	})
}

// sqlInbox and sqlOutbox put the database/sql methods where the kit looks.
type sqlInbox struct {
	*postgres.Inbox

	db *sql.DB
}

func (in sqlInbox) Handler(h evtoutbox.Handler[*sql.Tx]) evtoutbox.Transport {
	return in.HandlerSQL(in.db, h)
}

func (in sqlInbox) MarkSeen(ctx context.Context, tx *sql.Tx, id string) (bool, error) {
	return in.MarkSeenSQL(ctx, tx, id)
}

type sqlOutbox struct{ *postgres.Store }

func (out sqlOutbox) Enqueue(ctx context.Context, tx *sql.Tx, msgs ...message) ([]evtoutbox.Receipt, error) {
	return out.EnqueueSQL(ctx, tx, msgs...)
}

func TestInboxConformanceWithDatabaseSQLThroughPgBouncerWithEveryDefaultWrong(t *testing.T) {
	t.Parallel()
	direct := wrongDefaults(t)
	url := pgtest.PgBouncer(t, direct)
	var schemas atomic.Int64
	conformance.RunInboxConformance(t, conformance.InboxHarness[*sql.Tx]{
		RequireHints: true,
		Retryable:    isDeadlock,
		New: func(tb testing.TB, opts conformance.InboxOptions) conformance.InboxFixture[*sql.Tx] {
			pool, schema := connect(tb, url, inMode(pgx.QueryExecModeExec)), fmt.Sprint("case", schemas.Add(1))
			db := stdlib.OpenDB(*pool.Config().ConnConfig)
			db.SetMaxOpenConns(8)
			tb.Cleanup(func() { _ = db.Close() })
			return conformance.InboxFixture[*sql.Tx]{
				Outbox: sqlOutbox{migrated(tb, pool, postgres.Config{Schema: schema})},
				NewInbox: func(name string) conformance.InboxStore[*sql.Tx] {
					cfg := postgres.InboxConfig{Schema: schema, Table: name, Retention: opts.Retention, ListenPool: connect(tb, direct)}
					return sqlInbox{migratedInbox(tb, pool, cfg), db}
				},
				Transact: func(ctx context.Context, work func(context.Context, *sql.Tx) error) error {
					tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
					if err != nil {
						return err
					}
					defer tx.Rollback()
					if err := work(ctx, tx); err != nil {
						return err
					}
					return tx.Commit()
				},
			}
		},
	})
}

// frozenContext has a deadline that its process never notices.
type frozenContext struct {
	context.Context //nolint:containedctx // It is one.

	deadline time.Time
}

func (c frozenContext) Deadline() (time.Time, bool) { return c.deadline, true }

func TestIndependentOfHandlersThatNeverReturn(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t), func(cfg *pgxpool.Config) { cfg.MaxConns = 2 })
	inbox := migratedInbox(t, pool, postgres.InboxConfig{})
	_, err := inbox.Receive(t.Context(), message{ID: "hangs", Topic: "t"})
	require.NoError(t, err)
	relay, err := evtoutbox.NewRelay(inbox, inbox.Handler(func(_ context.Context, _ pgx.Tx, msg evtoutbox.ClaimedMessage) error {
		if msg.ID == "hangs" {
			<-t.Context().Done()
		}
		return nil
	}), evtoutbox.Config{
		PublishTimeout: 3 * time.Second, Backoff: evtoutbox.Exponential(time.Second, time.Second, 1), Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	sum, err := relay.PublishOnce(t.Context())
	require.NoError(t, err)
	assert.Equal(t, evtoutbox.Outcomes{Abandoned: 1}, sum, "a handler that hangs uses up its message's budget")

	_, err = inbox.Receive(t.Context(), message{ID: "fine", Topic: "t"})
	require.NoError(t, err)
	sum, err = relay.PublishOnce(t.Context())
	require.NoError(t, err)
	assert.Equal(t, evtoutbox.Outcomes{Published: 1}, sum)
}

func TestLeasedFrozenHandlerLosesItsLocks(t *testing.T) {
	pool := connect(t, pgtest.Database(t))
	inbox := migratedInbox(t, pool, postgres.InboxConfig{})
	exec(t, pool, "CREATE TABLE account AS SELECT 0 AS balance")
	_, err := inbox.Receive(t.Context(), message{ID: "1", Topic: "t"})
	require.NoError(t, err)
	batch, _ := claim(t, inbox, evtoutbox.ClaimRequest{Limit: 1})

	ctx := frozenContext{t.Context(), time.Now().Add(2 * time.Second)}
	err = inbox.Handler(func(_ context.Context, tx pgx.Tx, _ evtoutbox.ClaimedMessage) error {
		_, err := tx.Exec(t.Context(), "UPDATE account SET balance = balance + 1")
		require.NoError(t, err)
		// The handler now does nothing, and this gets through only when the server ends it.
		exec(t, pool, "SET lock_timeout = '1min'; UPDATE account SET balance = balance + 10")
		return nil
	}).Publish(ctx, batch.Messages()[0])
	require.Error(t, err)

	var balance int
	require.NoError(t, pool.QueryRow(t.Context(), "SELECT balance FROM account").Scan(&balance))
	assert.Equal(t, 10, balance)
}

func TestAbandonedWhenAHandlerEndsItsOwnTransaction(t *testing.T) {
	pool := connect(t, pgtest.Database(t))
	inbox := migratedInbox(t, pool, postgres.InboxConfig{})
	db := stdlib.OpenDB(*pool.Config().ConnConfig)
	defer db.Close()
	_, err := inbox.Receive(t.Context(), message{ID: "pgx", Topic: "pgx"}, message{ID: "sql", Topic: "sql"}, message{ID: "fails", Topic: "fails"})
	require.NoError(t, err)
	relay, err := evtoutbox.NewRelay(inbox, nil, evtoutbox.Config{Logger: slog.New(slog.DiscardHandler), Routes: []evtoutbox.Route{
		{Topic: "pgx", Transport: inbox.Handler(func(ctx context.Context, tx pgx.Tx, _ evtoutbox.ClaimedMessage) error { return tx.Commit(ctx) })},
		{Topic: "fails", Transport: inbox.Handler(func(ctx context.Context, tx pgx.Tx, _ evtoutbox.ClaimedMessage) error {
			return errors.Join(tx.Commit(ctx), errors.New("a later step failed"))
		})},
		{Topic: "sql", Transport: inbox.HandlerSQL(db, func(_ context.Context, tx *sql.Tx, _ evtoutbox.ClaimedMessage) error { return tx.Commit() })},
	}})
	require.NoError(t, err)
	sum, err := relay.PublishOnce(t.Context())
	require.NoError(t, err)
	assert.Equal(t, evtoutbox.Outcomes{Abandoned: 3}, sum, "running it again could repeat its writes")
}

func TestResilientRefusesTheWrongKind(t *testing.T) {
	pool := connect(t, pgtest.Database(t))
	scripts, err := postgres.InboxMigrations(postgres.InboxConfig{})
	require.NoError(t, err)
	exec(t, pool, scripts[0])
	migrated(t, pool, postgres.Config{})

	store, err := postgres.New(pool, postgres.Config{Table: "inbox"})
	require.NoError(t, err)
	require.ErrorContains(t, store.Check(t.Context()), `is of kind "inbox"`)
	inbox, err := postgres.NewInbox(pool, postgres.InboxConfig{Table: "outbox"})
	require.NoError(t, err)
	require.ErrorContains(t, inbox.Migrate(t.Context()), `is of kind "outbox"`)
}

func TestRememberedFromTheMarkAndNotFromTheStartOfItsTransaction(t *testing.T) {
	pool := connect(t, pgtest.Database(t))
	inbox, err := postgres.NewInbox(pool, postgres.InboxConfig{Retention: time.Hour})
	require.NoError(t, err)
	require.NoError(t, inbox.Migrate(t.Context()))
	tx := begin(t, pool)
	var before time.Time
	require.NoError(t, tx.QueryRow(t.Context(), "SELECT clock_timestamp()").Scan(&before))
	_, err = inbox.MarkSeen(t.Context(), tx, "a")
	require.NoError(t, err)
	require.NoError(t, tx.Commit(t.Context()))

	records, err := inbox.Lookup(t.Context(), "a")
	require.NoError(t, err)
	require.Len(t, records, 1)
	assert.False(t, records[0].ExpiresAt.Before(before.Add(time.Hour)))
}

func TestBoundedInboxThatOnlyMarksIDsPurgesItself(t *testing.T) {
	t.Parallel()
	for _, isolation := range []string{"read committed", "serializable"} {
		pool := connect(t, databaseWith(t, "", "default_transaction_isolation = '"+isolation+"'"))
		migratedInbox(t, pool, postgres.InboxConfig{})
		marked := 0
		mark := func(ids int) {
			exec(t, pool, `INSERT INTO inbox (id, topic, payload, state, published_at, expires_at)
				SELECT $1::int + n, 'outbox.seen', '', 'published', now(), now() + interval '1 hour' FROM generate_series(1, $2::int) AS n
				ON CONFLICT (id) DO NOTHING`, marked, ids)
			marked += ids
		}
		const expired = 200
		mark(expired)
		exec(t, pool, "UPDATE inbox SET expires_at = now() - interval '1 second'")
		for count(t, pool, "inbox WHERE expires_at < now()") > 0 {
			require.Less(t, marked, 10_000, "nothing purges under %s", isolation)
			mark(100)
		}
		assert.Equal(t, marked-expired, count(t, pool, "inbox"))
	}
}
