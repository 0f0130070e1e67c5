package sqlstore

import (
	"context"
	"crypto/rand"
	"database/sql"
	"os"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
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
					inbox, err := NewInbox(db, newName(), storekit.Config{Retention: opts.Retention})
					require.NoError(tb, err)
					require.NoError(tb, inbox.Migrate(tb.Context()))
					return inbox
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
	inbox, err := NewInbox(connect(t), newName(), storekit.Config{})
	require.NoError(t, err)
	require.NoError(t, inbox.Migrate(t.Context()))
	_, err = inbox.Receive(t.Context(), evtoutbox.Message{ID: "a", Topic: "t"})
	require.NoError(t, err)
	batch, err := inbox.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1})
	require.NoError(t, err)
	commits := inbox.Handler(func(_ context.Context, tx *sql.Tx, _ evtoutbox.ClaimedMessage) error { return tx.Commit() })
	require.ErrorIs(t, commits.Publish(t.Context(), batch.Messages()[0]), evtoutbox.ErrPermanent)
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
