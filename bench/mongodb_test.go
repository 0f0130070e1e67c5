package bench

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

type mongoDatabase struct {
	db  *mongo.Database
	url string
}

func openMongoDB(b *testing.B) database {
	b.Helper()
	address, err := url.Parse(testkit.MongoDB(b))
	require.NoError(b, err)
	client, err := mongo.Connect(options.Client().ApplyURI(address.String()))
	require.NoError(b, err)
	b.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	return mongoDatabase{client.Database(strings.TrimPrefix(address.Path, "/")), address.String()}
}

func (m mongoDatabase) flags() []string { return []string{"--store", m.url} }

func (m mongoDatabase) fill(b *testing.B, collection string, count int, document func(n int) bson.D) {
	b.Helper()
	var documents []bson.D
	for n := range count {
		if documents = append(documents, document(n)); len(documents) == 1000 || n == count-1 {
			_, err := m.db.Collection(collection).InsertMany(b.Context(), documents)
			require.NoError(b, err)
			documents = documents[:0]
		}
	}
}

func (m mongoDatabase) fillOutbox(b *testing.B, size backlog) evtoutbox.Store {
	b.Helper()
	require.NoError(b, m.db.Drop(b.Context()))
	store, err := mongodb.New(m.db, mongodb.Config{})
	require.NoError(b, err)
	require.NoError(b, store.Migrate(b.Context()))
	body := payload(size.payloadBytes)
	m.fill(b, "outbox", size.messages, func(n int) bson.D {
		return bson.D{
			{Key: "topic", Value: topic}, {Key: "payload", Value: body}, {Key: "ordering_key", Value: fmt.Sprint("order-", n%size.keys)},
			{Key: "priority", Value: 0}, {Key: "status", Value: "pending"}, {Key: "seq", Value: bson.Timestamp{}},
		}
	})
	return store
}

func (m mongoDatabase) fillTextbook(b *testing.B) func(context.Context, publishBatch) (int, error) {
	b.Helper()
	require.NoError(b, m.db.Drop(b.Context()))
	collection := m.db.Collection("textbook")
	_, err := collection.Indexes().CreateOne(b.Context(), mongo.IndexModel{Keys: bson.D{{Key: "status", Value: 1}, {Key: "_id", Value: 1}}})
	require.NoError(b, err)
	body := payload(payloadBytes)
	m.fill(b, "textbook", drainSize, func(int) bson.D {
		return bson.D{{Key: "topic", Value: topic}, {Key: "payload", Value: body}, {Key: "status", Value: "pending"}}
	})

	return func(ctx context.Context, publish publishBatch) (int, error) {
		cursor, err := collection.Find(ctx, bson.M{"status": "pending"},
			options.Find().SetSort(bson.M{"_id": 1}).SetLimit(textbookBatch).SetBatchSize(textbookBatch))
		if err != nil {
			return 0, err
		}
		var found []struct {
			ID      bson.ObjectID `bson:"_id"`
			Topic   string        `bson:"topic"`
			Payload []byte        `bson:"payload"`
		}
		if err := cursor.All(ctx, &found); err != nil {
			return 0, err
		}
		ids, msgs := make([]bson.ObjectID, len(found)), make([]textbookMessage, len(found))
		for i, document := range found {
			ids[i], msgs[i] = document.ID, textbookMessage{id: document.ID.Hex(), topic: document.Topic, payload: document.Payload}
		}
		batch := bson.M{"_id": bson.M{"$in": ids}}
		if _, err := collection.UpdateMany(ctx, batch, bson.M{"$set": bson.M{"status": "processing"}}); err != nil {
			return 0, err
		}
		if err := publish(ctx, msgs); err != nil {
			return 0, err
		}
		_, err = collection.DeleteMany(ctx, batch)
		return len(ids), err
	}
}

func (m mongoDatabase) newConsumer(b *testing.B) consumer {
	b.Helper()
	require.NoError(b, m.db.Drop(b.Context()))
	require.NoError(b, m.db.CreateCollection(b.Context(), "accounts"))
	require.NoError(b, m.db.CreateCollection(b.Context(), "entries"))
	inbox, err := mongodb.NewInbox(m.db, mongodb.InboxConfig{MaxHandlers: handlers})
	require.NoError(b, err)
	require.NoError(b, inbox.Migrate(b.Context()))
	handle := func(ctx context.Context, _ *mongo.Session, msg evtoutbox.ClaimedMessage) error {
		if _, err := m.db.Collection("entries").InsertOne(ctx, bson.M{"_id": msg.ID, "body": msg.Payload}); err != nil {
			return err
		}
		_, err := m.db.Collection("accounts").UpdateByID(ctx, msg.Key, bson.M{"$inc": bson.M{"balance": 1}}, options.UpdateOne().SetUpsert(true))
		return err
	}
	return consumer{inbox: inbox, handler: inbox.Handler(handle), bare: func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		return m.db.Client().UseSession(ctx, func(ctx context.Context) error {
			session := mongo.SessionFromContext(ctx)
			_, err := session.WithTransaction(ctx, func(ctx context.Context) (any, error) { return nil, handle(ctx, session, msg) })
			return err
		})
	}}
}
