package mongodb_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

func (o *outbox) session() *mongo.Session {
	session, err := o.db.Client().StartSession()
	require.NoError(o.tb, err)
	o.tb.Cleanup(func() { session.EndSession(context.Background()) })
	return session
}

func TestAtomicNeedsARunningTransaction(t *testing.T) {
	o := newOutbox(t, mongodb.Config{})
	for _, session := range []*mongo.Session{nil, o.session()} {
		_, err := o.Enqueue(t.Context(), session, evtoutbox.Message{Topic: "orders"})
		require.ErrorIs(t, err, evtoutbox.ErrNoTransaction)
	}
	assert.Zero(t, o.number(o.messages, bson.M{}))
}

func TestAtomicWhenTheCallbackRunsTwice(t *testing.T) {
	o := newOutbox(t, mongodb.Config{})
	producer, err := mongodb.NewProducer(o.db.Name(), mongodb.Config{})
	require.NoError(t, err)
	var (
		session, runs = o.session(), 0
		receipts      []evtoutbox.Receipt
	)
	_, err = session.WithTransaction(t.Context(), func(context.Context) (any, error) {
		// The outer context does not carry the session.
		_, err := producer.Enqueue(t.Context(), session, evtoutbox.Message{Topic: "orders"})
		require.NoError(t, err)
		if runs++; runs == 1 {
			o.insert(plain("raced", nil)) // After the snapshot, so it is a write conflict.
		}
		receipts, err = producer.Enqueue(t.Context(), session, evtoutbox.Message{ID: "raced", Topic: "orders"})
		return nil, err
	})
	require.NoError(t, err)
	assert.Equal(t, 2, runs)
	assert.Equal(t, []evtoutbox.Receipt{{ID: "raced", Duplicate: true}}, receipts)
	assert.Len(t, o.drain(), 2)
}

func TestAtomicWhenAClaimIsGivenTheTransactionsContext(t *testing.T) {
	o := newOutbox(t, mongodb.Config{})
	session := o.session()
	require.NoError(t, session.StartTransaction())
	ctx := mongo.NewSessionContext(t.Context(), session)
	_, err := o.Enqueue(ctx, session, evtoutbox.Message{ID: "uncommitted", Topic: "orders"})
	require.NoError(t, err)

	batch, err := o.Claim(ctx, evtoutbox.ClaimRequest{Limit: 1, IDs: []string{"uncommitted"}})
	require.NoError(t, err)
	assert.Empty(t, batch.Messages())
}

func TestIdempotentWithAnIDFromTheHook(t *testing.T) {
	o := newOutbox(t, mongodb.Config{Enqueue: evtoutbox.EnqueueConfig{Hook: func(_ context.Context, msg *evtoutbox.Message) error {
		msg.ID = "fixed"
		return nil
	}}})
	for _, duplicate := range []bool{false, true} {
		receipts, err := o.enqueue(evtoutbox.Message{Topic: "orders"})
		require.NoError(t, err)
		assert.Equal(t, []evtoutbox.Receipt{{ID: "fixed", Duplicate: duplicate}}, receipts)
	}
}
