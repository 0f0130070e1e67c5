package sqlite

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func newStore(t *testing.T) *Store {
	db, err := Open(filepath.Join(t.TempDir(), "app.db"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	store, err := New(db, Config{})
	require.NoError(t, err)
	require.NoError(t, store.Migrate(t.Context()))
	return store
}

// A walk of the ready or interrupted index is in claim order, and stops when the
// batch is full. Nothing else may scan the messages or sort more than given IDs.
func TestNoStatementScansTheBacklog(t *testing.T) {
	store := newStore(t)
	statements := []string{
		surveySQL, readyFrontSQL, restOfPrioritySQL, belowPrioritySQL, skimSQL, dueSQL, isolatedSQL, shelfSQL, nextShelfSQL, recentSQL,
		chosenSQL, suspectsSQL, candidateSQL, lineSQL, rankSQL, headRankSQL, peekSQL, takeSQL, readClaimedSQL,
		setStateSQL, unparkSQL, parkedKeysSQL, endIsolationSQL,
		deleteSQL, retainSQL, retrySQL, abandonSQL, releaseSQL, freeSQL, purgeableSQL, purgeSQL, lookupSQL, findStoredSQL,
		restartSQL, replaySQL, retryNowSQL, discardSQL, findReceivedSQL, setAsideSQL, mendSQL, findStraysSQL,
		cancelSQL, findIDsSQL, findListedSQL, eraseSQL, wipeSQL, findOwnedSQL, sampleSQL,
	}
	// Statistics from a nearly empty table make a scan look free.
	for _, setUp := range []string{
		"SELECT 1",
		"INSERT INTO outbox (topic, ordering_key, payload) VALUES ('t', 'k', ''); ANALYZE",
		`WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < 2000)
		 INSERT INTO outbox (seq, topic, ordering_key, payload, state, claim)
		 SELECT n + 1, 't', 'k', '', json_extract('["parked", "shelved", "claimed", "published"]', '$[' || (n % 4) || ']'), 1 FROM series;
		 ANALYZE`,
	} {
		require.NoError(t, store.withSession(t.Context(), func(db *session) {
			db.run(setUp)
			for _, statement := range statements {
				var step string
				steps, args := 0, []any{1, 1, 1, 1, 1, 1, 1}
				for range db.rows("EXPLAIN QUERY PLAN "+statement, args, new(int), new(int), new(int), &step) {
					steps++
					if statement == recentSQL && step == "SCAN message" { // Backwards, to its limit.
						continue
					}
					assert.NotRegexp(t, `^SCAN (main.outbox|message)$|^SCAN (main.outbox|message) USING (COVERING )?INDEX outbox_(id|timed|line|parked|isolated|claimed|expiry)|AUTOMATIC|BLOOM FILTER ON`, step, statement)
					if statement != chosenSQL {
						assert.NotContains(t, step, "TEMP B-TREE", statement)
					}
				}
				require.NoError(t, db.err)
				require.Positive(t, steps)
			}
		}))
	}
}

func TestAnIDPrefixIsFoundByTheIndex(t *testing.T) {
	filter := evtoutbox.Filter{IDPrefix: "order-1", Topic: "t"}
	where, args := whereSQL(filter)
	require.NoError(t, newStore(t).withSession(t.Context(), func(db *session) {
		var step string
		for range db.rows("EXPLAIN QUERY PLAN SELECT * FROM "+tableFor(filter)+where+" AND seq > 0 ORDER BY seq", args, new(int), new(int), new(int), &step) {
			break
		}
		assert.Equal(t, "SEARCH message USING INDEX outbox_id (id>? AND id<?)", step)
	}))
}
