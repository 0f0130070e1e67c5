package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestConformance(t *testing.T) {
	t.Parallel()
	conformance.RunStoreConformance(t, harness(pgtest.Database(t), ""))
}

// In this query mode results come as text, which more settings can change.
func TestConformanceThroughPgBouncerWithEveryDefaultWrong(t *testing.T) {
	if testing.Short() {
		t.Skip("make test-full runs this")
	}
	t.Parallel()
	direct := wrongDefaults(t)
	conformance.RunStoreConformance(t, harness(pgtest.PgBouncer(t, direct), direct, inMode(pgx.QueryExecModeExec)))
}

// harness makes each store in a table of its own. If there is a direct URL, the
// other is a pooler's.
func harness(url, directURL string, tweaks ...func(*pgxpool.Config)) conformance.StoreHarness {
	var tables atomic.Int64
	return conformance.StoreHarness{RequireHints: true, Retryable: isDeadlock, New: func(tb testing.TB, opts conformance.StoreOptions) conformance.StoreFixture {
		cfg := postgres.Config{Table: fmt.Sprint("outbox", tables.Add(1)), Retention: opts.Retention, Enqueue: opts.Enqueue}
		if directURL != "" {
			cfg.ListenPool = connect(tb, directURL)
		}
		pool := connect(tb, url, tweaks...)
		store := migrated(tb, pool, cfg)
		return conformance.StoreFixture{Store: store, Begin: func(ctx context.Context) (conformance.Tx, error) {
			tx, err := pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
			if err != nil {
				return conformance.Tx{}, err
			}
			return conformance.Tx{
				Enqueue: func(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
					return store.Enqueue(ctx, tx, msgs...)
				},
				Cancel: func(ctx context.Context, ids ...string) ([]evtoutbox.Cancellation, error) {
					return store.Cancel(ctx, tx, ids...)
				},
				Commit:   tx.Commit,
				Rollback: tx.Rollback,
			}, nil
		}}
	}}
}

func connect(tb testing.TB, url string, tweaks ...func(*pgxpool.Config)) *pgxpool.Pool {
	tb.Helper()
	cfg, err := pgxpool.ParseConfig(url)
	require.NoError(tb, err)
	cfg.MaxConns = 8
	for _, tweak := range tweaks {
		tweak(cfg)
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), cfg)
	require.NoError(tb, err)
	tb.Cleanup(pool.Close)
	return pool
}

func inMode(mode pgx.QueryExecMode) func(*pgxpool.Config) {
	return func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = mode }
}

func migrated(tb testing.TB, pool *pgxpool.Pool, cfg postgres.Config) *postgres.Store {
	tb.Helper()
	store, err := postgres.New(pool, cfg)
	require.NoError(tb, err)
	require.NoError(tb, store.Migrate(tb.Context()))
	return store
}

// isDeadlock forgives what the contract allows. A repair that waits for a row which has
// just been claimed can still hold one that the claim's ack wants to unpark.
func isDeadlock(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && failure.Code == "40P01"
}

func BenchmarkStore(b *testing.B) { conformance.RunStoreBenchmark(b, harness(pgtest.Database(b), "")) }
