package sqlite

import (
	"database/sql"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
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

	db        *sql.DB
	retention time.Duration

	// turn is held by the one goroutine that writes. Its value is the time at
	// which the rest after the last write ends.
	turn chan time.Time

	// sweptKey is where the next sweep of parked keys goes on from.
	sweptKey atomic.Pointer[string]
}

var _ interface {
	evtoutbox.Store
	evtoutbox.Enqueuer[SQLTx]
	evtoutbox.Listener
	evtoutbox.Checker
	evtoutbox.Counter
} = (*Store)(nil)

// New returns a store on the database, which stays the caller's to close. It
// does not touch the database. One that did not come from [Open] will do if it
// passes [Store.Check].
//
// The store holds a connection only during a call, and never two, so a pool of
// one is enough.
func New(db *sql.DB, cfg Config) (*Store, error) {
	if db == nil {
		return nil, fmt.Errorf("%w: the database is nil; to enqueue without one, use NewProducer", evtoutbox.ErrSetup)
	}
	if cfg.Retention < 0 {
		return nil, fmt.Errorf("%w: Retention is %s; use 0 to delete published messages at once", evtoutbox.ErrSetup, cfg.Retention)
	}
	producer, err := NewProducer(cfg)
	if err != nil {
		return nil, err
	}
	s := &Store{Producer: producer, db: db, retention: cfg.Retention, turn: make(chan time.Time, 1)}
	s.turn <- time.Time{}
	s.sweptKey.Store(new(""))
	return s, nil
}
