package bench

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

// sqliteFile runs inside this process, so its CPU time counts as the relay's.
type sqliteFile struct{}

func (sqliteFile) version() string                      { return "SQLite" }
func (sqliteFile) cpu(testing.TB) (time.Duration, bool) { return 0, false }

func (sqliteFile) outbox(t testing.TB, _ site, retention time.Duration) *outbox {
	t.Helper()
	dir := t.TempDir()
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	db, err := sqlite.Open(filepath.Join(dir, "bench.db"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	cfg := sqlite.Config{Retention: retention}
	store, err := sqlite.New(db, cfg)
	require.NoError(t, err)
	require.NoError(t, store.Migrate(t.Context()))
	return &outbox{
		store:  store,
		reopen: func() (evtoutbox.Store, error) { return sqlite.New(db, cfg) },
		insert: func(t testing.TB, size backlog) {
			_, err := db.ExecContext(t.Context(), `
				WITH RECURSIVE series (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM series WHERE n + 1 < ?)
				INSERT INTO outbox (topic, ordering_key, payload) SELECT ?, ? || (n % ?), ? FROM series`,
				size.messages, size.topic, size.keyPrefix, size.keys, payload(size.payloadBytes))
			require.NoError(t, err)
		},
		enqueue: func(ctx context.Context, msg evtoutbox.Message, committing func()) error {
			tx, err := db.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			defer tx.Rollback()
			if _, err := store.Enqueue(ctx, tx, msg); err != nil {
				return err
			}
			committing()
			return tx.Commit()
		},
	}
}

func onSQLite(b *testing.B, run func(b *testing.B, s site)) {
	b.Run("sqlite", func(b *testing.B) { run(b, newSite(b, sqliteFile{})) })
}
