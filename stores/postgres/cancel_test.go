package postgres_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

const remind = "SELECT outbox_enqueue('t', '', id => $1, deliver_after => now() + interval '1 day')"

type rowQuerier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

func cancelBySQL(t *testing.T, on rowQuerier, id string) (outcome evtoutbox.CancelOutcome, err error) {
	t.Helper()
	err = on.QueryRow(t.Context(), "SELECT outbox_cancel($1)", id).Scan(&outcome)
	return outcome, err
}

func assertCancel(t *testing.T, want evtoutbox.CancelOutcome, on rowQuerier, id string) {
	t.Helper()
	outcome, err := cancelBySQL(t, on, id)
	require.NoError(t, err)
	assert.Equal(t, want, outcome)
}

func TestCancelThatLosesToAClaimHoldsNoLock(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), connect(t, pgtest.Database(t))
	migrated(t, pool, postgres.Config{})
	exec(t, pool, remind, "1")
	relay, producer := begin(t, pool), begin(t, pool)
	require.NoError(t, errorOf(relay.Exec(ctx, "UPDATE outbox SET state = 'ready', claim = gen_random_uuid(), started = 1")))
	cancelled := inBackground(func() error {
		outcome, err := cancelBySQL(t, producer, "1")
		assert.Equal(t, evtoutbox.CancelTooLate, outcome)
		return err
	})
	awaitLockWait(t, pool, "outbox_cancel")
	require.NoError(t, relay.Commit(ctx))
	require.NoError(t, cancelled())
	exec(t, pool, "SELECT FROM outbox FOR UPDATE NOWAIT")
}

func TestCancelThatWaitsForARescheduleTakesTheNewMessage(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), connect(t, pgtest.Database(t))
	migrated(t, pool, postgres.Config{})
	exec(t, pool, remind, "1")
	first := begin(t, pool)
	assertCancel(t, evtoutbox.Cancelled, first, "1")
	require.NoError(t, errorOf(first.Exec(ctx, remind, "1")))
	second := inBackground(func() error { return errorOf(cancelBySQL(t, pool, "1")) })
	awaitLockWait(t, pool, "outbox_cancel")
	require.NoError(t, first.Commit(ctx))
	require.NoError(t, second())
	assert.Zero(t, count(t, pool, "outbox"))
}

func TestCancelUnderAnOldSnapshot(t *testing.T) {
	t.Parallel()
	for _, level := range []pgx.TxIsoLevel{pgx.RepeatableRead, pgx.Serializable} {
		t.Run(string(level), func(t *testing.T) {
			t.Parallel()
			ctx, pool := t.Context(), connect(t, pgtest.Database(t))
			store := migrated(t, pool, postgres.Config{})
			exec(t, pool, remind, "later")
			exec(t, pool, remind, "taken")
			exec(t, pool, "SELECT outbox_enqueue('t', '', id => 'sent', deliver_after => now() + interval '500 milliseconds')")
			tx, err := pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: level})
			require.NoError(t, err)
			defer tx.Rollback(ctx)
			assertCancel(t, evtoutbox.Cancelled, tx, "later")

			await(t, func() bool { return len(drain(t, store)) == 1 })
			assertCancel(t, evtoutbox.CancelTooLate, tx, "sent")
			assertCancel(t, evtoutbox.Cancelled, pool, "taken")
			require.ErrorContains(t, errorOf(store.Cancel(ctx, tx, "taken")), "40001")
		})
	}
}

func TestRepairThatWaitsForAnOpenCancelHoldsUpNoOtherMessage(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	for name, repair := range map[string]func([]evtoutbox.Record) error{
		"repair": func(records []evtoutbox.Record) error {
			return errorOf(store.Repair(ctx, evtoutbox.ActionCancel, records...))
		},
		"erase": func(records []evtoutbox.Record) error { return errorOf(store.Erase(ctx, records...)) },
	} {
		exec(t, pool, remind, "other")
		exec(t, pool, remind, "open")
		records, err := store.Lookup(ctx, "other", "open")
		require.NoError(t, err)
		tx := begin(t, pool)
		assertCancel(t, evtoutbox.Cancelled, tx, "open")
		repaired := inBackground(func() error { return repair(records) })
		awaitLockWait(t, pool, "FOR UPDATE")
		await(t, func() bool {
			return count(t, pool, "(SELECT FROM outbox WHERE id = 'other' FOR UPDATE SKIP LOCKED) AS free") == 1
		})
		require.NoError(t, tx.Rollback(ctx))
		require.NoError(t, repaired(), name)
		assert.Zero(t, count(t, pool, "outbox"), name)
	}
}

func TestMigrationLendsCancelOnlyToProducers(t *testing.T) {
	t.Parallel()
	admin := connect(t, pgtest.Database(t))
	scripts, err := postgres.Migrations(postgres.Config{})
	require.NoError(t, err)
	producer, producerPool := newRole(t, admin)
	stranger, strangerPool := newRole(t, admin)
	exec(t, admin, scripts[0]+"GRANT INSERT (topic, payload) ON outbox TO "+producer+"; GRANT SELECT ON outbox TO "+stranger)
	exec(t, admin, "ALTER DEFAULT PRIVILEGES GRANT EXECUTE ON FUNCTIONS TO "+stranger)
	store, err := postgres.New(admin, postgres.Config{})
	require.NoError(t, err)
	require.ErrorContains(t, errorOf(store.Cancel(t.Context(), begin(t, admin), "1")), "evtoutbox migrate")
	require.NoError(t, store.Migrate(t.Context()))
	exec(t, admin, remind, "1")

	require.ErrorIs(t, errorOf(store.Cancel(t.Context(), begin(t, strangerPool), "1")), evtoutbox.ErrSetup)
	tx := begin(t, producerPool)
	require.NoError(t, errorOf(tx.Exec(t.Context(), "CREATE TEMP TABLE outbox (id text); SET LOCAL search_path = pg_temp, public")))
	assertCancel(t, evtoutbox.Cancelled, tx, "1")
	require.NoError(t, tx.Rollback(t.Context()))

	exec(t, admin, "REVOKE EXECUTE ON FUNCTION outbox_cancel FROM "+producer)
	require.NoError(t, store.Migrate(t.Context()))
	require.ErrorContains(t, errorOf(cancelBySQL(t, producerPool, "1")), "permission denied")
}

func TestCancelKeepsToItsOwnTable(t *testing.T) {
	t.Parallel()
	ctx, admin := t.Context(), connect(t, pgtest.Database(t))
	migrated(t, admin, postgres.Config{Schema: "before"})
	exec(t, admin, "ALTER SCHEMA before RENAME TO after")
	store := migrated(t, admin, postgres.Config{Schema: "after"})
	tx := begin(t, admin)
	require.NoError(t, errorOf(store.Enqueue(ctx, tx, message{ID: "1", Topic: "t", DeliverAfter: time.Now().Add(time.Hour)})))
	report, err := store.Cancel(ctx, tx, "1")
	require.NoError(t, err)
	assert.Equal(t, []evtoutbox.Cancellation{{ID: "1", Outcome: evtoutbox.Cancelled}}, report)
	require.NoError(t, tx.Commit(ctx))

	other, _ := newRole(t, admin)
	exec(t, admin, "ALTER TABLE after.outbox OWNER TO "+other)
	require.ErrorContains(t, errorOf(store.Cancel(ctx, begin(t, admin), "1")), "different owners")
}

func TestCancelInADatabaseThatIsNotUTF8(t *testing.T) {
	t.Parallel()
	ctx, address := t.Context(), wrongDefaults(t)
	store := migrated(t, connect(t, address), postgres.Config{})
	converting := connect(t, address, func(cfg *pgxpool.Config) { cfg.ConnConfig.RuntimeParams["client_encoding"] = "UTF8" })
	db := stdlib.OpenDBFromPool(converting)
	defer db.Close()
	tx, err := db.BeginTx(ctx, nil)
	require.NoError(t, err)
	defer tx.Rollback()
	later := time.Now().Add(time.Hour)
	require.NoError(t, errorOf(store.EnqueueSQL(ctx, tx, message{ID: "é", Topic: "t", DeliverAfter: later}, message{ID: "注文", Topic: "t", DeliverAfter: later})))
	report, err := store.CancelSQL(ctx, tx, "注文", "NULL")
	require.NoError(t, err)
	assert.Equal(t, []evtoutbox.Cancellation{{ID: "注文", Outcome: evtoutbox.Cancelled}, {ID: "NULL", Outcome: evtoutbox.CancelNotFound}}, report)
	require.NoError(t, tx.Commit())
	assertCancel(t, evtoutbox.Cancelled, converting, "é")
	require.ErrorIs(t, errorOf(store.CancelSQL(ctx, tx, "é")), evtoutbox.ErrNoTransaction)
}
