package postgres_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func TestConnectTakesAPoolersURLAsPrismaWritesIt(t *testing.T) {
	t.Parallel()
	direct := pgtest.Database(t)
	pooled := pgtest.PgBouncer(t, direct) + "&pgbouncer=true&connection_limit=1"
	for address, mode := range map[string]pgx.QueryExecMode{direct: pgx.QueryExecModeCacheStatement, pooled: pgx.QueryExecModeExec} {
		pool, err := postgres.Connect(address)
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		store := migrated(t, pool, postgres.Config{})
		exec(t, pool, "INSERT INTO outbox (topic, payload) VALUES ($1, '')", "t")
		assert.Len(t, drain(t, store), 1)
		conn, err := pool.Acquire(t.Context())
		require.NoError(t, err)
		assert.Equal(t, mode, conn.Conn().Config().DefaultQueryExecMode)
		conn.Release()
	}
}

func TestConnectQuotesNoSecret(t *testing.T) {
	t.Parallel()
	for _, address := range []string{
		"postgres://me:hunter2@localhost/db?sslmode=never", "postgres://me@localhost:port/db?sslpassword=hunter2",
		"postgres://me:hunter2%zz@localhost/db", "host=localhost password='hunter2",
	} {
		_, err := postgres.Connect(address)
		require.ErrorIs(t, err, evtoutbox.ErrSetup, address)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestResilientRunEndsWhenThePoolIsClosed(t *testing.T) {
	t.Parallel()
	address := pgtest.Database(t)
	pool, other := connect(t, address), connect(t, address)
	relay, err := evtoutbox.NewRelay(migrated(t, pool, postgres.Config{}), new(outboxtest.Transport), evtoutbox.Config{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- relay.Run(ctx) }()
	exec(t, other, "INSERT INTO outbox (topic, payload) VALUES ('t', '')")
	await(t, func() bool { return count(t, other, "outbox") == 0 })

	pool.Close()
	require.ErrorIs(t, <-ended, evtoutbox.ErrClientUnusable)
}

func TestWarningsNameWhatTheOwnerHasWeakened(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{Schema: "shop"})
	// The test's server runs without fsync.
	require.Len(t, store.Warnings(t.Context()), count(t, pool, "pg_settings WHERE name = 'fsync' AND setting = 'off'"))

	exec(t, pool, "ALTER TABLE shop.outbox SET UNLOGGED, DISABLE TRIGGER evtoutbox_admit; ALTER SCHEMA shop RENAME TO store")
	store, err := postgres.New(pool, postgres.Config{Schema: "store"})
	require.NoError(t, err)
	warnings := strings.Join(store.Warnings(t.Context()), "\n")
	for _, want := range []string{"is unlogged", "disabled trigger", "was renamed"} {
		assert.Contains(t, warnings, want)
	}
	require.NoError(t, store.Migrate(t.Context()))
	assert.NotContains(t, strings.Join(store.Warnings(t.Context()), "\n"), "was renamed")
}
