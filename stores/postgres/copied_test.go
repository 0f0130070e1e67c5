//go:build unix

package postgres_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func insertOnKey(t *testing.T, pool *pgxpool.Pool, id string) {
	t.Helper()
	exec(t, pool, "INSERT INTO outbox (id, topic, ordering_key, payload) VALUES ($1, 't', 'k', '')", id)
}

// useNumbers moves the sequence on, as messages that came and went would.
func useNumbers(t *testing.T, pool *pgxpool.Pool, numbers int) {
	t.Helper()
	exec(t, pool, "INSERT INTO outbox (topic, payload) SELECT 'gone', '' FROM generate_series(1, $1::int)", numbers)
	exec(t, pool, "DELETE FROM outbox WHERE topic = 'gone'")
}

func copyOutbox(t *testing.T, from, to *pgxpool.Pool) {
	t.Helper()
	var rows bytes.Buffer
	require.NoError(t, from.AcquireFunc(t.Context(), func(conn *pgxpool.Conn) error {
		return errorOf(conn.Conn().PgConn().CopyTo(t.Context(), &rows, "COPY outbox TO STDOUT"))
	}))
	require.NoError(t, to.AcquireFunc(t.Context(), func(conn *pgxpool.Conn) error {
		return errorOf(conn.Conn().PgConn().CopyFrom(t.Context(), &rows, "COPY outbox FROM STDIN"))
	}))
}

func requireStoppedUntilMigrated(t *testing.T, store *postgres.Store) {
	t.Helper()
	for _, err := range []error{errorOf(store.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 10})), store.Check(t.Context())} {
		require.ErrorIs(t, err, evtoutbox.ErrSetup)
		require.ErrorContains(t, err, "evtoutbox migrate")
	}
	require.NoError(t, store.Migrate(t.Context()))
	require.NoError(t, store.Check(t.Context()))
}

func TestOrderedAfterTheOutboxIsMovedByCopy(t *testing.T) {
	t.Parallel()
	for name, numbersUsed := range map[string]int{"with the sequence behind": 0, "once the sequence has caught up": 100} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old, pool := connect(t, pgtest.Database(t)), connect(t, pgtest.Database(t))
			oldStore, store := migrated(t, old, postgres.Config{}), migrated(t, pool, postgres.Config{})
			useNumbers(t, old, 50)
			insertOnKey(t, old, "in flight")
			claim(t, oldStore, evtoutbox.ClaimRequest{Limit: 1})
			insertOnKey(t, old, "first")

			copyOutbox(t, old, pool)
			insertOnKey(t, pool, "second")
			useNumbers(t, pool, numbersUsed)
			requireStoppedUntilMigrated(t, store)
			insertOnKey(t, pool, "third")
			assert.Equal(t, []string{"in flight", "first", "second", "third"}, drainedIDs(t, store))
		})
	}
}

func TestOrderedAfterTheOutboxIsMovedByLogicalReplication(t *testing.T) {
	t.Parallel()
	server := pgtest.Alone(t)
	exec(t, connect(t, server.URL()), "ALTER SYSTEM SET wal_level = logical")
	server.Kill()
	require.NoError(t, server.Restart())
	old := connect(t, server.URL())
	exec(t, old, "CREATE DATABASE moved")
	pool := connect(t, strings.Replace(server.URL(), "/postgres?", "/moved?", 1))
	migrated(t, old, postgres.Config{})
	store := migrated(t, pool, postgres.Config{})
	useNumbers(t, old, 50)
	insertOnKey(t, old, "copied")

	exec(t, old, "CREATE PUBLICATION everything FOR TABLE outbox")
	exec(t, old, "SELECT pg_create_logical_replication_slot('move', 'pgoutput')")
	exec(t, pool, fmt.Sprintf("CREATE SUBSCRIPTION move CONNECTION '%s' PUBLICATION everything WITH (create_slot = false)", server.URL()))
	await(t, func() bool { return count(t, pool, "pg_subscription_rel WHERE srsubstate IN ('s', 'r')") == 1 })
	insertOnKey(t, old, "streamed")
	await(t, func() bool { return count(t, pool, "outbox") == 2 })
	exec(t, pool, "ALTER SUBSCRIPTION move DISABLE") // Within one server, a drop can wait on itself.

	insertOnKey(t, pool, "new")
	requireStoppedUntilMigrated(t, store)
	assert.Equal(t, []string{"copied", "streamed", "new"}, drainedIDs(t, store))
}

func TestOrderedWhenTheCopyWasMadeBeforeTheUpgrade(t *testing.T) {
	t.Parallel()
	old, pool := connect(t, pgtest.Database(t)), connect(t, pgtest.Database(t))
	scripts, err := postgres.Migrations(postgres.Config{})
	require.NoError(t, err)
	exec(t, old, scripts[0])
	exec(t, pool, scripts[0])
	useNumbers(t, old, 50)
	insertOnKey(t, old, "first")
	copyOutbox(t, old, pool)
	insertOnKey(t, pool, "second")

	assert.Equal(t, []string{"first", "second"}, drainedIDs(t, migrated(t, pool, postgres.Config{})))
}

// Such a row has a number of this outbox's own, whatever its time says.
func TestOrderedByInsertWhenAProducerGivesItsOwnTime(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	insertOnKey(t, pool, "first")
	exec(t, pool, `INSERT INTO outbox (id, topic, ordering_key, payload, created_at)
		VALUES ('second', 't', 'k', '', '2020-01-02'), ('third', 't', 'k', '', '2020-01-01')`)

	require.NoError(t, store.Check(t.Context()))
	assert.Equal(t, []string{"first", "second", "third"}, drainedIDs(t, store))
}

// A clock that stepped back, or a producer that gives its own time, leaves such rows.
func TestOrderedByNumberWhenNothingWasEnqueuedBesideTheCopy(t *testing.T) {
	t.Parallel()
	old, pool := connect(t, pgtest.Database(t)), connect(t, pgtest.Database(t))
	migrated(t, old, postgres.Config{})
	store := migrated(t, pool, postgres.Config{})
	exec(t, old, `INSERT INTO outbox (id, topic, ordering_key, payload, created_at)
		VALUES ('first', 't', 'k', '', '2020-01-02'), ('second', 't', 'k', '', '2020-01-01')`)

	copyOutbox(t, old, pool)
	requireStoppedUntilMigrated(t, store)
	insertOnKey(t, pool, "third")
	assert.Equal(t, []string{"first", "second", "third"}, drainedIDs(t, store))
}
