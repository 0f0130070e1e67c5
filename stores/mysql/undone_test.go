package mysql_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mysql"
)

func TestAMessageWhoseOutcomeAFailoverUndidIsFreed(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		db := connect(t, url)
		store := migrated(t, db, mysql.Config{})
		commit(t, db, store, note("undone"), note("kept"))
		batch := claim(t, store, evtoutbox.ClaimRequest{})
		require.NoError(t, batch.Release(t.Context(), batch.Messages()[0]))
		execute(t, db, "UPDATE outbox SET claim = (SELECT token FROM outbox_claims), started = 1 WHERE id = 'undone'")
		require.NoError(t, batch.Ack(t.Context(), batch.Messages()[1]))

		execute(t, db, "UPDATE outbox_claims SET lease_until = taken_at")
		_, err := store.RecoverStuck(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []string{"undone"}, deliver(t, store, evtoutbox.ClaimRequest{}))
	})
}
