package sqlite_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func TestConformance(t *testing.T) {
	conformance.RunStoreConformance(t, harnessOn(openNew))
}

// repeatsAKit leaves a second run of a kit to the tests that are not short.
func repeatsAKit(t *testing.T) {
	if testing.Short() {
		t.Skip("make test-full runs this")
	}
}

func TestConformanceOnOneBareConnection(t *testing.T) {
	repeatsAKit(t)
	conformance.RunStoreConformance(t, harnessOn(openBare))
}

func TestInboxConformance(t *testing.T) {
	conformance.RunInboxConformance(t, inboxHarnessOn(openNew))
}

func TestInboxConformanceWithDeferredTransactions(t *testing.T) {
	repeatsAKit(t)
	conformance.RunInboxConformance(t, inboxHarnessOn(func(tb testing.TB) *sql.DB {
		return openDSN(tb, newPath(tb)+"?_pragma=busy_timeout(10000)&_pragma=synchronous(OFF)")
	}))
}

func openNew(tb testing.TB) *sql.DB { return open(tb, newPath(tb)) }

// openBare opens a database as a user might: a rollback journal, deferred
// transactions, no busy timeout and one connection.
func openBare(tb testing.TB) *sql.DB {
	db := openDSN(tb, newPath(tb)+"?_pragma=synchronous(OFF)")
	db.SetMaxOpenConns(1)
	return db
}

// sqlOutbox narrows Enqueue to the type of transaction that a handler gets.
type sqlOutbox struct{ *sqlite.Store }

func (o sqlOutbox) Enqueue(ctx context.Context, tx *sql.Tx, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
	return o.Store.Enqueue(ctx, tx, msgs...)
}

// sqlInbox does the same for MarkSeen.
type sqlInbox struct{ *sqlite.Inbox }

func (in sqlInbox) MarkSeen(ctx context.Context, tx *sql.Tx, id string) (bool, error) {
	return in.Inbox.MarkSeen(ctx, tx, id)
}

func inboxHarnessOn(openDB func(testing.TB) *sql.DB) conformance.InboxHarness[*sql.Tx] {
	return conformance.InboxHarness[*sql.Tx]{
		SingleWriter: true,
		RequireHints: true,
		Retryable:    neverRetryable,
		New: func(tb testing.TB, opts conformance.InboxOptions) conformance.InboxFixture[*sql.Tx] {
			db := openDB(tb)
			return conformance.InboxFixture[*sql.Tx]{
				Outbox: sqlOutbox{migrated(tb, db, sqlite.Config{})},
				NewInbox: func(name string) conformance.InboxStore[*sql.Tx] {
					return sqlInbox{migratedInbox(tb, db, sqlite.InboxConfig{Table: name, Retention: opts.Retention})}
				},
				Transact: func(ctx context.Context, work func(context.Context, *sql.Tx) error) error {
					return inTransaction(ctx, db, work)
				},
			}
		},
	}
}

func harnessOn(openDB func(testing.TB) *sql.DB) conformance.StoreHarness {
	return conformance.StoreHarness{
		SingleWriter: true,
		RequireHints: true,
		Retryable:    neverRetryable,
		New: func(tb testing.TB, opts conformance.StoreOptions) conformance.StoreFixture {
			db := openDB(tb)
			store := migrated(tb, db, sqlite.Config{Retention: opts.Retention, Enqueue: opts.Enqueue})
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
	}
}

func newPath(tb testing.TB) string {
	return filepath.Join(tb.TempDir(), "app.db")
}

func open(tb testing.TB, path string) *sql.DB {
	tb.Helper()
	db, err := sqlite.Open(path)
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = db.Close() })
	return db
}

func openDSN(tb testing.TB, dsn string) *sql.DB {
	tb.Helper()
	db, err := sql.Open("sqlite", dsn)
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = db.Close() })
	return db
}

func migrated(tb testing.TB, db *sql.DB, cfg sqlite.Config) *sqlite.Store {
	tb.Helper()
	store, err := sqlite.New(db, cfg)
	require.NoError(tb, err)
	require.NoError(tb, store.Migrate(context.Background()))
	return store
}

func migratedInbox(tb testing.TB, db *sql.DB, cfg sqlite.InboxConfig) *sqlite.Inbox {
	tb.Helper()
	inbox, err := sqlite.NewInbox(db, cfg)
	require.NoError(tb, err)
	require.NoError(tb, inbox.Migrate(context.Background()))
	return inbox
}

// neverRetryable has the kit fail a call that loses a deadlock, since none should.
func neverRetryable(error) bool { return false }

func BenchmarkStore(b *testing.B) { conformance.RunStoreBenchmark(b, harnessOn(openNew)) }
