package postgres_test

import (
	"math"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

const insertBacklog = "INSERT INTO outbox (id, topic, payload) SELECT n, 't', '' FROM generate_series(1, $1) AS n"

var hundred = evtoutbox.ClaimRequest{Limit: 100}

func TestCompleteWhenAMessageCommitsBehindTheBookmark(t *testing.T) {
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	late := begin(t, pool)
	_, err := store.Enqueue(t.Context(), late, evtoutbox.Message{ID: "late", Topic: "t"})
	require.NoError(t, err)
	exec(t, pool, insertBacklog, 100)
	_, ids := claim(t, store, hundred)
	require.Len(t, ids, 100)

	require.NoError(t, late.Commit(t.Context()))
	_, ids = claim(t, store, hundred)
	assert.Equal(t, []string{"late"}, ids)
}

func TestPriorityAndWhatIsGivenBackGoBeforeTheBookmark(t *testing.T) {
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, insertBacklog, 500)
	first, _ := claim(t, store, hundred)
	require.NoError(t, first.Release(t.Context(), first.Messages()[0]))
	_, ids := claim(t, store, hundred)
	assert.Equal(t, "1", ids[0])

	exec(t, pool, "INSERT INTO outbox (id, topic, payload, priority) VALUES ('urgent', 't', '', 1)")
	_, ids = claim(t, store, hundred)
	assert.Equal(t, "urgent", ids[0])
}

func TestIndependentOfTheDeadRowsThatASnapshotKeeps(t *testing.T) {
	const dead = 5000
	url := pgtest.Database(t)
	pool := connect(t, url, func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, insertBacklog, dead+2000)
	_, err := begin(t, connect(t, url)).Exec(t.Context(), "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT")
	require.NoError(t, err)
	exec(t, pool, "DELETE FROM outbox WHERE seq <= $1", dead)

	entriesRead := func() (entries int) {
		exec(t, pool, "SELECT pg_stat_force_next_flush()")
		require.NoError(t, pool.QueryRow(t.Context(),
			"SELECT idx_tup_read FROM pg_stat_user_indexes WHERE indexrelname = 'outbox_ready'").Scan(&entries))
		return entries
	}
	least, most := math.MaxInt, 0
	for range 20 {
		before := entriesRead()
		_, ids := claim(t, store, hundred)
		require.Len(t, ids, 100)
		read := entriesRead() - before
		least, most = min(least, read), max(most, read)
	}
	assert.Greater(t, most, dead, "a claim from the front")
	assert.Less(t, least, 300, "a claim from the bookmark")
}
