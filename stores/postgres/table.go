package postgres

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/storekit"
)

// table is all that an outbox and an inbox have in common.
type table struct {
	names      *names
	pool       *pgxpool.Pool
	listenPool *pgxpool.Pool
	retention  time.Duration
	noNotify   bool

	bookmark bookmarkSlot
	// sweptUpTo is the parked key after which the next sweep goes on.
	sweptUpTo atomic.Value
}

func newTable(pool *pgxpool.Pool, kind string, cfg Config) (*table, error) {
	if pool == nil {
		return nil, fmt.Errorf("%w: the pool is nil; only NewProducer works without one", evtoutbox.ErrSetup)
	}
	if err := storekit.NotNegative("Retention", cfg.Retention); err != nil {
		return nil, err
	}
	names, err := newNames(kind, cfg)
	if err != nil {
		return nil, err
	}
	return &table{names: names, pool: pool, listenPool: cfg.ListenPool, retention: cfg.Retention, noNotify: cfg.NoNotify}, nil
}

// An outbox swings between empty and huge faster than its statistics follow, and
// a plan made for an empty table reads all of a full one. Each statement here is
// written so that one index can serve it, and these settings rule out the rest.
// They last for one transaction, so they hold through a pooler.
const useIndexesSQL = `
SELECT set_config('enable_seqscan', 'off', true),
       set_config('enable_bitmapscan', 'off', true),
       set_config('plan_cache_mode', 'force_generic_plan', true),
       set_config('jit', 'off', true)`

// queueTransaction adds a whole transaction to the batch. Since its COMMIT is
// sent with its BEGIN, a client that freezes holds no lock, provided that the
// statements return little enough to fit in the socket's buffer.
func queueTransaction(batch *pgx.Batch, queueStatements func()) {
	// The statements count on a fresh snapshot each, whatever the default is.
	batch.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
	batch.Queue(useIndexesSQL)
	queueStatements()
	batch.Queue("COMMIT")
}

// transact runs one transaction in one round trip.
func (s *table) transact(ctx context.Context, queueStatements func(*pgx.Batch)) error {
	var batch pgx.Batch
	queueTransaction(&batch, func() { queueStatements(&batch) })
	return s.send(ctx, &batch)
}

func (s *table) send(ctx context.Context, batch *pgx.Batch) error {
	conn, err := s.acquire(ctx)
	if err != nil {
		return s.names.explain(err)
	}
	defer release(conn)
	return s.names.explain(conn.SendBatch(ctx, batch).Close())
}
