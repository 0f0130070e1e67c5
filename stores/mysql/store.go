package mysql

import (
	"cmp"
	"database/sql"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Config names an outbox and tunes it. The zero value is ready to use.
type Config struct {
	// Database holds the table. The default is the connection's.
	Database string

	// Table is the outbox's name, "outbox" by default and at most 48 bytes long. It is the
	// prefix of the names of the outbox's other tables. Both names are printable ASCII.
	Table string

	// Retention is how long a published message is kept, and so how long its ID
	// is known as a duplicate. By default it is deleted at once.
	Retention time.Duration

	// Enqueue has the size limit and the enqueue hook.
	Enqueue evtoutbox.EnqueueConfig
}

// Store is an outbox in MySQL or MariaDB. It is safe for concurrent use.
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

// New returns a store on the pool, which stays the caller's to close. It does
// not touch the database.
func New(db *sql.DB, cfg Config) (*Store, error) {
	table, tableErr := newTable(db, storekit.KindOutbox, cfg)
	producer, err := NewProducer(cfg)
	if err = cmp.Or(tableErr, err); err != nil {
		return nil, err
	}
	producer.db = db
	return &Store{Producer: producer, table: table, registry: registry{table}}, nil
}

// table is all that an outbox, an inbox and a queue have in common.
type table struct {
	names

	db        *sql.DB
	retention time.Duration

	// autocommits says that a lone statement on the pool is a transaction that sees only commits.
	autocommits atomic.Bool

	// wasEmpty says that the last claim found nothing, so the next claim checks cheaply first.
	wasEmpty atomic.Bool

	// draining says that the last claim was large and full, so the relay will claim again without a wake-up.
	draining atomic.Bool

	mu          sync.Mutex
	unconfirmed []*claim               // These may have committed, and must be released.
	latest      *claim                 // The newest claim, while it is open.
	usual       evtoutbox.ClaimRequest // What the last ordinary claim skipped, and so what to set aside.
	// searchAt is when a claim may next read past blocked keys while another claim is open.
	searchAt time.Time
	// unparkedUpTo is the parked key after which unparkStranded continues.
	unparkedUpTo string
	// freeSlots are keys of the claims table whose claims have ended.
	freeSlots []int64
	floor     floorState

	dialing dialing
}

func newTable(db *sql.DB, kind string, cfg Config) (*table, error) {
	if db == nil {
		return nil, evtoutbox.BadSetting("db", "is nil; only NewProducer works without one")
	}
	names, err := newNames(kind, cfg)
	if err = cmp.Or(err, storekit.NotNegative("Retention", cfg.Retention)); err != nil {
		return nil, err
	}
	return &table{names: names, db: db, retention: cfg.Retention, floor: floorState{slowScan: defaultSlowScan}}, nil
}
