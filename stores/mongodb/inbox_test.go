package mongodb_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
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
	batch, err := in.Claim(in.tb.Context(), evtoutbox.ClaimRequest{Limit: 1, IDs: []string{id}, Lease: patience})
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
	in := newInbox(t, connect(t, testkit.MongoDB(t)), mongodb.InboxConfig{})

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

	t.Run("MarkSeen leaves the transaction usable", func(t *testing.T) {
		session, err := in.db.Client().StartSession()
		require.NoError(t, err)
		defer session.EndSession(t.Context())
		_, err = in.MarkSeen(t.Context(), session, "$seen")
		require.ErrorIs(t, err, evtoutbox.ErrNoTransaction)
		require.NoError(t, session.StartTransaction())
		for _, want := range []bool{false, true} {
			seen, err := in.MarkSeen(t.Context(), session, "$seen")
			require.NoError(t, err)
			assert.Equal(t, want, seen)
		}
		require.NoError(t, session.CommitTransaction(t.Context()))
	})
}
