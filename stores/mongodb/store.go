package mongodb

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"golang.org/x/sync/semaphore"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Config names an outbox and tunes it. The zero value is ready to use.
type Config struct {
	// Collection is the outbox's name, "outbox" by default. The outbox also uses
	// the collections of that name followed by ".claims", ".paused", ".format" and ".relays".
	Collection string

	// Retention is how long a published message is kept, and so how long its ID
	// is known as a duplicate. By default it is deleted at once.
	Retention time.Duration

	// Enqueue has the size limit and the enqueue hook.
	Enqueue evtoutbox.EnqueueConfig
}

// Store is an outbox in MongoDB. It is safe for concurrent use.
type Store struct {
	*Producer
	*table
	registry
}

var (
	_ storekit.Outbox[*mongo.Session]     = (*Store)(nil)
	_ evtoutbox.Canceller[*mongo.Session] = (*Store)(nil)
	_ evtoutbox.SubscriptionStore         = (*Store)(nil)
)

// New returns a store in the database, whose client stays the caller's to
// disconnect. It does not touch the server.
func New(db *mongo.Database, cfg Config) (*Store, error) {
	table, err := newTable(db, storekit.KindOutbox, cfg)
	if err != nil {
		return nil, err
	}
	producer, err := NewProducer(db.Name(), cfg)
	if err != nil {
		return nil, err
	}
	return &Store{Producer: producer, table: table, registry: registry{table}}, nil
}

// table is what an outbox, a queue and an inbox have in common.
type table struct {
	names
	*shared

	db                               *mongo.Database
	messages, claims, paused, format collection
	retention                        time.Duration
	sampling                         sampling

	// progress is the collection through which acks are written and lines are read. In an outbox, a failover
	// that undoes an ack costs a duplicate. In an inbox it undoes the handler's work, so
	// a message must stay in its line until a majority has seen it leave.
	progress collection

	// turn lets one ordinary claim run at a time. It is released after maxTurn, so that a
	// claim on a dead connection does not hold up the next.
	turn    *semaphore.Weighted
	maxTurn time.Duration

	// failedClaims maps each *claim that is still to be withdrawn to the []ticket for that.
	failedClaims sync.Map

	settingAside sync.Mutex
	bookmarks    bookmarks
	arrivals     arrivals
	locked       lockedMessages

	// shelf is the sorted topics that have shelved messages, or nil if they are not known.
	shelf atomic.Pointer[[]string]
	// sweptTo is the key after which the next sweep of parked keys goes on.
	sweptTo atomic.Pointer[string]
	// lastPaused is the paused topics as the latest survey found them.
	lastPaused atomic.Pointer[[]string]
	// backlogFor and backlogForOnly are the latest claims, without and with Only, that
	// found messages to shelve or park.
	backlogFor, backlogForOnly atomic.Pointer[evtoutbox.ClaimRequest]
	// hiddenFor is the latest claim with Only whose due messages were all on other topics.
	// It has its own field, so that another route's frequent probes do not replace it.
	hiddenFor atomic.Pointer[evtoutbox.ClaimRequest]
	// clockGoodUntil is when a claim next compares the newest seq with the cluster's clock.
	clockGoodUntil atomic.Pointer[time.Time]
}

var (
	_ storekit.Formatted = (*table)(nil)
	_ evtoutbox.Eraser   = (*table)(nil)
	_ evtoutbox.Idler    = (*table)(nil)
)

func newTable(db *mongo.Database, kind string, cfg Config) (*table, error) {
	if db == nil {
		return nil, evtoutbox.BadSetting("database", "is nil; only NewProducer works without one")
	}
	if err := storekit.NotNegative("Retention", cfg.Retention); err != nil {
		return nil, err
	}
	names, err := newNames(db.Name(), kind, cfg)
	if err != nil {
		return nil, err
	}
	db = db.Client().Database(db.Name(), options.Database().
		SetReadPreference(readpref.Primary()).
		SetReadConcern(readconcern.Local()).
		SetWriteConcern(writeconcern.W1()).
		SetRegistry(names.registry).
		SetBSONOptions(&options.BSONOptions{}))
	open := func(suffix string) collection { return collection{db.Collection(names.collection + suffix)} }
	s := &table{
		names: names, db: db, retention: cfg.Retention, sampling: defaultSampling, shared: sharedOn(db.Client()),
		messages: open(""), claims: open(claimsSuffix), paused: open(pausedSuffix), format: open(formatSuffix),
		turn: semaphore.NewWeighted(1), maxTurn: 1500 * time.Millisecond,
	}
	if s.progress = s.messages; kind == storekit.KindInbox {
		s.progress = s.messages.durable()
	}
	return s, nil
}

// run does one of the store's operations. It sends nothing if the context has ended,
// watches for silent connections, and adds the remedy to an error.
func (s *table) run(ctx context.Context, work func(context.Context) error) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, done := s.watchdog.watch(withoutSession(ctx))
	defer done(&err)
	return s.explain(work(ctx))
}

// call is run for an operation with a result, which it names in an error.
func call[T any](ctx context.Context, s *table, name string, work func(context.Context) (T, error)) (result T, err error) {
	if err = s.run(ctx, func(ctx context.Context) error { result, err = work(ctx); return err }); err != nil {
		err = fmt.Errorf("%s: %w", name, err)
	}
	return result, err
}

// withoutSession keeps the store's own work out of any transaction that the
// caller's context carries.
func withoutSession(ctx context.Context) context.Context {
	return mongo.NewSessionContext(ctx, nil)
}
