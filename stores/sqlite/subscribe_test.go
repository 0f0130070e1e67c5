package sqlite_test

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

var (
	broker  = evtoutbox.Subscription{Name: "broker", Topic: "*"}
	partner = evtoutbox.Subscription{Name: "partner", Topic: "*"}
	claim10 = evtoutbox.ClaimRequest{Limit: 10}
)

func subscribe(t *testing.T, store *sqlite.Store, sub evtoutbox.Subscription) evtoutbox.Queue {
	t.Helper()
	require.NoError(t, store.Subscribe(t.Context(), sub))
	queue, err := store.QueueOf(sub.Name)
	require.NoError(t, err)
	return queue
}

func copyAll(t *testing.T, store *sqlite.Store) {
	t.Helper()
	batch, _, err := store.ClaimToCopy(t.Context(), claim10)
	require.NoError(t, err)
	require.NoError(t, batch.Ack(t.Context(), batch.Messages()...))
}

func schemaOf(t *testing.T, db *sql.DB) string {
	return scalar[string](t, db, "SELECT group_concat(sql, ';' ORDER BY name) FROM sqlite_master")
}

func TestAnAckMakesAllOfItsCopiesOrNone(t *testing.T) {
	t.Parallel()
	store, db, _ := newOutbox(t)
	subscribe(t, store, broker)
	subscribe(t, store, partner)
	fill(t, db, 3, "t", "'k'")
	const counts = "SELECT concat_ws(' ', (SELECT count(*) FROM outbox), (SELECT count(*) FROM outbox_to_broker), (SELECT count(*) FROM outbox_to_partner))"

	execute(t, db, "CREATE TRIGGER broken BEFORE DELETE ON outbox WHEN OLD.seq = 3 BEGIN SELECT RAISE(ABORT, 'broken'); END")
	batch, _, err := store.ClaimToCopy(t.Context(), claim10)
	require.NoError(t, err)
	require.ErrorContains(t, batch.Ack(t.Context(), batch.Messages()...), "broken")
	assert.Equal(t, "3 0 0", scalar[string](t, db, counts))

	execute(t, db, "DROP TRIGGER broken")
	require.NoError(t, batch.Ack(t.Context(), batch.Messages()...))
	assert.Equal(t, "0 3 3", scalar[string](t, db, counts))
}

func TestClaimsMeetATriggerOnlyWhileThereIsASubscription(t *testing.T) {
	t.Parallel()
	store, db, _ := newOutbox(t)
	const triggers = "SELECT count(*) FROM sqlite_master WHERE type = 'trigger' AND tbl_name = 'outbox_claims'"
	fill(t, db, 1, "t", "NULL")
	assert.Zero(t, scalar[int](t, db, triggers))

	subscribe(t, store, broker)
	subscribe(t, store, partner)
	require.NoError(t, store.Unsubscribe(t.Context(), broker.Name, false))
	_, err := store.Claim(t.Context(), claim10)
	require.ErrorIs(t, err, storekit.ErrSubscribed)

	require.NoError(t, store.Unsubscribe(t.Context(), partner.Name, false))
	assert.Zero(t, scalar[int](t, db, triggers))
	assert.Zero(t, scalar[int](t, db, "SELECT count(*) FROM sqlite_master WHERE name GLOB 'outbox_to_*'"))
	assert.Len(t, claim(t, store, claim10).Messages(), 1)
}

func TestARemovedQueueNamesTheCommandThatBringsItBack(t *testing.T) {
	t.Parallel()
	store, _, _ := newOutbox(t)
	queue := subscribe(t, store, partner)
	require.NoError(t, store.Unsubscribe(t.Context(), partner.Name, false))
	_, err := queue.Claim(t.Context(), claim10)
	assert.ErrorContains(t, err, "`evtoutbox migrate --config FILE`")
}

func TestMigrateRestoresWhatASubscriptionLacks(t *testing.T) {
	t.Parallel()
	store, db, _ := newOutbox(t)
	queue := subscribe(t, store, broker)
	whole := schemaOf(t, db)
	for _, loss := range []string{
		"DROP TRIGGER outbox_subscribed",
		`DROP TRIGGER outbox_to_broker_reset; ALTER TABLE outbox_to_broker DROP COLUMN cleared;
		 ALTER TABLE outbox_to_broker_format DROP COLUMN repairs; UPDATE outbox_to_broker_format SET version = 1`,
		"DROP TABLE outbox_to_broker; DROP TABLE outbox_to_broker_claims; DROP TABLE outbox_to_broker_paused; DROP TABLE outbox_to_broker_format",
	} {
		execute(t, db, loss)
		require.ErrorIs(t, queue.(evtoutbox.Checker).Check(t.Context()), evtoutbox.ErrSetup, loss)
		require.NoError(t, store.Migrate(t.Context()))
		require.NoError(t, queue.(evtoutbox.Checker).Check(t.Context()), loss)
		assert.Equal(t, whole, schemaOf(t, db), loss)
	}
}

func TestTheSubscriptionScriptDoesWhatSubscribeDoes(t *testing.T) {
	t.Parallel()
	cfg := sqlite.Config{Table: `My "{outbox}" 'box'`}
	sub := evtoutbox.Subscription{Name: "a_b-c", Topic: "it's.{claims}.*"}
	called, scripted := openNew(t), openNew(t)
	subscribe(t, migrated(t, called, cfg), sub)
	migrated(t, scripted, cfg)
	script, err := sqlite.SubscriptionScript(cfg, sub)
	require.NoError(t, err)
	execute(t, scripted, script)
	assert.Equal(t, schemaOf(t, called), schemaOf(t, scripted))

	store := migrated(t, scripted, sqlite.Config{Table: `MY "{outbox}" 'BOX'`})
	stored, err := store.Subscriptions(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []evtoutbox.Subscription{sub}, stored)
	assert.Equal(t, schemaOf(t, called), schemaOf(t, scripted), "the case of the name makes no second queue")

	require.NoError(t, commit(t.Context(), scripted, store, evtoutbox.Message{ID: "m", Topic: "it's.{claims}.x"}))
	copyAll(t, store)
	assert.Equal(t, []string{"m"}, idsIn(claim(t, subscribe(t, store, sub), claim10)))
}

func TestSubscribeLeavesAUsersTablesAlone(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"outbox_subscriptions", "outbox_to_broker"} {
		store, db, _ := newOutbox(t)
		execute(t, db, "CREATE TABLE "+name+" (name TEXT); INSERT INTO "+name+" VALUES ('broker')")
		before := schemaOf(t, db)
		require.ErrorContains(t, store.Subscribe(t.Context(), broker), name)
		require.ErrorIs(t, store.Unsubscribe(t.Context(), broker.Name, true), evtoutbox.ErrNotFound)
		require.NoError(t, store.Migrate(t.Context()))
		assert.Equal(t, before, schemaOf(t, db))
	}
}
