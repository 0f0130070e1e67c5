package mysql_test

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mysql"
)

func TestAReceiveThatIsOvertakenKeepsItsOrder(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		ctx, db := t.Context(), connect(t, url)
		inbox := migratedInbox(t, db, mysql.InboxConfig{})
		first, second := note("first"), note("second")
		first.Key, second.Key = "k", "k"

		// The slow insert writes one row, which numbers them all, and then waits for the gate.
		gate, slow := begin(t, db), make(chan error, 1)
		_, err := inbox.MarkSeen(ctx, gate, "gate")
		require.NoError(t, err)
		go func() {
			_, err := inbox.Receive(ctx, note("keyless"), note("gate"), first, second)
			slow <- err
		}()
		dirty, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadUncommitted})
		require.NoError(t, err)
		eventually(t, "the slow insert has begun", func() bool {
			return dirty.QueryRowContext(ctx, "SELECT seq FROM inbox WHERE id = 'keyless'").Scan(new(int64)) == nil
		})
		require.NoError(t, dirty.Rollback())

		_, err = inbox.Receive(ctx, first)
		require.NoError(t, err)
		require.NoError(t, gate.Commit())
		require.NoError(t, <-slow)
		assert.Equal(t, []string{"first", "keyless", "second"}, deliver(t, inbox, evtoutbox.ClaimRequest{}))
	})
}
