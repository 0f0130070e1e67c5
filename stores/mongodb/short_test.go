package mongodb_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// short is a document with no status, and no priority unless one is given.
func short(id any, fields bson.M) bson.M {
	document := plain(id, fields)
	delete(document, "status")
	if _, given := fields["priority"]; !given {
		delete(document, "priority")
	}
	return document
}

// The kit's messages are made short before their transaction commits, but for every fifth.
func TestConformanceOfShortMessages(t *testing.T) {
	if os.Getenv("EVTOUTBOX_TEST_LONG") == "" {
		t.Skip("make test-long runs this")
	}
	t.Parallel()
	all := newDatabases(t)
	conformance.RunStoreConformance(t, conformance.StoreHarness{Retryable: isTransient, New: func(tb testing.TB, opts conformance.StoreOptions) conformance.StoreFixture {
		o := migrated(tb, all.borrow(tb), mongodb.Config{Retention: opts.Retention, Enqueue: opts.Enqueue})
		return o.fixture(func(ctx context.Context, session *mongo.Session, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
			receipts, err := o.Enqueue(ctx, session, msgs...)
			var ids []string
			for i, receipt := range receipts {
				if !receipt.Duplicate && i%5 != 4 {
					ids = append(ids, receipt.ID)
				}
			}
			if len(ids) > 0 {
				_, err = o.messages.UpdateMany(mongo.NewSessionContext(ctx, session), bson.M{"_id": bson.M{"$in": ids}},
					bson.A{bson.M{"$set": bson.M{"status": "$$REMOVE", "priority": bson.M{"$cond": bson.A{"$priority", "$priority", "$$REMOVE"}}}}})
			}
			return receipts, err
		})
	}})
}

func TestShortMessagesKeepTheirPlaces(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{Retention: time.Hour})
	o.insert(
		short("low", bson.M{"priority": -1}), short("k1", onKey("k")), plain("k2", onKey("k")),
		plain("k3", bson.M{"ordering_key": "k", "status": nil, "priority": nil}), short("high", bson.M{"priority": 1}), short("later", dueIn(time.Hour)))
	idle, err := o.IdleFor(t.Context(), time.Minute)
	require.NoError(t, err)
	assert.Zero(t, idle)
	assert.Equal(t, []string{"high", "k1", "k2", "k3", "low"}, o.drain())
	assert.Equal(t, evtoutbox.StatusPublished, o.record("k1").Status)
	assert.Equal(t, evtoutbox.StatusScheduled, o.record("later").Status)

	o.insert(short("failed", nil))
	batch := o.claim(evtoutbox.ClaimRequest{})
	require.Len(t, batch.Messages(), 1)
	require.NoError(t, batch.Messages()[0].Invalid)
	assert.Equal(t, 1, o.number(o.messages, bson.M{"status": nil}), "it was claimed with no write")
	require.NoError(t, batch.Fail(t.Context(), evtoutbox.Failure{Message: batch.Messages()[0]}))
	assert.Equal(t, []string{"failed"}, o.drain())

	_, err = o.messages.InsertOne(t.Context(), short("bad", bson.M{"topic": " a"}))
	require.ErrorContains(t, err, "topic must")
}

func TestShortMessagesThatCannotGoHideNoOther(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	o.insert(plain("head", bson.M{"ordering_key": "k", "status": "abandoned", "reason": "permanent"}))
	for name, fields := range map[string]bson.M{"skipped": {"topic": "down"}, "blocked": onKey("k"), "scheduled": dueIn(time.Hour)} {
		var crowd []bson.M
		for i := range 150 {
			crowd = append(crowd, short(fmt.Sprint(name, i), fields))
		}
		o.insert(slices.Concat(crowd, []bson.M{short("free", nil)})...)
		batch := o.claim(evtoutbox.ClaimRequest{SkipTopics: []string{"down"}})
		require.Equal(t, []string{"free"}, idsIn(batch), name)
		require.NoError(t, ackAll(t.Context(), batch))
	}
}

func TestAnOpenCancelOfAShortMessageHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	ctx, stop := context.WithTimeout(t.Context(), patience/2) // The server ends the transaction later.
	defer stop()
	for name, cancel := range map[string]canceller{"Go": cancelInGo, "the spec": cancelByTheSpec} {
		o.insert(short(name, dueIn(time.Hour)), short("other", nil))
		tx := o.begin()
		cancelled, err := cancel(o, tx, name)
		require.NoError(t, err)
		require.True(t, cancelled, name)
		batch, err := o.Claim(ctx, evtoutbox.ClaimRequest{Limit: 10})
		require.NoError(t, err)
		require.Equal(t, []string{"other"}, idsIn(batch), name)
		require.NoError(t, ackAll(ctx, batch))
		require.NoError(t, tx.CommitTransaction(ctx))
		assert.Zero(t, o.number(o.messages, bson.M{}))
	}
}

func TestAUserWhoCannotChangeTheValidatorStillMigrates(t *testing.T) {
	t.Parallel()
	ctx, url := t.Context(), mongotest.WithAuth(t)
	root := unmigrated(t, connect(t, url), mongodb.Config{})
	scripts, err := mongodb.Migrations(mongodb.Config{})
	require.NoError(t, err)
	root.runScript(scripts[0])
	readWrite := newUser(t, url, root.db, "service", bson.A{
		grant(root.db.Name(), "", "find", "insert", "update", "remove", "listIndexes", "listCollections", "createCollection", "createIndex"),
	})

	service := migrated(t, readWrite, mongodb.Config{})
	require.NoError(t, service.Check(ctx))
	_, err = service.messages.InsertOne(ctx, short("a", nil))
	require.ErrorContains(t, err, "status")
	require.NoError(t, root.Migrate(ctx))
	for _, o := range []*outbox{service, migrated(t, readWrite, mongodb.Config{Collection: "fresh"})} {
		o.insert(short("a", nil))
		assert.Equal(t, []string{"a"}, o.drain())
	}
}
