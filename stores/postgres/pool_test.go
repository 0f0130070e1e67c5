package postgres_test

import (
	"context"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func TestResilientToAPoolFullOfSilentConnections(t *testing.T) {
	t.Parallel()
	address, err := url.Parse(pgtest.Database(t))
	require.NoError(t, err)
	proxy := testkit.NewProxy(t, address.Host)
	address.Host = proxy.Addr()
	pool := connect(t, address.String(), func(cfg *pgxpool.Config) {
		cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true }
	})
	store := migrated(t, pool, postgres.Config{})
	held := make([]*pgxpool.Conn, pool.Config().MaxConns)
	for i := range held {
		held[i], err = pool.Acquire(t.Context())
		require.NoError(t, err)
	}
	for _, conn := range held {
		conn.Release()
	}
	defer proxy.Cut()
	proxy.Swallow()
	proxy.Restore()

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err = store.RecoverStuck(ctx)
	require.NoError(t, err)
}

func TestResilientToAPoolWhoseQueueIsAlwaysLong(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t), func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
	store := migrated(t, pool, postgres.Config{})
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	var service sync.WaitGroup
	defer service.Wait()
	defer cancel()
	for range 4 {
		service.Go(func() {
			for ctx.Err() == nil {
				_, _ = pool.Exec(ctx, "SELECT pg_sleep(0.5)")
			}
		})
	}
	require.Eventually(t, func() bool { return pool.Stat().EmptyAcquireCount() > 3 }, patience, 10*time.Millisecond)

	_, err := store.RecoverStuck(ctx)
	require.NoError(t, err)
}

// Each try is what a relay's would be during the silence, and leaves a dial hanging in the pool.
func TestResilientToAPlainPoolWhoseDialsWereSwallowed(t *testing.T) {
	t.Parallel()
	address, err := url.Parse(pgtest.Database(t))
	require.NoError(t, err)
	proxy := testkit.NewProxy(t, address.Host)
	address.Host = proxy.Addr()
	pool := connect(t, address.String(), func(cfg *pgxpool.Config) { cfg.MaxConns = 2 })
	store := migrated(t, pool, postgres.Config{})
	defer proxy.Cut()
	pool.Reset()
	proxy.Swallow()
	await(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		require.Error(t, errorOf(store.RecoverStuck(ctx)))
		return pool.Stat().ConstructingConns() == 2
	})
	proxy.Restore()

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, errorOf(store.RecoverStuck(ctx)))
	assert.EqualValues(t, 2, pool.Stat().ConstructingConns(), "it did not wait for the pool's dials to time out")
}
