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
	conformance.RunStoreConformance(t, harnessOn(func(tb testing.TB) *sql.DB { return open(tb, newPath(tb)) }))
}

// A database as a user might open it: a rollback journal, deferred transactions,
// no busy timeout and one connection.
func TestConformanceOnOneBareConnection(t *testing.T) {
	conformance.RunStoreConformance(t, harnessOn(func(tb testing.TB) *sql.DB {
		db := openDSN(tb, newPath(tb)+"?_pragma=synchronous(OFF)")
		db.SetMaxOpenConns(1)
		return db
	}))
}

func harnessOn(openDB func(testing.TB) *sql.DB) conformance.StoreHarness {
	return conformance.StoreHarness{
		SingleWriter: true,
		New: func(tb testing.TB, opts conformance.StoreOptions) conformance.StoreFixture {
			db := openDB(tb)
			store := migrated(tb, db, sqlite.Config{Retention: opts.Retention, Enqueue: opts.Enqueue})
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
