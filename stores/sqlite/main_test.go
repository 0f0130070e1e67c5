package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func TestMain(m *testing.M) {
	if path := os.Getenv(workerFileVariable); path != "" {
		if err := work(path, os.Args[1]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	testkit.Main(m)
}

// newOutbox returns an empty outbox and the path of its file.
func newOutbox(tb testing.TB) (*sqlite.Store, *sql.DB, string) {
	tb.Helper()
	path := newPath(tb)
	db := open(tb, path)
	return migrated(tb, db, sqlite.Config{}), db, path
}

func execute(tb testing.TB, db *sql.DB, query string, args ...any) {
	tb.Helper()
	_, err := db.ExecContext(tb.Context(), query, args...)
	require.NoError(tb, err)
}

func scalar[T any](tb testing.TB, db *sql.DB, query string) (value T) {
	tb.Helper()
	require.NoError(tb, db.QueryRowContext(tb.Context(), query).Scan(&value))
	return value
}

// fill inserts count messages. The key is an SQL expression of n.
func fill(tb testing.TB, db *sql.DB, count int, topic, key string) {
	tb.Helper()
	execute(tb, db, `WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < ?)
		INSERT INTO outbox (topic, ordering_key, payload) SELECT ?, `+key+`, zeroblob(256) FROM series`, count, topic)
}

func commit(ctx context.Context, db *sql.DB, store *sqlite.Store, msgs ...evtoutbox.Message) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := store.Enqueue(ctx, tx, msgs...); err != nil {
		return err
	}
	return tx.Commit()
}

func claim(tb testing.TB, store evtoutbox.Store, req evtoutbox.ClaimRequest) evtoutbox.Batch {
	tb.Helper()
	batch, err := store.Claim(tb.Context(), req)
	require.NoError(tb, err)
	return batch
}

func idsIn(batch evtoutbox.Batch) (ids []string) {
	for _, msg := range batch.Messages() {
		ids = append(ids, msg.ID)
	}
	return ids
}
