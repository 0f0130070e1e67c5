package postgres_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

// pgx's default mode needs a pooler that keeps track of prepared statements.
func TestResilientDefaultQueryModeThroughAPoolerWorksOrNamesTheRemedy(t *testing.T) {
	direct := pgtest.Database(t)
	pooled := pgtest.PgBouncer(t, direct)
	pool := connect(t, direct)
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, "INSERT INTO outbox (id, topic, payload) SELECT n, 't', '' FROM generate_series(1, 2) AS n")

	// The second client meets the first one's statements on the server.
	left := 2
	for range 2 {
		behind, err := postgres.New(connect(t, pooled, inMode(pgx.QueryExecModeCacheStatement)), postgres.Config{})
		require.NoError(t, err)
		batch, err := behind.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1})
		if err != nil {
			require.ErrorContains(t, err, "default_query_exec_mode=exec")
			continue
		}
		require.Len(t, batch.Messages(), 1)
		require.NoError(t, batch.Ack(t.Context(), batch.Messages()...))
		left--
	}
	assert.Len(t, drain(t, store), left, "a refused claim took nothing")
}

func TestResilientNamesAParameterThatThePoolerRefuses(t *testing.T) {
	t.Parallel()
	store, err := postgres.New(connect(t, pgtest.PgBouncer(t, pgtest.Database(t))+"&pgbouncer=true"), postgres.Config{})
	require.NoError(t, err)
	err = store.Check(t.Context())
	require.ErrorIs(t, err, evtoutbox.ErrSetup)
	require.ErrorContains(t, err, "parameter: pgbouncer")
}
