package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Config names an outbox and tunes it. The zero value is ready to use.
type Config struct {
	// Schema holds the table. By default the connection's search_path decides.
	Schema string

	// Table is the outbox's name, "outbox" by default and at most 48 bytes long.
	// It is used exactly as given, and is the prefix of the names of the
	// outbox's other tables and indexes.
	Table string

	// Retention is how long a published message is kept, and so how long its ID
	// is known as a duplicate. By default it is deleted at once.
	Retention time.Duration

	// Enqueue has the size limit and the enqueue hook.
	Enqueue evtoutbox.EnqueueConfig

	// NoNotify makes Migrate leave out or drop the trigger that wakes relays,
	// which then only poll. Producers that use PREPARE TRANSACTION need it.
	NoNotify bool

	// ListenPool supplies the one connection that listens for wake-ups. Set it
	// to a direct pool when the main one goes through a pooler.
	ListenPool *pgxpool.Pool
}

// Store is an outbox in PostgreSQL. It is safe for concurrent use.
type Store struct {
	*Producer

	pool       *pgxpool.Pool
	listenPool *pgxpool.Pool
	retention  time.Duration
	noNotify   bool
}

var _ interface {
	evtoutbox.Store
	evtoutbox.Enqueuer[pgx.Tx]
	evtoutbox.Listener
	evtoutbox.Checker
	evtoutbox.Counter
} = (*Store)(nil)

// New returns a store on the pool, which stays the caller's to close. It does
// not touch the database.
func New(pool *pgxpool.Pool, cfg Config) (*Store, error) {
	if pool == nil {
		return nil, fmt.Errorf("%w: the pool is nil; to enqueue without one, use NewProducer", evtoutbox.ErrSetup)
	}
	if cfg.Retention < 0 {
		return nil, fmt.Errorf("%w: Retention is %s; use 0 to delete published messages at once", evtoutbox.ErrSetup, cfg.Retention)
	}
	producer, err := NewProducer(cfg)
	if err != nil {
		return nil, err
	}
	return &Store{Producer: producer, pool: pool, listenPool: cfg.ListenPool, retention: cfg.Retention, noNotify: cfg.NoNotify}, nil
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
func (s *Store) transact(ctx context.Context, queueStatements func(*pgx.Batch)) error {
	var batch pgx.Batch
	queueTransaction(&batch, func() { queueStatements(&batch) })
	return s.send(ctx, &batch)
}

func (s *Store) send(ctx context.Context, batch *pgx.Batch) error {
	return s.explain(s.pool.SendBatch(ctx, batch).Close())
}
