package postgres_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func claim(t *testing.T, store evtoutbox.Store, req evtoutbox.ClaimRequest) (evtoutbox.Batch, []string) {
	t.Helper()
	batch, err := store.Claim(t.Context(), req)
	require.NoError(t, err)
	var ids []string
	for _, msg := range batch.Messages() {
		ids = append(ids, msg.ID)
	}
	return batch, ids
}

// rowsRead needs a pool of one connection, whose counters it flushes.
func rowsRead(t *testing.T, pool *pgxpool.Pool) (rows int) {
	t.Helper()
	exec(t, pool, "SELECT pg_stat_force_next_flush()")
	require.NoError(t, pool.QueryRow(t.Context(),
		"SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'outbox'").Scan(&rows))
	return rows
}

func TestIndependentOfTheBacklogWhateverTheStatistics(t *testing.T) {
	const backlog = 6000
	for _, statistics := range []string{"of an empty table", "fresh"} {
		t.Run(statistics, func(t *testing.T) {
			ctx := t.Context()
			pool := connect(t, pgtest.Database(t), func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
			store := migrated(t, pool, postgres.Config{Retention: time.Hour})
			exec(t, pool, "ALTER TABLE outbox SET (autovacuum_enabled = false)")
			exec(t, pool, "VACUUM ANALYZE outbox")

			round := 0
			// everyStatement takes three new messages through all that a relay does.
			everyStatement := func() {
				round++
				id := func(n int) string { return fmt.Sprint("live-", round, "-", n) }
				exec(t, pool, "INSERT INTO outbox (id, topic, ordering_key, payload, priority) SELECT id, 'live', id, '', -1 FROM unnest($1::text[]) AS id",
					[]string{id(0), id(1), id(2)})
				batch, ids := claim(t, store, evtoutbox.ClaimRequest{Limit: 10, SkipTopics: []string{"dead"}})
				require.Equal(t, []string{id(0), id(1), id(2)}, ids)
				require.NoError(t, batch.Ack(ctx, batch.Messages()[0]))
				require.NoError(t, batch.Fail(ctx, evtoutbox.Failure{Message: batch.Messages()[1], Delay: time.Hour}))
				require.NoError(t, batch.Extend(ctx))
				require.NoError(t, batch.Close(ctx))
				_, ids = claim(t, store, evtoutbox.ClaimRequest{Limit: 1, IDs: []string{id(2)}, Lease: time.Microsecond})
				require.Len(t, ids, 1)
				freed, err := store.RecoverStuck(ctx)
				require.NoError(t, err)
				require.Equal(t, 1, freed)
				batch, ids = claim(t, store, evtoutbox.ClaimRequest{Limit: 1, Suspect: true, SuspectGap: 1})
				require.Equal(t, []string{id(2)}, ids)
				require.NoError(t, batch.Ack(ctx, batch.Messages()...))
				_, err = store.Lookup(ctx, id(0))
				require.NoError(t, err)
				_, err = store.Purge(ctx, 10)
				require.NoError(t, err)
			}
			everyStatement() // The plans are made now, and kept.

			const fill = "INSERT INTO outbox (topic, ordering_key, deliver_after, payload) SELECT %s, '' FROM generate_series(1, $1) AS n"
			exec(t, pool, fmt.Sprintf(fill, "'live', 'blocked', NULL"), backlog)
			head, _ := claim(t, store, evtoutbox.ClaimRequest{Limit: 1})
			require.NoError(t, head.Fail(ctx, evtoutbox.Failure{Message: head.Messages()[0], Delay: time.Hour}))
			exec(t, pool, fmt.Sprintf(fill, "'dead', n, NULL"), backlog)
			exec(t, pool, fmt.Sprintf(fill, "'live', NULL, now() + '1 day'"), backlog)
			for range 5 { // The first claims set the backlog aside.
				everyStatement()
			}
			if statistics == "fresh" {
				exec(t, pool, "ANALYZE outbox")
			}

			before := rowsRead(t, pool)
			everyStatement()
			read := rowsRead(t, pool) - before
			assert.Positive(t, read)
			assert.Less(t, read, 200)
		})
	}
}

func TestOrderedWhenAKeysHeadIsLocked(t *testing.T) {
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, "INSERT INTO outbox (id, topic, ordering_key, payload) SELECT n, 't', n / 4, '' FROM generate_series(0, 7) AS n")
	_, err := begin(t, pool).Exec(t.Context(), "SELECT FROM outbox WHERE id IN ('0', '6') FOR UPDATE")
	require.NoError(t, err)
	_, ids := claim(t, store, evtoutbox.ClaimRequest{Limit: 10})
	assert.Equal(t, []string{"4", "5"}, ids)
}

func TestCompleteAfterAParkedKeysHeadIsDeletedByHand(t *testing.T) {
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, "INSERT INTO outbox (id, topic, ordering_key, payload) SELECT n, 't', 'k', '' FROM generate_series(0, 99) AS n")
	head, _ := claim(t, store, evtoutbox.ClaimRequest{Limit: 1})
	require.NoError(t, head.Fail(t.Context(), evtoutbox.Failure{Message: head.Messages()[0], Abandon: evtoutbox.ReasonPermanent}))
	require.Empty(t, drain(t, store))
	exec(t, pool, "DELETE FROM outbox WHERE id = '0'")
	assert.Len(t, drain(t, store), 99)
}

// freezingConn stops reading when told to, as a stopped process does.
type freezingConn struct {
	net.Conn

	frozen *atomic.Bool
	thaw   <-chan struct{}
}

func (c freezingConn) Read(data []byte) (int, error) {
	if c.frozen.Load() {
		<-c.thaw
	}
	return c.Conn.Read(data)
}

func TestLeasedClientThatFreezesDuringAClaimHoldsNoLock(t *testing.T) {
	url := pgtest.Database(t)
	pool := connect(t, url)
	store := migrated(t, pool, postgres.Config{})
	// Far more than the sockets can buffer.
	exec(t, pool, "INSERT INTO outbox (topic, payload) SELECT 't', repeat('x', 4 << 20)::bytea FROM generate_series(1, 8)")

	var frozen atomic.Bool
	thaw, done := make(chan struct{}), make(chan struct{})
	sleeper := migrated(t, connect(t, url, inMode(pgx.QueryExecModeExec), func(cfg *pgxpool.Config) {
		cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
		cfg.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return freezingConn{conn, &frozen, thaw}, err
		}
	}), postgres.Config{})
	require.NoError(t, errorOf(sleeper.RecoverStuck(t.Context()))) // Its claim then begins with no other round trip.
	frozen.Store(true)
	go func() {
		defer close(done)
		// With a topic to skip, no small claim is tried first.
		_, _ = sleeper.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 8, Lease: time.Millisecond, SkipTopics: []string{"other"}})
	}()
	defer func() { close(thaw); <-done }()

	require.Eventually(t, func() bool {
		freed, err := store.RecoverStuck(t.Context())
		return err == nil && freed == 8
	}, patience, 10*time.Millisecond)
	_, ids := claim(t, store, evtoutbox.ClaimRequest{Limit: 8})
	assert.Len(t, ids, 8)
}
