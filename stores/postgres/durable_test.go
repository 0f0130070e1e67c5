//go:build unix

package postgres_test

import (
	"context"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func withSetting(name, value string) func(*pgxpool.Config) {
	return func(cfg *pgxpool.Config) { cfg.ConnConfig.RuntimeParams[name] = value }
}

// Each first copy is on the primary alone, as after a commit that timed out.
func TestDurableNothingIsConfirmedThatAFailoverWouldUndo(t *testing.T) {
	t.Parallel()
	cluster := pgtest.WithStandby(t)
	pool := connect(t, cluster.URL(), func(cfg *pgxpool.Config) { cfg.MaxConns = 16 })
	hasty := connect(t, cluster.URL(), withSetting("synchronous_commit", "off"))
	outbox, inbox := migrated(t, pool, postgres.Config{}), migratedInbox(t, pool, postgres.InboxConfig{})
	hastyOutbox, hastyInbox := migrated(t, hasty, postgres.Config{}), migratedInbox(t, hasty, postgres.InboxConfig{})
	cluster.CutReplication()
	defer cluster.Kill()
	for _, table := range []string{"outbox", "inbox"} {
		exec(t, hasty, "INSERT INTO "+table+" (id, topic, payload) VALUES ('first', 't', '')")
	}
	first := message{ID: "first", Topic: "t"}
	inTransaction := func(work func(context.Context, pgx.Tx) error) func(context.Context) error {
		return func(ctx context.Context) error {
			return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return work(ctx, tx) })
		}
	}
	statement := func(sql string) func(context.Context) error {
		return func(ctx context.Context) error { return errorOf(pool.Exec(ctx, sql)) }
	}

	for _, operation := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"receive a copy", func(ctx context.Context) error { return errorOf(inbox.Receive(ctx, first)) }},
		{"receive with synchronous_commit off", func(ctx context.Context) error {
			return errorOf(hastyInbox.Receive(ctx, message{ID: "second", Topic: "t"}))
		}},
		{"mark a copy as seen", inTransaction(func(ctx context.Context, tx pgx.Tx) error { return errorOf(inbox.MarkSeen(ctx, tx, first.ID)) })},
		{"mark a copy as seen by a plain insert", statement(`INSERT INTO inbox (id, topic, payload, state, published_at, expires_at)
			VALUES ('first', 'seen', '', 'published', now(), now() + interval '7 days') ON CONFLICT (id) DO NOTHING`)},
		{"enqueue a duplicate", inTransaction(func(ctx context.Context, tx pgx.Tx) error { return errorOf(outbox.Enqueue(ctx, tx, first)) })},
		{"enqueue a duplicate by the function", statement("SELECT outbox_enqueue('t', 'text', id => 'first')")},
		{"claim with synchronous_commit off", func(ctx context.Context) error {
			return errorOf(hastyOutbox.Claim(ctx, evtoutbox.ClaimRequest{Limit: 1}))
		}},
	} {
		t.Run(operation.name, func(t *testing.T) {
			waiting := func() int { return count(t, hasty, "pg_stat_activity WHERE wait_event = 'SyncRep'") }
			before := waiting()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			result := make(chan error, 1)
			go func() { result <- operation.run(ctx) }()
			await(t, func() bool { return len(result) > 0 || waiting() > before })
			require.Empty(t, result, "it did not wait for the standby")
			cancel()
			require.Error(t, <-result)
			exec(t, hasty, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
			await(t, func() bool { return waiting() == 0 })
		})
	}
}

func TestAtomicWhenTheServerCrashesJustAfterADelivery(t *testing.T) {
	t.Parallel()
	server := pgtest.Alone(t)
	pool := connect(t, server.URL(), withSetting("synchronous_commit", "off"))
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, "CREATE TABLE orders (item text)")
	exec(t, pool, "ALTER SYSTEM SET wal_writer_delay = '10s'")
	exec(t, pool, "SELECT pg_reload_conf()")
	exec(t, pool, "CHECKPOINT")
	// Killing a process loses only what the WAL writer has yet to write, so it is held back.
	var walWriter int
	await(t, func() bool {
		return pool.QueryRow(t.Context(), "SELECT pid FROM pg_stat_activity WHERE wait_event = 'WalWriterMain'").Scan(&walWriter) == nil
	})
	require.NoError(t, syscall.Kill(walWriter, syscall.SIGSTOP))

	exec(t, pool, "INSERT INTO orders VALUES ('tea'); INSERT INTO outbox (topic, payload) VALUES ('ordered', 'tea')")
	require.Len(t, drain(t, store), 1)
	require.NoError(t, syscall.Kill(walWriter, syscall.SIGKILL))
	server.Kill()
	require.NoError(t, server.Restart())
	assert.Equal(t, 1, count(t, connect(t, server.URL()), "orders"), "a message was sent for an order that does not exist")
}

func TestResilientToAFailoverOnAPlainPool(t *testing.T) {
	t.Parallel()
	cluster := pgtest.WithStandby(t)
	pool := connect(t, cluster.URL())
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, "INSERT INTO outbox (topic, payload) VALUES ('t', '')")
	require.NoError(t, cluster.FailOver())
	pool.Reset()

	require.Equal(t, 1, count(t, pool, "pg_is_in_recovery() AS standby WHERE standby"), "pgx takes the first host")
	assert.Len(t, drain(t, store), 1)
}
