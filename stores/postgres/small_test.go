package postgres_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

// tripCounter counts a pool's round trips, and the commits and surveys of the floor in them.
type tripCounter struct{ trips, commits, surveys atomic.Int64 }

func (c *tripCounter) TraceBatchStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	if slices.ContainsFunc(data.Batch.QueuedQueries, func(query *pgx.QueuedQuery) bool { return strings.Contains(query.SQL, "pg_stat_get") }) {
		return ctx // A busy machine can make a claim slow enough to start a look for dead rows.
	}
	c.trips.Add(1)
	for _, query := range data.Batch.QueuedQueries {
		if query.SQL == "COMMIT" {
			c.commits.Add(1)
		} else if strings.Contains(query.SQL, "pg_locks") {
			c.surveys.Add(1)
		}
	}
	return ctx
}

func (*tripCounter) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}
func (*tripCounter) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData)     {}
func (*tripCounter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData)     {}
func (*tripCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}

func deferAck(t *testing.T, batch evtoutbox.Batch) <-chan bool {
	t.Helper()
	deferrer, ok := batch.(evtoutbox.AckDeferrer)
	require.True(t, ok, "the batch offers to defer its ack")
	return deferrer.DeferAck()
}

func TestALightlyUsedOutboxTakesOneCommitForEachMessage(t *testing.T) {
	t.Parallel()
	const messages = 20
	url, counter := pgtest.Database(t), &tripCounter{}
	producer := connect(t, url)
	store := migrated(t, connect(t, url, func(cfg *pgxpool.Config) { cfg.ConnConfig.Tracer = counter }), postgres.Config{})

	var (
		previous evtoutbox.Batch
		stored   <-chan bool
	)
	for n := range messages {
		exec(t, producer, "INSERT INTO outbox (id, topic, ordering_key, payload) VALUES ($1, 't', 'one key', '')", fmt.Sprint(n))
		batch, ids := claim(t, store, hundred)
		require.Equal(t, []string{fmt.Sprint(n)}, ids)
		if previous != nil {
			require.True(t, <-stored)
			require.NoError(t, previous.Ack(t.Context(), previous.Messages()...))
			require.NoError(t, previous.Close(t.Context()))
		}
		previous, stored = batch, deferAck(t, batch)
	}
	assert.EqualValues(t, messages, counter.trips.Load())
	assert.EqualValues(t, messages, counter.commits.Load())
	assert.Equal(t, 1, count(t, producer, "outbox"))
	assert.Equal(t, 1, count(t, producer, "outbox_claims"))
}

func TestNoAckIsDeferredWhileAMessageWaitsForIt(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, "INSERT INTO outbox (id, topic, ordering_key, payload) VALUES ('head', 't', 'k', '')")
	head, _ := claim(t, store, hundred)
	exec(t, pool, "INSERT INTO outbox (id, topic, ordering_key, payload) VALUES ('follower', 't', 'k', '')")
	_, ids := claim(t, store, hundred)
	require.Empty(t, ids)
	assert.Nil(t, deferAck(t, head))
}

// Its reply comes before its commit, so a relay that froze while reading a long one would hold locks.
func TestASmallClaimLeavesLargeMessagesToTheUsualOne(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, "INSERT INTO outbox (id, topic, payload) VALUES ('large', 't', $1)", []byte(strings.Repeat("x", 20_000)))
	batch, ids := claim(t, store, hundred)
	assert.Equal(t, []string{"large"}, ids)
	assert.NotImplements(t, (*evtoutbox.AckDeferrer)(nil), batch)
}

func TestAStoppingRelayStoresTheAcksThatItDeferred(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, insertBacklog, 1)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	sent := make(chan struct{})
	relay, err := evtoutbox.NewRelay(store, evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error {
		close(sent)
		return nil
	}), evtoutbox.Config{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	stopped := make(chan error)
	go func() { stopped <- relay.Run(ctx) }()
	<-sent
	exec(t, pool, "SELECT") // By now the ack is usually waiting for the next claim.
	stop()
	require.NoError(t, <-stopped)
	assert.Zero(t, count(t, pool, "outbox"))
	assert.Zero(t, count(t, pool, "outbox_claims"))
}
