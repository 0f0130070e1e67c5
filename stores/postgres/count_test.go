package postgres_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func TestSummarizedEstimateStillShowsTheFewThatAreStuck(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, `ALTER TABLE outbox DISABLE TRIGGER USER;
		INSERT INTO outbox (id, topic, payload, created_at) VALUES ('old', 'busy', '', now() - interval '1 day');
		INSERT INTO outbox (id, topic, payload, state, reason, retry_at) VALUES
			('a', 'quiet', '', 'abandoned', 'permanent', NULL), ('r', 'quiet', '', 'waiting', NULL, 'tomorrow');
		INSERT INTO outbox (id, topic, payload) SELECT n, 'busy', '' FROM generate_series(1, 150000) AS n`)

	groups, err := store.Summarize(t.Context(), evtoutbox.SummarizeRequest{By: evtoutbox.GroupByTopic, Limit: 10, Estimate: true})
	require.NoError(t, err)
	require.Len(t, groups, 2)
	assert.True(t, groups[0].Estimated)
	assert.InEpsilon(t, 150000, groups[0].ByStatus[evtoutbox.StatusPending], 0.1)
	assert.GreaterOrEqual(t, groups[0].OldestUndelivered, 24*time.Hour)
	assert.False(t, groups[1].Estimated)
	assert.Equal(t, map[evtoutbox.Status]int{evtoutbox.StatusAbandoned: 1, evtoutbox.StatusRetrying: 1}, groups[1].ByStatus)
}
