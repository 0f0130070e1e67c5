package postgres_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

const insertThreeOnOneKey = "INSERT INTO outbox (id, topic, ordering_key, payload) SELECT n, 't', 'k', '' FROM generate_series(0, 2) AS n"

func requireWholeRun(t *testing.T, batch evtoutbox.Batch) {
	t.Helper()
	var ids []string
	for _, msg := range batch.Messages() {
		ids = append(ids, msg.ID)
		assert.Equal(t, evtoutbox.Attempts{Started: 1}, msg.Attempts, msg.ID)
	}
	require.Equal(t, []string{"0", "1", "2"}, ids)
}

// bothClaimStatements has a request for each. No small claim is tried with a topic to skip.
var bothClaimStatements = map[string]evtoutbox.ClaimRequest{"small": {Limit: 10}, "usual": {Limit: 10, SkipTopics: []string{"other"}}}

func TestOrderedWhenARowChangesDuringTheClaim(t *testing.T) {
	for name, req := range bothClaimStatements {
		t.Run(name, func(t *testing.T) { changeARowDuringTheClaim(t, req) })
	}
}

func changeARowDuringTheClaim(t *testing.T, req evtoutbox.ClaimRequest) {
	t.Helper()
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, insertThreeOnOneKey)
	// The claim reads the paused topics after taking its snapshot, and before any lock.
	exec(t, pool, `
		CREATE FUNCTION gate() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
			IF current_query() LIKE '%candidate%' THEN PERFORM pg_advisory_xact_lock_shared(1); END IF;
			RETURN false;
		END $$;
		DROP TABLE outbox_paused;
		CREATE VIEW outbox_paused AS SELECT text 'none' COLLATE "C" AS topic WHERE gate()`)
	gate := begin(t, pool)
	_, err := gate.Exec(t.Context(), "SELECT pg_advisory_xact_lock(1)")
	require.NoError(t, err)

	claimed := make(chan evtoutbox.Batch, 1)
	go func() {
		batch, err := store.Claim(t.Context(), req)
		assert.NoError(t, err)
		claimed <- batch
	}()
	require.Eventually(t, func() (waiting bool) {
		return pool.QueryRow(t.Context(), `SELECT true FROM pg_stat_activity
			WHERE datname = current_database() AND wait_event = 'advisory'`).Scan(&waiting) == nil
	}, patience, 10*time.Millisecond)
	exec(t, pool, "UPDATE outbox SET state = 'ready' WHERE id = '1'")
	require.NoError(t, gate.Rollback(t.Context()))
	requireWholeRun(t, <-claimed)
}

func TestOrderedWhenARowMovesBetweenTheClaimAndItsRead(t *testing.T) {
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, insertThreeOnOneKey)
	exec(t, pool, `
		CREATE SEQUENCE claims_made;
		CREATE FUNCTION move_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF nextval('claims_made') = 1 THEN UPDATE outbox SET replays = 0 WHERE id = '1'; END IF;
			RETURN NULL;
		END $$;
		CREATE CONSTRAINT TRIGGER move AFTER INSERT ON outbox_claims
			DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION move_once()`)
	batch, _ := claim(t, store, bothClaimStatements["usual"])
	requireWholeRun(t, batch)
}

func TestFencedAckAfterVacuumFullMovedTheRows(t *testing.T) {
	for _, retention := range []time.Duration{0, time.Hour} {
		pool := connect(t, pgtest.Database(t))
		store := migrated(t, pool, postgres.Config{Retention: retention})
		exec(t, pool, "INSERT INTO outbox (id, topic, payload) SELECT n, 't', '' FROM generate_series(1, 400) AS n")
		batch, ids := claim(t, store, evtoutbox.ClaimRequest{Limit: 400})
		require.Len(t, ids, 400)
		exec(t, pool, "VACUUM FULL outbox")

		require.NoError(t, batch.Ack(t.Context(), batch.Messages()[:200]...))
		require.NoError(t, batch.Close(t.Context()))
		_, left := claim(t, store, evtoutbox.ClaimRequest{Limit: 400})
		assert.Equal(t, ids[200:], left)
	}
}

func TestRetryLocksItsRowsInOrder(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, "INSERT INTO outbox (id, topic, payload) VALUES ('first', 't', ''), ('second', 't', '')")
	batch, _ := claim(t, store, evtoutbox.ClaimRequest{Limit: 2})
	require.NoError(t, batch.Fail(t.Context(),
		evtoutbox.Failure{Message: batch.Messages()[0], Delay: time.Hour},
		evtoutbox.Failure{Message: batch.Messages()[1], Abandon: evtoutbox.ReasonPermanent}))
	listed, err := store.Lookup(t.Context(), "first", "second")
	require.NoError(t, err)

	other := begin(t, pool)
	require.NoError(t, errorOf(other.Exec(t.Context(), "SELECT FROM outbox WHERE id = 'first' FOR UPDATE")))
	retried := make(chan error, 1)
	go func() { retried <- errorOf(store.Repair(t.Context(), evtoutbox.ActionRetry, listed...)) }()
	await(t, func() bool {
		return count(t, pool, "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") > 0
	})
	require.NoError(t, errorOf(other.Exec(t.Context(), "SELECT FROM outbox WHERE id = 'second' FOR UPDATE NOWAIT")))
	require.NoError(t, other.Rollback(t.Context()))
	require.NoError(t, <-retried)
}

func TestASettleThatAFailoverUndidLeavesNoMessageOwned(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, "INSERT INTO outbox (id, topic, payload) VALUES ('first', 't', ''), ('second', 't', '')")
	batch, _ := claim(t, store, evtoutbox.ClaimRequest{Limit: 2})
	require.NoError(t, batch.Release(t.Context(), batch.Messages()[0]))
	// The promoted standby has the claim, and not the release.
	exec(t, pool, "UPDATE outbox SET started = 1, claim = (SELECT claim FROM outbox WHERE id = 'second') WHERE id = 'first'")
	require.NoError(t, batch.Ack(t.Context(), batch.Messages()[1]))
	assert.Equal(t, []string{"first"}, drainedIDs(t, store))
}
