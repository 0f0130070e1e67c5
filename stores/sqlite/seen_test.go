package sqlite_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"
)

// seenSQL is what a consumer in another language runs.
const seenSQL = `
INSERT INTO inbox (id, topic, payload, state, published_at, expires_at)
VALUES (?, 'outbox.seen', x'', 'published', strftime('%s') * 1000, strftime('%s', 'now', '+7 days') * 1000)
ON CONFLICT (id) DO NOTHING`

func TestSeenIDsArePurgedWithNoRelay(t *testing.T) {
	t.Parallel()
	db := openInMemory(t)
	inbox := newInbox(t, db, "unprocessed")
	for name, mark := range map[string]func(id string){
		"plain": func(id string) {
			result, err := db.ExecContext(t.Context(), seenSQL, id)
			require.NoError(t, err)
			inserted, err := result.RowsAffected()
			require.NoError(t, err)
			require.EqualValues(t, 1, inserted)
		},
		"MarkSeen": func(id string) {
			require.NoError(t, inTransaction(t.Context(), db, func(ctx context.Context, tx *sql.Tx) error {
				seenBefore, err := inbox.MarkSeen(ctx, tx, id)
				require.False(t, seenBefore)
				return err
			}))
		},
	} {
		for _, id := range numberedIDs(20) {
			mark(name + "-old-" + id)
		}
		execute(t, db, "UPDATE inbox SET expires_at = 1")
		for _, id := range numberedIDs(10) {
			mark(name + "-new-" + id)
		}
		require.Equal(t, 11, scalar[int](t, db, "SELECT count(*) FROM inbox"), name)
		require.Equal(t, "unprocessed", scalar[string](t, db, "SELECT id FROM inbox WHERE expires_at = 1"))
		execute(t, db, "DELETE FROM inbox WHERE state = 'published'")
	}
}
