package postgres_test

import (
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/storekit"
	"github.com/evtoutbox/outbox/stores/postgres"
)

var partner = evtoutbox.Subscription{Name: "partner", Topic: "*"}

const insertOne = "INSERT INTO outbox (id, topic, payload) VALUES ($1, 't', '')"

func claimToCopy(t *testing.T, store *postgres.Store) evtoutbox.Batch {
	t.Helper()
	batch, _, err := store.ClaimToCopy(t.Context(), evtoutbox.ClaimRequest{Limit: 100})
	require.NoError(t, err)
	return batch
}

// copyAndDrain returns the IDs that reach the subscription.
func copyAndDrain(t *testing.T, store *postgres.Store, name string) []string {
	t.Helper()
	batch := claimToCopy(t, store)
	require.NoError(t, batch.Ack(t.Context(), batch.Messages()...))
	queue, err := store.QueueOf(name)
	require.NoError(t, err)
	return drainedIDs(t, queue)
}

// inBackground returns a function that waits for the call's error.
func inBackground(call func() error) func() error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return func() error { return <-done }
}

func awaitLockWait(t *testing.T, pool *pgxpool.Pool, queryPart string) {
	t.Helper()
	await(t, func() bool {
		return count(t, pool, "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND strpos(query, $1) > 0", queryPart) > 0
	})
}

func TestQueueGetsTheOutboxsOwnerAndGrants(t *testing.T) {
	t.Parallel()
	admin := connect(t, pgtest.Database(t))
	owner, ownerPool := newRole(t, admin)
	reader, readerPool := newRole(t, admin)
	late, latePool := newRole(t, admin)
	exec(t, admin, "GRANT CREATE ON SCHEMA public TO "+owner)
	store := migrated(t, ownerPool, postgres.Config{})
	exec(t, admin, "GRANT INSERT, SELECT (id) ON outbox TO "+reader)
	require.NoError(t, migrated(t, admin, postgres.Config{}).Subscribe(t.Context(), partner))

	assert.Zero(t, count(t, admin, "pg_class WHERE starts_with(relname, 'outbox') AND relowner <> $1::text::regrole", owner))
	assert.Zero(t, count(t, admin, "pg_proc WHERE starts_with(proname, 'outbox') AND proowner <> $1::text::regrole", owner))
	exec(t, readerPool, "SELECT id FROM outbox_to_partner")
	for _, sql := range []string{"SELECT payload FROM outbox_to_partner", "INSERT INTO outbox_to_partner (topic, payload) VALUES ('t', '')"} {
		require.ErrorContains(t, errorOf(readerPool.Exec(t.Context(), sql)), "permission denied")
	}

	exec(t, admin, "GRANT SELECT, UPDATE, DELETE ON outbox, outbox_paused, outbox_format TO "+late+"; GRANT ALL ON outbox_claims TO "+late)
	relay, err := postgres.New(latePool, postgres.Config{})
	require.NoError(t, err)
	require.ErrorContains(t, relay.Check(t.Context()), `needs INSERT on "outbox_to_partner"`)
	require.NoError(t, store.Migrate(t.Context()))
	require.NoError(t, relay.Check(t.Context()))
	exec(t, admin, insertOne, "1")
	assert.Equal(t, []string{"1"}, copyAndDrain(t, relay, "partner"))

	exec(t, admin, "ALTER TABLE outbox ENABLE ROW LEVEL SECURITY")
	require.NoError(t, store.Migrate(t.Context()))
	exec(t, admin, insertOne, "2")
	batch := claimToCopy(t, store)
	require.NoError(t, batch.Ack(t.Context(), batch.Messages()...))
	assert.Equal(t, []int{1, 0}, []int{count(t, admin, "outbox_to_partner"), count(t, readerPool, "outbox_to_partner")})
}

func TestPrintedSubscriptionIsMadeBesideItsOutbox(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t), func(cfg *pgxpool.Config) { cfg.ConnConfig.RuntimeParams["search_path"] = "first, public" })
	cfg := postgres.Config{Table: `a"'$1::text {name}`}
	store := migrated(t, pool, cfg)
	exec(t, pool, "CREATE SCHEMA first")
	sub := evtoutbox.Subscription{Name: "a_b-c", Topic: `'\{outbox} $1::text $body$*`}
	script, err := postgres.SubscriptionScript(cfg, sub)
	require.NoError(t, err)
	exec(t, pool, script)

	stored, err := store.Subscriptions(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []evtoutbox.Subscription{sub}, stored)
	assert.Zero(t, count(t, pool, "pg_class WHERE relnamespace = 'first'::regnamespace"))
	tx := begin(t, pool)
	require.NoError(t, errorOf(store.Enqueue(t.Context(), tx, message{ID: "1", Topic: sub.Topic})))
	require.NoError(t, tx.Commit(t.Context()))
	require.ErrorIs(t, errorOf(store.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1})), storekit.ErrSubscribed)
	assert.Equal(t, []string{"1"}, copyAndDrain(t, store, sub.Name))
}

func TestUnsubscribeLeavesNothingForClaimsToPayFor(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	objects := func() []int {
		return []int{
			count(t, pool, "pg_class WHERE relnamespace = 'public'::regnamespace"), count(t, pool, "pg_proc WHERE pronamespace = 'public'::regnamespace"),
			count(t, pool, "pg_trigger WHERE tgrelid = 'outbox_claims'::regclass AND tgenabled <> 'D'"),
		}
	}
	before := objects()
	assert.Zero(t, before[2])
	// Neither waits for a producer, nor for a dump of the outbox.
	require.NoError(t, errorOf(begin(t, pool).Exec(t.Context(), "TABLE outbox_claims; INSERT INTO outbox (topic, payload) VALUES ('t', '')")))
	for range 2 {
		require.NoError(t, store.Subscribe(t.Context(), partner))
		assert.Equal(t, 1, objects()[2])
		require.NoError(t, store.Unsubscribe(t.Context(), "partner", false))
		assert.Equal(t, before, objects())
	}
}

func TestMigrateCompletesSubscriptionsThatWereMovedIn(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, "INSERT INTO outbox_subscriptions VALUES ('partner', '*')")
	require.ErrorIs(t, store.Check(t.Context()), evtoutbox.ErrSetup)
	require.NoError(t, store.Migrate(t.Context()))

	exec(t, pool, "INSERT INTO outbox_to_partner (id, seq, topic, ordering_key, payload, created_at) OVERRIDING SYSTEM VALUE VALUES ('old', 100, 't', 'k', '', '2020-01-01')")
	queue, err := store.QueueOf("partner")
	require.NoError(t, err)
	require.ErrorIs(t, errorOf(queue.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1})), evtoutbox.ErrSetup)
	require.NoError(t, store.Migrate(t.Context()))
	exec(t, pool, "INSERT INTO outbox (id, topic, ordering_key, payload) VALUES ('new', 't', 'k', '')")
	require.ErrorIs(t, errorOf(store.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1})), storekit.ErrSubscribed)
	assert.Equal(t, []string{"old", "new"}, copyAndDrain(t, store, "partner"))
}

func TestUnsubscribeAndEraseWaitForAnAckThatHasMadeCopies(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	for _, name := range []string{"a", "b"} {
		require.NoError(t, store.Subscribe(ctx, evtoutbox.Subscription{Name: name, Topic: "*"}))
	}
	// The ack stops between its two copies.
	exec(t, pool, `CREATE FUNCTION stop() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
		CREATE TRIGGER stop BEFORE INSERT ON outbox_to_b EXECUTE FUNCTION stop()`)
	exec(t, pool, insertOne, "1")
	batch, gate := claimToCopy(t, store), begin(t, pool)
	require.NoError(t, errorOf(gate.Exec(ctx, "SELECT pg_advisory_xact_lock(1)")))
	acked := inBackground(func() error { return batch.Ack(ctx, batch.Messages()...) })
	awaitLockWait(t, pool, "outbox_to_b")

	var erased []evtoutbox.Record
	erasing := inBackground(func() (err error) {
		erased, err = store.Erase(ctx, evtoutbox.Record{Message: message{ID: "1"}})
		return err
	})
	awaitLockWait(t, pool, "erased")
	unsubscribing := inBackground(func() error { return store.Unsubscribe(ctx, "a", false) })
	awaitLockWait(t, pool, "LOCK TABLE")
	require.NoError(t, gate.Rollback(ctx))

	require.NoError(t, acked())
	require.NoError(t, erasing())
	assert.Empty(t, erased)
	require.ErrorIs(t, unsubscribing(), evtoutbox.ErrBacklog)
}

func TestIDPrefixIsFoundByThePrimaryKey(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t), func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, "INSERT INTO outbox (id, topic, payload, state) SELECT 'é' || n || '-', 't', '', 'ready' FROM generate_series(1, 5000) AS n")
	list := func(prefix string) int {
		page, err := store.List(t.Context(), evtoutbox.ListRequest{Limit: 100, Filter: evtoutbox.Filter{IDPrefix: prefix}})
		require.NoError(t, err)
		return len(page.Records)
	}
	before := rowsRead(t, pool)
	assert.Equal(t, 11, list("é499"))
	assert.Less(t, rowsRead(t, pool)-before, 100)
	assert.Equal(t, []int{100, 0, 0}, []int{list("é"[:1]), list("\xff"), list("é\x00")})
}
