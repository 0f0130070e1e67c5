package mongodb_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// inbox is a migrated inbox, beside a collection for its handlers' effects.
type inbox struct {
	*mongodb.Inbox

	tb      testing.TB
	db      *mongo.Database
	effects *mongo.Collection
}

func newInbox(tb testing.TB, db *mongo.Database, cfg mongodb.InboxConfig) *inbox {
	tb.Helper()
	store, err := mongodb.NewInbox(db, cfg)
	require.NoError(tb, err)
	require.NoError(tb, store.Migrate(tb.Context()))
	require.NoError(tb, db.CreateCollection(tb.Context(), "effects"))
	return &inbox{Inbox: store, tb: tb, db: db, effects: db.Collection("effects")}
}

// claimNew receives a message and claims it.
func (in *inbox) claimNew(id string) evtoutbox.ClaimedMessage {
	in.tb.Helper()
	_, err := in.Receive(in.tb.Context(), evtoutbox.Message{ID: id, Topic: "orders"})
	require.NoError(in.tb, err)
	return in.claimByID(id, time.Hour)
}

func (in *inbox) claimByID(id string, lease time.Duration) evtoutbox.ClaimedMessage {
	in.tb.Helper()
	batch, err := in.Claim(in.tb.Context(), evtoutbox.ClaimRequest{Limit: 1, IDs: []string{id}, Lease: lease})
	require.NoError(in.tb, err)
	require.Len(in.tb, batch.Messages(), 1)
	return batch.Messages()[0]
}

func (in *inbox) leaveEffect(ctx context.Context, _ *mongo.Session, msg evtoutbox.ClaimedMessage) error {
	_, err := in.effects.InsertOne(ctx, bson.M{"of": msg.ID})
	return err
}

func (in *inbox) effectsOf(id string) int {
	in.tb.Helper()
	count, err := in.effects.CountDocuments(in.tb.Context(), bson.M{"of": id})
	require.NoError(in.tb, err)
	return int(count)
}

func TestInbox(t *testing.T) {
	in := newInbox(t, connect(t, mongotest.Database(t)), mongodb.InboxConfig{})

	t.Run("a handler's work commits once", func(t *testing.T) {
		msg := in.claimNew("once")
		require.NoError(t, in.Handler(in.leaveEffect).Publish(t.Context(), msg))
		require.ErrorIs(t, in.Handler(in.leaveEffect).Publish(t.Context(), msg), evtoutbox.ErrClaimLost)
		assert.Equal(t, 1, in.effectsOf("once"))

		arrivals, err := in.Receive(t.Context(), evtoutbox.Message{ID: "new", Topic: "orders"}, msg.Message, evtoutbox.Message{ID: "bad"})
		require.NoError(t, err)
		assert.Equal(t, evtoutbox.ArrivalNew, arrivals[0].State)
		assert.Equal(t, evtoutbox.ArrivalProcessed, arrivals[1].State)
		assert.Equal(t, evtoutbox.ArrivalSetAside, arrivals[2].State)
	})

	t.Run("a write conflict is retried though the handler keeps only its text", func(t *testing.T) {
		write := func(ctx context.Context) error {
			_, err := in.effects.UpdateByID(ctx, "flattened", bson.M{"$inc": bson.M{"n": 1}}, options.UpdateOne().SetUpsert(true))
			return err
		}
		rival := beginOn(t, in.db)
		require.NoError(t, write(mongo.NewSessionContext(t.Context(), rival)))
		require.NoError(t, in.Handler(func(ctx context.Context, _ *mongo.Session, _ evtoutbox.ClaimedMessage) error {
			if err := write(ctx); err != nil {
				require.NoError(t, rival.CommitTransaction(t.Context()))
				return errors.New("book the order: " + err.Error())
			}
			return nil
		}).Publish(t.Context(), in.claimNew("flattened")))
	})

	t.Run("a write conflict is retried, until the deadline", func(t *testing.T) {
		write := func(ctx context.Context) error {
			_, err := in.effects.UpdateByID(ctx, "contended", bson.M{"$inc": bson.M{"n": 1}}, options.UpdateOne().SetUpsert(true))
			return err
		}
		rival := beginOn(t, in.db)
		require.NoError(t, write(mongo.NewSessionContext(t.Context(), rival)))
		msg, runs := in.claimNew("conflicts"), 0
		publish := func(ctx context.Context, onThirdRun func()) error {
			runs = 0
			return in.Handler(func(ctx context.Context, session *mongo.Session, msg evtoutbox.ClaimedMessage) error {
				require.NoError(t, in.leaveEffect(ctx, session, msg))
				err := write(ctx)
				if runs++; runs == 3 {
					onThirdRun()
				}
				return err
			}).Publish(ctx, msg)
		}
		ctx, cancel := context.WithCancel(t.Context())
		err := publish(ctx, cancel)
		require.ErrorContains(t, err, "WriteConflict")
		require.NotErrorIs(t, err, evtoutbox.ErrUnavailable)

		require.NoError(t, publish(t.Context(), func() { require.NoError(t, rival.CommitTransaction(t.Context())) }))
		assert.Equal(t, 4, runs)
		assert.Equal(t, 1, in.effectsOf("conflicts"))
	})

	t.Run("a commit of unknown outcome is repeated, without the handler", func(t *testing.T) {
		msg, runs := in.claimNew("unknown"), 0
		runAsAdmin(t, in.db, bson.D{
			{Key: "configureFailPoint", Value: "failCommand"},
			{Key: "mode", Value: bson.M{"times": 3}},
			{Key: "data", Value: bson.M{
				"failCommands": bson.A{"commitTransaction"}, "appName": in.db.Name(),
				"writeConcernError": bson.M{"code": 64, "errmsg": "waiting for replication timed out"},
			}},
		})
		require.NoError(t, in.Handler(func(ctx context.Context, session *mongo.Session, msg evtoutbox.ClaimedMessage) error {
			runs++
			return in.leaveEffect(ctx, session, msg)
		}).Publish(t.Context(), msg))
		assert.Equal(t, 1, runs)
		assert.Equal(t, 1, in.effectsOf("unknown"))
	})

	t.Run("a handler that ignores an error is told so", func(t *testing.T) {
		err := in.Handler(func(ctx context.Context, _ *mongo.Session, _ evtoutbox.ClaimedMessage) error {
			_, _ = in.effects.InsertMany(ctx, []bson.M{{"_id": 1, "of": "ignores"}, {"_id": 1}})
			return nil
		}).Publish(t.Context(), in.claimNew("ignores"))
		require.ErrorContains(t, err, "must return every error")
		assert.Zero(t, in.effectsOf("ignores"))
	})

	t.Run("a handler that commits is told so", func(t *testing.T) {
		err := in.Handler(func(ctx context.Context, session *mongo.Session, _ evtoutbox.ClaimedMessage) error {
			return session.CommitTransaction(ctx)
		}).Publish(t.Context(), in.claimNew("commits"))
		require.ErrorIs(t, err, evtoutbox.ErrPermanent)
	})

	t.Run("leased/a dead handler's lock holds up no other claim", func(t *testing.T) {
		const claims = 8 // Recovery meets them in a random order.
		for i := range claims {
			_, err := in.Receive(t.Context(), evtoutbox.Message{ID: fmt.Sprint("stuck-", i), Topic: "stuck"})
			require.NoError(t, err)
			in.claimByID(fmt.Sprint("stuck-", i), time.Nanosecond)
		}
		dead := beginOn(t, in.db)
		_, err := in.db.Collection("inbox").UpdateMany(mongo.NewSessionContext(t.Context(), dead),
			bson.M{"topic": "stuck", "_id": bson.M{"$lt": "stuck-4"}}, bson.M{"$set": bson.M{"epoch": 1}})
		require.NoError(t, err)
		freed := make(chan int)
		go func() {
			count, err := in.RecoverStuck(t.Context())
			assert.NoError(t, err)
			freed <- count
		}()
		assert.Eventually(t, func() bool {
			page, err := in.List(t.Context(), evtoutbox.ListRequest{Limit: claims, Filter: evtoutbox.Filter{Topic: "stuck", Statuses: only(evtoutbox.StatusPending)}})
			return err == nil && len(page.Records) == claims/2
		}, patience/2, tick)
		require.NoError(t, dead.AbortTransaction(t.Context()))
		assert.Equal(t, claims, <-freed)
	})

	t.Run("a call larger than one command keeps its order", func(t *testing.T) {
		var msgs []evtoutbox.Message
		for _, id := range []string{"z", "y", "once", "x"} {
			msgs = append(msgs, evtoutbox.Message{ID: id, Topic: "orders", Payload: make([]byte, 5<<20)})
		}
		arrivals, err := in.Receive(t.Context(), msgs...)
		require.NoError(t, err)
		assert.Equal(t, evtoutbox.ArrivalProcessed, arrivals[2].State)
		page, err := in.List(t.Context(), evtoutbox.ListRequest{Limit: 9, Filter: evtoutbox.Filter{IDs: []string{"x", "y", "z"}}})
		require.NoError(t, err)
		assert.Equal(t, []string{"z", "y", "x"}, idsOf(page.Records))
	})
}

func beginOn(t *testing.T, db *mongo.Database) *mongo.Session {
	session, err := db.Client().StartSession()
	require.NoError(t, err)
	t.Cleanup(func() { session.EndSession(context.Background()) })
	require.NoError(t, session.StartTransaction())
	return session
}

func TestOutageOfAnInboxsDatabase(t *testing.T) {
	t.Parallel()
	address, err := url.Parse(mongotest.Database(t))
	require.NoError(t, err)
	proxy := testkit.NewProxy(t, address.Host)
	address.Host = proxy.Addr()
	in := newInbox(t, connect(t, address.String()), mongodb.InboxConfig{})
	msg := in.claimNew("a")

	late, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	err = in.Handler(in.leaveEffect).Publish(late, msg)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NotErrorIs(t, err, evtoutbox.ErrUnavailable, "a handler that is merely slow uses its budget")

	proxy.Swallow()
	defer proxy.Cut()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, in.Handler(in.leaveEffect).Publish(ctx, msg), evtoutbox.ErrUnavailable)
}

func TestSeenIDsArePurgedWithNoRelay(t *testing.T) {
	t.Parallel()
	in := newInbox(t, connect(t, mongotest.Database(t)), mongodb.InboxConfig{})
	o := unmigrated(t, in.db, mongodb.Config{Collection: "inbox"})
	o.fill("old", 1500, func(int) bson.M { return bson.M{"status": "published", "expires_at": time.Now().Add(-time.Hour)} })
	o.insert(plain("unprocessed", nil))

	// The transaction is older than the purge, and marks an ID that the purge takes.
	session := beginOn(t, in.db)
	_, err := in.MarkSeen(t.Context(), session, "new")
	require.NoError(t, err)
	require.Eventually(t, func() bool { return o.number(o.messages, bson.M{}) == 1 }, patience/4, tick)
	_, err = in.MarkSeen(t.Context(), session, "old000000")
	require.NoError(t, err)
	require.NoError(t, session.CommitTransaction(t.Context()))
	assert.Equal(t, 2, o.number(o.messages, bson.M{}))
}
