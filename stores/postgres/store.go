package postgres

import (
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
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
	// To have the trigger back, run the two statements of [Migrations] that name outbox_notify.
	NoNotify bool

	// ListenPool supplies the one connection that listens for wake-ups. Set it
	// to a direct pool when the main one goes through a pooler.
	ListenPool *pgxpool.Pool
}

// Store is an outbox in PostgreSQL. It is safe for concurrent use.
type Store struct {
	*Producer
	*table
	registry
}

var _ storekit.Outbox[pgx.Tx] = (*Store)(nil)

// New returns a store on the pool, which stays the caller's to close. It does
// not touch the database.
func New(pool *pgxpool.Pool, cfg Config) (*Store, error) {
	table, err := newTable(pool, storekit.KindOutbox, cfg)
	if err != nil {
		return nil, err
	}
	if err := cfg.Enqueue.Validate(); err != nil {
		return nil, err
	}
	return &Store{Producer: &Producer{names: table.names, config: cfg.Enqueue}, table: table, registry: registry{table}}, nil
}

// access is how a table is reached, which an outbox passes on to its queues.
type access struct {
	connections *connections
	// listenConnections is nil unless there is a pool just for listening.
	listenConnections *connections
	retention         time.Duration
	noNotify          bool
}

// table is all that an outbox, a queue and an inbox have in common.
type table struct {
	access

	names *names
	// share limits how many connections of a shared pool this table may hold.
	share semaphore

	// foundIdle says that IdleFor has found nothing to do since it was last cleared.
	foundIdle   atomic.Bool
	activity    activity
	bookmark    atomic.Pointer[bookmark]
	floors      floorKeeper
	surveyor    surveyor
	small       smallClaims
	rechecks    recheckCounts
	shelf       shelfDirectory
	skipTracker skipTracker
	unconfirmed unconfirmedClaims
	// sweptUpTo is the parked key after which the next sweep goes on.
	sweptUpTo atomic.Value
}

func newTable(pool *pgxpool.Pool, kind string, cfg Config) (*table, error) {
	access, err := newAccess(pool, cfg)
	if err != nil {
		return nil, err
	}
	names, err := newNames(kind, cfg)
	if err != nil {
		return nil, err
	}
	access.connections.count(names)
	return access.open(names), nil
}

func newAccess(pool *pgxpool.Pool, cfg Config) (access, error) {
	if pool == nil {
		return access{}, evtoutbox.BadSetting("pool", "is nil; only NewProducer works without one")
	}
	a := access{connections: connectionsOf(pool), retention: cfg.Retention, noNotify: cfg.NoNotify}
	if cfg.ListenPool != nil {
		a.listenConnections = connectionsOf(cfg.ListenPool)
	}
	return a, storekit.NotNegative("Retention", cfg.Retention)
}

func (a access) open(names *names) *table {
	s := &table{access: a, names: names, share: make(semaphore, max(a.connections.pool.Stat().MaxConns()/3, 4))}
	s.shelf.topics, s.skipTracker.blocked = map[string]shelvedTopic{}, map[string]int64{}
	return s
}
