package sqlite

import (
	"database/sql"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Config names an outbox and tunes it. The zero value is ready to use.
type Config struct {
	// Table is the outbox's name, "outbox" by default. It is the prefix of the
	// names of the outbox's other tables and indexes. SQLite ignores its case.
	Table string

	// Retention is how long a published message is kept, and so how long its ID
	// is known as a duplicate. By default it is deleted at once.
	Retention time.Duration

	// Enqueue has the size limit and the enqueue hook.
	Enqueue evtoutbox.EnqueueConfig
}

// Store is an outbox in SQLite. It is safe for concurrent use.
type Store struct {
	*Producer
	*table
	registry
}

var (
	_ storekit.Outbox[SQLTx]      = (*Store)(nil)
	_ evtoutbox.Canceller[SQLTx]  = (*Store)(nil)
	_ evtoutbox.SubscriptionStore = (*Store)(nil)
)

// New returns a store on the database, which stays the caller's to close. It
// does not touch the database. One that did not come from [Open] will do if it
// passes [Store.Check].
//
// The store holds a connection only during a call, and never two, so a pool of
// one is enough. All the stores on one database take turns at writing, share one
// listener, and use six connections at most.
func New(db *sql.DB, cfg Config) (*Store, error) {
	table, err := newTable(db, storekit.KindOutbox, cfg.Table, cfg.Retention)
	if err != nil {
		return nil, err
	}
	producer, err := NewProducer(cfg)
	if err != nil {
		return nil, err
	}
	producer.guard.table = table
	return &Store{Producer: producer, table: table, registry: registry{table}}, nil
}

// table is all that an outbox, a queue and an inbox have in common.
type table struct {
	*database

	names       *names
	db          *sql.DB
	retention   time.Duration
	writers     semaphore
	searchCache *searchCache

	// inDoubt is the token of a claim whose commit failed, and may have happened all the same.
	inDoubt atomic.Pointer[int64]

	swept atomic.Pointer[sweepPosition]
}

var (
	_ storekit.Formatted = (*table)(nil)
	_ evtoutbox.Eraser   = (*table)(nil)
	_ evtoutbox.Idler    = (*table)(nil)
)

func newTable(db *sql.DB, kind, name string, retention time.Duration) (*table, error) {
	if db == nil {
		return nil, fmt.Errorf("%w: the database is nil; only NewProducer works without one", evtoutbox.ErrSetup)
	}
	if err := storekit.NotNegative("Retention", retention); err != nil {
		return nil, err
	}
	names, err := newNames(kind, name)
	if err != nil {
		return nil, err
	}
	return tableOn(db, names, retention), nil
}

func tableOn(db *sql.DB, names *names, retention time.Duration) *table {
	s := &table{database: databaseOf(db), names: names, db: db, retention: retention, writers: make(semaphore, 1), searchCache: newSearchCache()}
	s.swept.Store(&sweepPosition{id: ""})
	return s
}
