package mongodb_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// sibling returns a database whose name begins with this one's.
func sibling(t *testing.T, db *mongo.Database, suffix string) *mongo.Database {
	other := db.Client().Database(db.Name() + suffix)
	t.Cleanup(func() { assert.NoError(t, other.Drop(context.Background())) })
	return other
}

func TestPromptThroughAsFewStreamsAsTheRoleAllows(t *testing.T) {
	t.Parallel()
	url := mongotest.WithAuth(t)
	root := connect(t, url, oddCodecs())
	databases, collections := []*mongo.Database{root, sibling(t, root, "_b")}, []string{"one", "two"}
	admin := root.Client().Database("admin")
	watching := func(database, collection string) any { return grant(database, collection, "find", "changeStream") }
	var byDatabase, byCollection bson.A
	for _, db := range databases {
		byDatabase = append(byDatabase, watching(db.Name(), ""))
		for _, name := range collections {
			byCollection = append(byCollection, watching(db.Name(), name))
		}
	}
	for streams, privileges := range map[int]bson.A{1: {watching("", "")}, 2: byDatabase, 4: byCollection} {
		user := fmt.Sprint(root.Name(), streams)
		client := newUser(t, url, admin, user, privileges).Client()
		open := func() int {
			cursor, err := admin.Aggregate(t.Context(), bson.A{
				bson.M{"$currentOp": bson.M{"allUsers": true}},
				bson.M{"$match": bson.M{"op": "getmore", "effectiveUsers.user": user}},
			})
			require.NoError(t, err)
			return cursor.RemainingBatchLength()
		}
		wakes := map[*mongo.Collection]*atomic.Int64{}
		for _, db := range databases {
			for _, name := range collections {
				wakes[db.Collection(name)], _ = unmigrated(t, client.Database(db.Name()), mongodb.Config{Collection: name}).listen()
			}
		}
		// One that comes and goes disturbs no other.
		ctx, leave := context.WithCancel(t.Context())
		require.ErrorIs(t, unmigrated(t, client.Database(root.Name()), mongodb.Config{Collection: "one"}).Listen(ctx, leave), context.Canceled)
		require.Eventually(t, func() bool { return open() == streams }, patience, 5*tick)

		for collection, woken := range wakes {
			before := woken.Load()
			_, err := collection.InsertOne(t.Context(), plain(bson.NewObjectID(), nil))
			require.NoError(t, err)
			require.Eventually(t, func() bool { return woken.Load() > before }, patience, tick)
		}
		assert.LessOrEqual(t, open(), streams)
	}

	var narrow bson.A
	const maxStreams = 32
	for i := range maxStreams + 1 {
		narrow = append(narrow, watching(root.Name(), fmt.Sprint("c", i)))
	}
	db := newUser(t, url, root, "narrow", narrow)
	for i := range maxStreams {
		unmigrated(t, db, mongodb.Config{Collection: fmt.Sprint("c", i)}).listen()
	}
	wantSetupError(t, unmigrated(t, db, mongodb.Config{Collection: fmt.Sprint("c", maxStreams)}).Listen(t.Context(), func() {}), "changeStream")
}

func TestPromptForOneTenantAlone(t *testing.T) {
	t.Parallel()
	db := connect(t, mongotest.Database(t))
	quiet, busy := unmigrated(t, db, mongodb.Config{Collection: "quiet"}), unmigrated(t, db, mongodb.Config{Collection: "busy"})
	busyWakes, _ := busy.listen()
	quietWakes, _ := quiet.listen()
	require.Eventually(t, func() bool { return busyWakes.Load() == 2 }, patience, tick, "it joins the wider stream")
	busy.insert(plain("a", nil))
	require.Eventually(t, func() bool { return busyWakes.Load() == 3 }, patience, tick)
	assert.EqualValues(t, 1, quietWakes.Load())
}

func TestTenantsAreFoundAsTheyComeAndGo(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), connect(t, mongotest.Database(t))
	finder := func(database, collection string) func() []mongodb.Tenant {
		find, err := mongodb.TenantFinder(db.Client(), database, collection)
		require.NoError(t, err)
		return func() []mongodb.Tenant {
			tenants, err := find(ctx)
			require.NoError(t, err)
			return tenants
		}
	}
	insert := func(into *mongo.Collection, document bson.M) {
		_, err := into.InsertOne(ctx, document)
		require.NoError(t, err)
	}
	o := migrated(t, db, mongodb.Config{})
	o.subscribe("partner")
	newInbox(t, db, mongodb.InboxConfig{Collection: "out_in"})
	insert(db.Collection("out_early"), plain("a", nil))
	insert(db.Collection("out_foreign"), bson.M{"name": "a"})
	insert(db.Collection("out*"), plain("a", nil))
	require.NoError(t, db.CreateCollection(ctx, "out_empty"))
	assert.Equal(t, []mongodb.Tenant{
		{Database: db.Name(), Collection: "out_early"},
		{Database: db.Name(), Collection: "out_in", Kind: "inbox"},
		{Database: db.Name(), Collection: "outbox", Kind: "outbox"},
	}, finder(db.Name(), "out*")())

	find, first := finder(db.Name()+"*", "outbox"), []mongodb.Tenant{{Database: db.Name(), Collection: "outbox", Kind: "outbox"}}
	assert.Equal(t, first, find())
	second := sibling(t, db, "_b")
	insert(second.Collection("orders"), bson.M{})
	insert(sibling(t, db, "_foreign").Collection("outbox"), bson.M{"name": "a"})
	assert.Equal(t, slices.Concat(first, []mongodb.Tenant{{Database: second.Name(), Collection: "outbox"}}), find())
	migrated(t, second, mongodb.Config{})
	assert.Equal(t, slices.Concat(first, []mongodb.Tenant{{Database: second.Name(), Collection: "outbox", Kind: "outbox"}}), find())
	require.NoError(t, second.Drop(ctx))
	assert.Equal(t, 1, o.profile(func() {
		assert.Equal(t, first, find())
		_, err := o.IdleFor(ctx, time.Hour)
		require.NoError(t, err)
	}).Commands, "a tenant that is known costs only its IdleFor")

	_, err := mongodb.TenantFinder(db.Client(), "a.*", "outbox")
	wantBadSetting(t, err, "database")
}

func TestIndependentOfTheBacklogWhenIdleOrListingByPrefix(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	for _, status := range []evtoutbox.Status{evtoutbox.StatusScheduled, evtoutbox.StatusPending, evtoutbox.StatusAbandoned, evtoutbox.StatusPublished} {
		o.fill(string(status), 300, func(i int) bson.M { return storedAs(status, i) })
	}
	o.insert(plain("abc1", nil))
	spent := o.profile(func() {
		_, err := o.IdleFor(t.Context(), time.Hour)
		require.NoError(t, err)
		assert.Equal(t, []string{"abc1"}, o.listAll(evtoutbox.Filter{IDPrefix: "abc"}, 10))
	})
	assert.Less(t, spent.Keys+spent.Docs, 100)
}
