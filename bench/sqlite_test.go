package bench

import (
	"context"
	"database/sql"
	"fmt"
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
	path := filepath.Join(dir, "bench.db")
	db, err := sqlite.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	cfg := sqlite.Config{Retention: retention}
	store, err := sqlite.New(db, cfg)
	require.NoError(t, err)
	require.NoError(t, store.Migrate(t.Context()))
	fill := func(t testing.TB, size backlog, columns, values string) {
		_, err := db.ExecContext(t.Context(), `
			WITH RECURSIVE series (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM series WHERE n + 1 < ?)
			INSERT INTO outbox (topic, ordering_key, payload`+columns+`) SELECT ?, ? || (n % ?), ?`+values+` FROM series`,
			size.messages, size.topic, size.keyPrefix, size.keys, payload(size.payloadBytes))
		require.NoError(t, err)
	}
	return &outbox{
		store:  store,
		reopen: func() (evtoutbox.Store, error) { return sqlite.New(db, cfg) },
		flags:  []string{"--store", "sqlite:" + path},
		insert: func(t testing.TB, size backlog) { fill(t, size, "", "") },
		insertSettled: func(t testing.TB, size backlog, state settled) {
			columns, values := "reason, last_error, failed", "'abandoned', 'permanent', 'refused', 1"
			if now := time.Now(); !state.abandoned {
				columns, values = "published_at, expires_at", fmt.Sprintf("'published', %d, %d", now.UnixMilli(), now.Add(state.expiresIn).UnixMilli())
			}
			defer dropTriggers(t, db)()
			fill(t, size, ", id, started, finished, state, "+columns, ", printf('"+oldIDPrefix()+"%012d', n), 1, 1, "+values)
		},
		enqueue: func(ctx context.Context, committing func(), msgs ...evtoutbox.Message) error {
			tx, err := db.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			defer tx.Rollback()
			if _, err := store.Enqueue(ctx, tx, msgs...); err != nil {
				return err
			}
			committing()
			return tx.Commit()
		},
	}
}

// dropTriggers lets a fill write the columns that belong to the store, until restore is called.
func dropTriggers(t testing.TB, db *sql.DB) (restore func()) {
	t.Helper()
	var drop, create string
	require.NoError(t, db.QueryRowContext(t.Context(), `SELECT group_concat('DROP TRIGGER "' || name || '"', ';'), group_concat(sql, ';')
		FROM sqlite_master WHERE type = 'trigger' AND tbl_name = 'outbox'`).Scan(&drop, &create))
	_, err := db.ExecContext(t.Context(), drop)
	require.NoError(t, err)
	return func() {
		_, err := db.ExecContext(t.Context(), create)
		require.NoError(t, err)
	}
}

func onSQLite(b *testing.B, run func(b *testing.B, s site)) {
	b.Run("sqlite", func(b *testing.B) { run(b, newSite(b, sqliteFile{})) })
}
