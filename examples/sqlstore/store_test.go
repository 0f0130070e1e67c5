package sqlstore

import (
	"context"
	"crypto/rand"
	"database/sql"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

func TestStoreConformance(t *testing.T) {
	t.Parallel()
	conformance.RunStoreConformance(t, conformance.StoreHarness{
		Retryable: never,
		New: func(tb testing.TB, opts conformance.StoreOptions) conformance.StoreFixture {
			db := connect(tb)
			store := migratedOutbox(tb, db, storekit.Config{Retention: opts.Retention, Enqueue: opts.Enqueue})
			begin := func(ctx context.Context) (conformance.Tx, error) {
				tx, err := db.BeginTx(ctx, nil)
				return conformance.Tx{
					Enqueue: func(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
						return store.Enqueue(ctx, tx, msgs...)
					},
					Cancel: func(ctx context.Context, ids ...string) ([]evtoutbox.Cancellation, error) {
						return store.Cancel(ctx, tx, ids...)
					},
					Commit:   func(context.Context) error { return tx.Commit() },
					Rollback: func(context.Context) error { return tx.Rollback() },
				}, err
			}
			return conformance.StoreFixture{Store: store, Begin: begin}
		},
	})
}

func TestInboxConformance(t *testing.T) {
	t.Parallel()
	conformance.RunInboxConformance(t, conformance.InboxHarness[*sql.Tx]{
		Retryable: never,
		New: func(tb testing.TB, opts conformance.InboxOptions) conformance.InboxFixture[*sql.Tx] {
			db := connect(tb)
			return conformance.InboxFixture[*sql.Tx]{
				NewInbox: func(string) conformance.InboxStore[*sql.Tx] {
					return migratedInbox(tb, db, opts.Retention)
				},
				Outbox: migratedOutbox(tb, db, storekit.Config{}),
				Transact: func(ctx context.Context, work func(context.Context, *sql.Tx) error) error {
					return Transact(ctx, db, func(tx *sql.Tx) error { return work(ctx, tx) })
				},
			}
		},
	})
}

func TestAPlainInsertOfTheZeroTimeIsRefused(t *testing.T) {
	db := connect(t)
	insert := migratedOutbox(t, db, storekit.Config{}).d.sql("INSERT INTO {table} (topic, ordering_key, payload, deliver_after) VALUES ('t', 'k', '', $1)")
	_, err := db.ExecContext(t.Context(), insert, time.Now())
	require.NoError(t, err)
	_, err = db.ExecContext(t.Context(), insert, time.Time{})
	require.ErrorContains(t, err, "check constraint", "no claim would ever take it")
}

func TestAHandlerThatCommitsIsNotRunAgain(t *testing.T) {
	inbox := migratedInbox(t, connect(t), 0)
	commits := inbox.Handler(func(_ context.Context, tx *sql.Tx, _ evtoutbox.ClaimedMessage) error { return tx.Commit() })
	require.ErrorIs(t, commits.Publish(t.Context(), claimed(t, inbox)), evtoutbox.ErrPermanent)
}

func TestAHandlerThatMarksIDsDoesNotDeadlockWithAReceiver(t *testing.T) {
	db := connect(t)
	inbox, received := migratedInbox(t, db, 0), make(chan error, 1)
	marks := inbox.Handler(func(ctx context.Context, tx *sql.Tx, _ evtoutbox.ClaimedMessage) error {
		_, err := inbox.MarkSeen(ctx, tx, "x")
		require.NoError(t, err)
		go func() {
			_, err := inbox.Receive(t.Context(), evtoutbox.Message{ID: "y", Topic: "t"}, evtoutbox.Message{ID: "x", Topic: "t"})
			received <- err
		}()
		awaitWaiter(t, db, tx)
		_, err = inbox.MarkSeen(ctx, tx, "y")
		return err
	})
	require.NoError(t, marks.Publish(t.Context(), claimed(t, inbox)))
	require.NoError(t, <-received)
}

func TestMarkSeenPurgesWithoutARelay(t *testing.T) {
	db := connect(t)
	inbox := migratedInbox(t, db, time.Millisecond)
	require.NoError(t, Transact(t.Context(), db, func(tx *sql.Tx) error { return errorOf(inbox.MarkSeen(t.Context(), tx, "0")) }))
	marks := 0
	require.Eventually(t, func() bool {
		marks++
		err := Transact(t.Context(), db, func(tx *sql.Tx) error { return errorOf(inbox.MarkSeen(t.Context(), tx, strconv.Itoa(marks))) })
		first, lookupErr := inbox.Lookup(t.Context(), "0")
		return err == nil && lookupErr == nil && len(first) == 0
	}, time.Minute, time.Millisecond)
}

func errorOf(_ bool, err error) error { return err }

func TestACancelThatLosesToAClaimLeavesNoLock(t *testing.T) {
	db := connect(t)
	store := migratedOutbox(t, db, storekit.Config{})
	_, err := db.Exec(store.d.sql("INSERT INTO {table} (id, topic, payload, deliver_after) VALUES ('a', 't', '', now() + '1h'), ('b', 't', '', now() + '1h')"))
	require.NoError(t, err)
	claim, err := db.Begin()
	require.NoError(t, err)
	_, err = claim.Exec(store.d.sql("UPDATE {table} SET started = 1 WHERE id = 'a'"))
	require.NoError(t, err)
	go func() { awaitWaiter(t, db, claim); _ = claim.Commit() }()
	require.NoError(t, Transact(t.Context(), db, func(tx *sql.Tx) error {
		report, err := store.Cancel(t.Context(), tx, "a", "b")
		require.Equal(t, storekit.Cancellations([]string{"a", "b"}, []string{"b"}, []string{"a"}), report, err)
		_, err = db.Exec(store.d.sql("SELECT FROM {table} WHERE id = 'a' FOR UPDATE NOWAIT"))
		return err
	}))
}

// awaitWaiter returns once another transaction waits for this one.
func awaitWaiter(t *testing.T, db *sql.DB, tx *sql.Tx) {
	var pid int
	assert.NoError(t, tx.QueryRow("SELECT pg_backend_pid()").Scan(&pid))
	assert.Eventually(t, func() bool {
		return db.QueryRow("SELECT pid FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid))", pid).Scan(new(int)) == nil
	}, time.Minute, 10*time.Millisecond)
}

func claimed(t *testing.T, inbox *Inbox) evtoutbox.ClaimedMessage {
	_, err := inbox.Receive(t.Context(), evtoutbox.Message{ID: "a", Topic: "t"})
	require.NoError(t, err)
	batch, err := inbox.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1})
	require.NoError(t, err)
	return batch.Messages()[0]
}

// With one lock there are no deadlocks, so the kit should forgive no error.
func never(error) bool { return false }

func connect(tb testing.TB) *sql.DB {
	url := os.Getenv("DATABASE_URL")
	require.NotEmpty(tb, url, "set DATABASE_URL to a PostgreSQL database that the tests may fill")
	db, err := sql.Open("pgx", url)
	require.NoError(tb, err)
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	tb.Cleanup(func() { db.Close() })
	return db
}

func newName() string { return "test_" + strings.ToLower(rand.Text()) }

func migratedOutbox(tb testing.TB, db *sql.DB, cfg storekit.Config) *Store {
	store, err := New(db, newName(), cfg)
	require.NoError(tb, err)
	require.NoError(tb, store.Migrate(tb.Context()))
	return store
}

func migratedInbox(tb testing.TB, db *sql.DB, retention time.Duration) *Inbox {
	inbox, err := NewInbox(db, newName(), storekit.Config{Retention: retention})
	require.NoError(tb, err)
	require.NoError(tb, inbox.Migrate(tb.Context()))
	return inbox
}
