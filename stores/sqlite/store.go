package sqlite

import (
	"database/sql"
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
}

var _ storekit.Outbox[SQLTx] = (*Store)(nil)

// New returns a store on the database, which stays the caller's to close. It
// does not touch the database. One that did not come from [Open] will do if it
// passes [Store.Check].
//
// The store holds a connection only during a call, and never two, so a pool of
// one is enough.
func New(db *sql.DB, cfg Config) (*Store, error) {
	table, err := newTable(db, storekit.KindOutbox, cfg)
	if err != nil {
		return nil, err
	}
	producer, err := NewProducer(cfg)
	if err != nil {
		return nil, err
	}
	producer.guard.table = table
	return &Store{Producer: producer, table: table}, nil
}
