package mongodb_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

func dueIn(delay time.Duration) bson.M { return bson.M{"deliver_after": time.Now().Add(delay)} }

// cancel commits a transaction of its own.
func (o *outbox) cancel(id string) (outcome evtoutbox.CancelOutcome, err error) {
	err = o.transact(o.tb.Context(), func(ctx context.Context, session *mongo.Session) error {
		report, err := o.Cancel(ctx, session, id)
		if err == nil {
			outcome = report[0].Outcome
		}
		return err
	})
	return outcome, err
}

// A canceller reports whether it cancelled the message.
type canceller func(o *outbox, tx *mongo.Session, id string) (bool, error)

func cancelInGo(o *outbox, tx *mongo.Session, id string) (bool, error) {
	report, err := o.Cancel(o.tb.Context(), tx, id)
	return err == nil && report[0].Outcome == evtoutbox.Cancelled, err
}

// cancelByTheSpec does as a producer in another language.
func cancelByTheSpec(o *outbox, tx *mongo.Session, id string) (bool, error) {
	ctx := mongo.NewSessionContext(o.tb.Context(), tx)
	var deleted struct {
		Seq   bson.Timestamp
		Epoch int
	}
	err := o.messages.FindOneAndDelete(ctx, bson.M{
		"_id": id, "status": bson.M{"$in": bson.A{"pending", nil}}, "deliver_after": bson.M{"$type": "date"}, "started": nil, "replays": nil,
		"$expr": bson.M{"$gt": bson.A{"$deliver_after", "$$NOW"}},
	}).Decode(&deleted)
	if errors.Is(err, mongo.ErrNoDocuments) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	hold, ticket := bson.NewObjectID(), bson.D{{Key: "_id", Value: id}, {Key: "seq", Value: deleted.Seq}, {Key: "epoch", Value: deleted.Epoch}}
	if _, err = o.claims.InsertOne(ctx, bson.M{"_id": hold, "repair": true, "tickets": bson.A{ticket}}); err == nil {
		_, err = o.claims.DeleteOne(ctx, bson.M{"_id": hold})
	}
	return err == nil, err
}

func (o *outbox) begin() *mongo.Session {
	session := o.session()
	require.NoError(o.tb, session.StartTransaction())
	return session
}

func (o *outbox) awaitDue(id string) {
	require.Eventually(o.tb, func() bool { return o.record(id).Status == evtoutbox.StatusPending }, patience, tick)
}

// openCancelOfOneNowDue tries again with more time if the machine is too slow.
func (o *outbox) openCancelOfOneNowDue(cancel canceller) (tx *mongo.Session, id string) {
	for lead := 200 * time.Millisecond; ; lead *= 2 {
		require.Less(o.tb, lead, patience)
		id, tx = fmt.Sprint("due in ", lead), o.begin()
		o.insert(plain(id, dueIn(lead)))
		cancelled, err := cancel(o, tx, id)
		require.NoError(o.tb, err)
		if cancelled {
			o.awaitDue(id)
			return tx, id
		}
		require.NoError(o.tb, tx.AbortTransaction(o.tb.Context()))
		_, err = o.Erase(o.tb.Context(), o.record(id))
		require.NoError(o.tb, err)
	}
}

func TestCancelledIsPassedOverByEveryClaim(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	for name, cancel := range map[string]canceller{"Go": cancelInGo, "the spec": cancelByTheSpec} {
		tx, id := o.openCancelOfOneNowDue(cancel)
		ctx, stop := context.WithTimeout(t.Context(), patience/2) // The server ends the transaction later.
		defer stop()
		for _, req := range []evtoutbox.ClaimRequest{{}, {IDs: []string{id, "other"}}, {Only: &evtoutbox.TopicPattern{Pattern: "*"}}} {
			o.insert(plain("other", dueIn(0)))
			o.awaitDue("other")
			req.Limit = 10
			batch, err := unmigrated(t, o.db, mongodb.Config{}).Claim(ctx, req)
			require.NoError(t, err, name)
			assert.Equal(t, []string{"other"}, idsIn(batch), name)
			require.NoError(t, ackAll(ctx, batch))
		}

		o.fill("skipped", 2*crowd, func(int) bson.M { return dueIn(0) })
		o.awaitDue(fmt.Sprintf("skipped%06d", 2*crowd-1))
		// A pass has only so much time to find the locked message, and less than a crowd is left where it is.
		for o.number(o.messages, bson.M{"status": "shelved"}) <= crowd {
			require.NoError(t, ctx.Err(), "%s: a crowd was not shelved", name)
			o.setAside(evtoutbox.ClaimRequest{SkipTopics: []string{"orders"}})
		}
		assert.Len(t, o.drain(), 2*crowd, name)

		// A relay that does not look for locks cannot have the ticket.
		stored, err := o.messages.FindOne(ctx, bson.M{"_id": id}).Raw()
		require.NoError(t, err)
		rival := o.begin()
		_, err = o.claims.InsertOne(mongo.NewSessionContext(ctx, rival),
			bson.M{"tickets": bson.A{bson.D{{Key: "_id", Value: id}, {Key: "seq", Value: stored.Lookup("seq")}, {Key: "epoch", Value: 0}}}})
		assert.True(t, isTransient(err), "%s: %v", name, err)

		require.NoError(t, tx.AbortTransaction(ctx))
		assert.Equal(t, []string{id}, o.drain(), name)
	}
}

func TestCancelledInGreatNumbersHideNoOtherMessage(t *testing.T) {
	if testing.Short() {
		t.Skip("make test-full runs this")
	}
	t.Parallel()
	const many = 2100 // More than a claim reads of a timer.
	ctx, o := t.Context(), newOutbox(t, mongodb.Config{})
	due, written := time.Now().Add(-time.Minute), uint32(time.Now().Add(-time.Hour).Unix())
	o.fill("m", many+1, func(i int) bson.M {
		return bson.M{"deliver_after": due, "seq": bson.Timestamp{T: written, I: uint32(i)}}
	})
	other, tx := fmt.Sprintf("m%06d", many), o.begin()
	_, err := o.messages.DeleteMany(mongo.NewSessionContext(ctx, tx), bson.M{"_id": bson.M{"$lt": other}}) // As a cancel did in time.
	require.NoError(t, err)
	claimed := idsIn(o.claim(evtoutbox.ClaimRequest{}))
	require.True(t, slices.Equal([]string{other}, claimed), "%d were claimed", len(claimed))
	require.NoError(t, tx.AbortTransaction(ctx))
	assert.Len(t, o.drain(), many)
}

func TestCancelledInATransactionThatBeganEarlier(t *testing.T) {
	t.Parallel()
	ctx, o := t.Context(), newOutbox(t, mongodb.Config{})
	for name, c := range map[string]struct {
		stored    bool
		meanwhile func(id string)
	}{
		"enqueued since": {false, func(id string) { o.insert(plain(id, dueIn(time.Hour))) }},
		"claimed by a clock that was ahead": {true, func(id string) {
			stored, err := o.messages.FindOne(ctx, bson.M{"_id": id}).Raw()
			require.NoError(t, err)
			_, err = o.claims.InsertOne(ctx, bson.M{"tickets": bson.A{bson.D{{Key: "_id", Value: id}, {Key: "seq", Value: stored.Lookup("seq")}, {Key: "epoch", Value: 0}}}})
			require.NoError(t, err)
		}},
		"gone since": {true, func(id string) {
			o.run(fmt.Sprintf(`{"delete": "outbox", "deletes": [{"q": {"_id": %q}, "limit": 1}]}`, id))
		}},
	} {
		if c.stored {
			o.insert(plain(name, dueIn(time.Hour)))
		}
		tx := o.begin()
		_, err := o.Enqueue(ctx, tx, evtoutbox.Message{Topic: "orders"})
		require.NoError(t, err)
		c.meanwhile(name)
		_, err = o.Cancel(ctx, tx, name)
		assert.True(t, isTransient(err), "%s: %v", name, err)
	}
	for id, want := range map[string]evtoutbox.CancelOutcome{
		"enqueued since": evtoutbox.Cancelled, "claimed by a clock that was ahead": evtoutbox.CancelTooLate, "gone since": evtoutbox.CancelNotFound,
	} {
		outcome, err := o.cancel(id)
		require.NoError(t, err)
		assert.Equal(t, want, outcome, id)
	}
}

func TestCancelledAndOpenWhileASubscriptionIsAdded(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	o.insert(plain("later", dueIn(time.Hour)))
	tx := o.begin()
	cancelled, err := cancelInGo(o, tx, "later")
	require.NoError(t, err)
	require.True(t, cancelled)

	subscribed := make(chan error, 1)
	go func() { subscribed <- o.Subscribe(t.Context(), evtoutbox.Subscription{Name: "partner", Topic: "*"}) }()
	require.Eventually(t, func() bool {
		cursor, err := o.db.Client().Database("admin").Aggregate(t.Context(), bson.A{
			bson.M{"$currentOp": bson.M{}}, bson.M{"$match": bson.M{"command.collMod": "outbox.claims", "appName": o.db.Name(), "waitingForLock": true}},
		})
		return err == nil && cursor.RemainingBatchLength() > 0
	}, patience, 5*tick)
	o.insert(plain("a", nil))
	assert.Equal(t, []string{"a"}, o.drain())
	require.NoError(t, tx.CommitTransaction(t.Context()), "the claim did not wait for the server to end it")
	require.NoError(t, <-subscribed)
}
