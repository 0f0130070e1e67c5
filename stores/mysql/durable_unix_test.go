//go:build unix

package mysql_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/stores/mysql"
)

// A restarted primary shows the commits that were waiting for its replica, which a failover can still undo.
func TestADuplicateIsNotConfirmedBeforeTheReplicaHasTheFirst(t *testing.T) {
	slow(t)
	t.Parallel()
	cluster := mysqltest.WithReplica(t)
	db := connect(t, cluster.URL())
	store, inbox := migrated(t, db, mysql.Config{}), migratedInbox(t, db, mysql.InboxConfig{})
	calls := map[string]func(context.Context, *sql.Tx) (bool, error){
		"Enqueue": func(ctx context.Context, tx *sql.Tx) (bool, error) {
			receipts, err := store.Enqueue(ctx, tx, note("enqueued"))
			return err == nil && receipts[0].Duplicate, err
		},
		"MarkSeen": func(ctx context.Context, tx *sql.Tx) (bool, error) { return inbox.MarkSeen(ctx, tx, "seen") },
		"Receive": func(ctx context.Context, _ *sql.Tx) (bool, error) {
			_, err := inbox.Receive(ctx, note("received"))
			return true, err
		},
	}
	confirmed := make(chan string, len(calls))
	callAll := func() {
		for name, call := range calls {
			go func() {
				var duplicate bool
				if transact(t.Context(), db, func(tx *sql.Tx) (err error) { duplicate, err = call(t.Context(), tx); return err }) == nil && duplicate {
					confirmed <- name
				}
			}()
		}
		eventually(t, "every call waits for the replica, or one is confirmed", func() bool {
			var waiting int
			err := db.QueryRowContext(t.Context(), "SELECT count(*) FROM information_schema.processlist WHERE info LIKE 'COMMIT%' AND time > 1").Scan(&waiting)
			return err == nil && waiting == len(calls) || len(confirmed) > 0
		})
		if len(confirmed) > 0 {
			require.FailNow(t, "confirmed with no replica", <-confirmed)
		}
	}

	cluster.CutReplication()
	callAll()
	cluster.Kill()
	require.NoError(t, cluster.Restart())
	eventually(t, "the pool has dropped its dead connections", func() bool { return db.PingContext(t.Context()) == nil })
	callAll()
	cluster.RestoreReplication()
	eventually(t, "all are confirmed", func() bool { return len(confirmed) == len(calls) })
	var rows int
	require.NoError(t, db.QueryRow("SELECT (SELECT count(*) FROM outbox) + (SELECT count(*) FROM inbox)").Scan(&rows))
	assert.Equal(t, len(calls), rows)
}
