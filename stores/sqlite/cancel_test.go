package sqlite_test

import (
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func reminder(id string, in time.Duration) evtoutbox.Message {
	return evtoutbox.Message{ID: id, Topic: "t", DeliverAfter: time.Now().Add(in)}
}

func TestCancelledInADeferredTransactionThatHasRead(t *testing.T) {
	t.Parallel()
	_, other, path := newOutbox(t)
	db := openDSN(t, path+"?_pragma=busy_timeout(10000)")
	store := migrated(t, db, sqlite.Config{})
	require.NoError(t, commit(t.Context(), db, store, reminder("a", time.Hour), reminder("b", time.Hour)))
	beginAndRead := func() *sql.Tx {
		tx, err := db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		t.Cleanup(func() { _ = tx.Rollback() })
		require.NoError(t, tx.QueryRowContext(t.Context(), "SELECT count(*) FROM outbox").Scan(new(int)))
		return tx
	}

	stale := beginAndRead()
	execute(t, other, "UPDATE outbox SET deliver_after = 1 WHERE id = 'a'")
	require.Equal(t, []string{"a"}, idsIn(claim(t, store, claim10)))
	for _, id := range []string{"a", "unknown"} {
		_, err := store.Cancel(t.Context(), stale, id)
		require.ErrorContains(t, err, "retry the transaction", "no answer comes from an old snapshot")
	}
	require.NoError(t, stale.Rollback())

	current := beginAndRead()
	report, err := store.Cancel(t.Context(), current, "a", "b")
	require.NoError(t, err)
	assert.Equal(t, []evtoutbox.Cancellation{{ID: "a", Outcome: evtoutbox.CancelTooLate}, {ID: "b", Outcome: evtoutbox.Cancelled}}, report)
	require.NoError(t, current.Commit())
	assert.Equal(t, "a", scalar[string](t, db, "SELECT group_concat(id) FROM outbox"))

	_, err = store.Cancel(t.Context(), current, "a")
	require.ErrorIs(t, err, evtoutbox.ErrNoTransaction)
	_, err = store.Cancel(t.Context(), nil, "a")
	require.ErrorIs(t, err, evtoutbox.ErrNoTransaction)
}

// The spec gives this statement to other languages.
const plainCancel = "DELETE FROM outbox WHERE id = ? AND state IN ('new', 'waiting') AND started = 0 AND deliver_after > round((julianday('now') - 2440587.5) * 86400000)"

func TestCancelledByThePlainStatement(t *testing.T) {
	t.Parallel()
	store, db, path := newOutbox(t)
	require.NoError(t, commit(t.Context(), db, store, reminder("attempted", -time.Hour)))
	batch := claim(t, store, claim10)
	require.NoError(t, batch.Fail(t.Context(), evtoutbox.Failure{Message: batch.Messages()[0], Error: "no", Delay: time.Hour}))
	execute(t, db, "UPDATE outbox SET deliver_after = deliver_after + 7200000") // As if the clock had been set back.
	require.NoError(t, commit(t.Context(), db, store, reminder("later", time.Minute), reminder("due", -time.Second), evtoutbox.Message{ID: "plain", Topic: "t"}))

	for id, want := range map[string]string{"later": "1\n", "due": "0\n", "plain": "0\n", "attempted": "0\n", "unknown": "0\n"} {
		assert.Equal(t, want, shellOutput(t, path, ".parameter set ?1 "+id+"\n"+plainCancel+"; SELECT changes();"), id)
	}
	assert.Equal(t, 3, scalar[int](t, db, "SELECT count(*) FROM outbox"))
}
