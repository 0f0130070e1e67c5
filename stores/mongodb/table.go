package mongodb

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"golang.org/x/sync/semaphore"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// table is all that an outbox and an inbox have in common.
type table struct {
	names

	db                               *mongo.Database
	messages, claims, paused, format collection
	retention                        time.Duration
	sampling                         sampling
	reviver                          *reviver

	// progress is how acks are written and lines are read. In an outbox, a failover
	// that undoes an ack costs a duplicate. In an inbox it undoes the handler's work, so
	// a message must stay in its line until a majority has seen it leave.
	progress collection

	// turn is held by an ordinary claim, for at most maxTurn, lest one on a dead
	// connection hold up the next.
	turn    *semaphore.Weighted
	maxTurn time.Duration

	settingAside sync.Mutex
	withdrawals  withdrawals
	bookmarks    bookmarks
	shelf        shelfTopics

	// sweptTo is the key after which the next sweep of parked keys goes on.
	sweptTo atomic.Pointer[string]
	// lastPaused is the paused topics as the latest survey found them.
	lastPaused atomic.Pointer[[]string]
	// crowdedFor and crowdedForOnly are the latest claims, without and with Only, that
	// met something to set aside.
	crowdedFor, crowdedForOnly atomic.Pointer[evtoutbox.ClaimRequest]
	// buriedOnly is the Only of the latest claim that met nothing but other topics in a timer.
	buriedOnly atomic.Pointer[evtoutbox.TopicPattern]
	// clockGoodUntil is when a claim next compares the newest seq with the cluster's clock.
	clockGoodUntil atomic.Pointer[time.Time]
}

var _ storekit.Formatted = (*table)(nil)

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
	open := func(suffix string) collection {
		name := names.collection + suffix
		return collection{
			Collection: db.Collection(name),
			durable: db.Collection(name, options.Collection().
				SetWriteConcern(journaledMajority()).SetReadConcern(readconcern.Majority())),
		}
	}
	s := &table{
		names: names, db: db, retention: cfg.Retention, sampling: defaultSampling(), reviver: newReviver(db.Client()),
		messages: open(""), claims: open(claimsSuffix), paused: open(pausedSuffix), format: open(formatSuffix),
		turn: semaphore.NewWeighted(1), maxTurn: 1500 * time.Millisecond,
	}
	if s.progress = s.messages; kind == storekit.KindInbox {
		s.progress = s.messages.committed()
	}
	return s, nil
}

// journaledMajority names the journal, which a replica set can be told to leave out
// of a plain majority.
func journaledMajority() *writeconcern.WriteConcern {
	return &writeconcern.WriteConcern{W: "majority", Journal: new(true)}
}

// collection reads the primary's latest state. Its own writes wait only for the
// primary, and are for changes whose rollback costs at most a duplicate.
type collection struct {
	*mongo.Collection

	// durable waits for a majority. Since the oplog is replicated in order, all
	// that the primary held before such a write is then safe from rollback too.
	// It reads only what a majority has.
	durable *mongo.Collection
}

// committed is the collection with only its durable reads and writes.
func (c collection) committed() collection { return collection{c.durable, c.durable} }

// oneBatch asks for all of a result at once, up to the server's 16 MiB.
const oneBatch = 1 << 20

// each runs a pipeline on the named index. A document is only good until visit
// returns.
func (c collection) each(ctx context.Context, index string, pipeline []bson.D, visit func(bson.Raw)) error {
	cursor, err := c.Aggregate(ctx, pipeline, options.Aggregate().SetHint(index).SetBatchSize(oneBatch))
	if err != nil {
		return err
	}
	defer cursor.Close(ctx)
	for cursor.Next(ctx) {
		visit(cursor.Current)
	}
	return cursor.Err()
}

// ids returns the IDs of the documents that a pipeline finds on the named index.
func (c collection) ids(ctx context.Context, index string, pipeline ...bson.D) (ids []documentID, err error) {
	err = c.each(ctx, index, append(pipeline, project("_id")), func(found bson.Raw) {
		ids = append(ids, idOf(found.Lookup("_id")))
	})
	return ids, err
}

// update changes the documents that a filter on _id matches, and returns their
// number. It is atomic for each document, not for all together.
func update(ctx context.Context, c *mongo.Collection, filter bson.D, change any) (int, error) {
	result, err := c.UpdateMany(ctx, filter, change, options.UpdateMany().SetHint(idIndex))
	if err != nil {
		return 0, err
	}
	return int(result.MatchedCount), nil
}

// remove is like update, and deletes.
func remove(ctx context.Context, c *mongo.Collection, filter bson.D) (int, error) {
	result, err := c.DeleteMany(ctx, filter, options.DeleteMany().SetHint(idIndex))
	if err != nil {
		return 0, err
	}
	return int(result.DeletedCount), nil
}

// withoutSession keeps the store's own work out of any transaction that the
// caller's context carries.
func withoutSession(ctx context.Context) context.Context {
	return mongo.NewSessionContext(ctx, nil)
}
