package bench

import (
	"cmp"
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

type mongoServer struct {
	url, release string
	admin        *mongo.Database
}

func openMongoDB(b *testing.B) mongoServer {
	b.Helper()
	m := mongoServer{url: mongoURL}
	if m.url == "" {
		m.url = mongotest.Database(b)
	}
	m.admin = connectMongo(b, options.Client().ApplyURI(m.url)).Database("admin")
	var build struct{ Version string }
	require.NoError(b, m.admin.RunCommand(interrupted, bson.M{"buildInfo": 1}).Decode(&build), "is BENCH_MONGODB_URL right?")
	m.release = build.Version
	return m
}

func connectMongo(t testing.TB, opts *options.ClientOptions) *mongo.Client {
	t.Helper()
	client, err := mongo.Connect(opts)
	require.NoError(t, err, "is BENCH_MONGODB_URL right?")
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	return client
}

func (m mongoServer) version() string { return "MongoDB " + m.release }

func (m mongoServer) cpu(t testing.TB) (time.Duration, bool) {
	var status struct {
		Times struct {
			User   int64 `bson:"user_time_us"`
			System int64 `bson:"system_time_us"`
		} `bson:"extra_info"`
	}
	err := m.admin.RunCommand(t.Context(), bson.M{"serverStatus": 1}).Decode(&status)
	return time.Duration(status.Times.User+status.Times.System) * time.Microsecond, err == nil && status.Times.User > 0
}

// urlOf points the server's URL at another database, and logs in as before.
func (m mongoServer) urlOf(database string) string {
	address, query, _ := strings.Cut(m.url, "?")
	scheme, rest, _ := strings.Cut(address, "://")
	hosts, given, _ := strings.Cut(rest, "/")
	if strings.Contains(hosts, "@") && !strings.Contains(strings.ToLower(query), "authsource=") {
		query = strings.TrimPrefix(query+"&authSource="+cmp.Or(given, "admin"), "&")
	}
	return scheme + "://" + hosts + "/" + database + "?" + query
}

type mongoDatabase struct {
	*mongo.Database

	placesOrders bool
}

func (m mongoServer) newDatabase(t testing.TB, s site) mongoDatabase {
	t.Helper()
	db := connectMongo(t, options.Client().ApplyURI(m.url).SetDialer(newDialer(t, s.roundTrip, s.trips))).Database(scratchName())
	t.Cleanup(func() { assert.NoError(t, db.Drop(context.Background())) })
	d := mongoDatabase{db, s.placesOrders}
	if s.placesOrders {
		require.NoError(t, db.CreateCollection(t.Context(), "orders"))
		d.fill(t, "customers", customers, func(n int) bson.D { return bson.D{{Key: "_id", Value: int64(n)}, {Key: "spent", Value: 0}} })
	}
	return d
}

func (db mongoDatabase) fill(t testing.TB, collection string, count int, document func(n int) bson.D) {
	t.Helper()
	var documents []bson.D
	for n := range count {
		if documents = append(documents, document(n)); len(documents) == 5000 || n == count-1 {
			_, err := db.Collection(collection).InsertMany(t.Context(), documents)
			require.NoError(t, err)
			documents = documents[:0]
		}
	}
}

func (db mongoDatabase) counter(collection string) func(testing.TB) int {
	return func(t testing.TB) int {
		documents, err := db.Collection(collection).CountDocuments(t.Context(), bson.D{})
		require.NoError(t, err)
		return int(documents)
	}
}

func (db mongoDatabase) commit(ctx context.Context, committing func(), write func(context.Context, *mongo.Session) error) error {
	return db.Client().UseSession(ctx, func(ctx context.Context) error {
		session := mongo.SessionFromContext(ctx)
		_, err := session.WithTransaction(ctx, func(ctx context.Context) (any, error) {
			defer committing()
			if err := db.placeOrder(ctx); err != nil {
				return nil, err
			}
			return nil, write(ctx, session)
		})
		return err
	})
}

func (db mongoDatabase) placeOrder(ctx context.Context) error {
	if !db.placesOrders {
		return nil
	}
	customer := nextCustomer()
	if _, err := db.Collection("customers").UpdateByID(ctx, customer, bson.M{"$inc": bson.M{"spent": 5}}); err != nil {
		return err
	}
	_, err := db.Collection("orders").InsertOne(ctx, bson.M{"customer": customer, "total": 5})
	return err
}

// fillOutbox inserts a backlog, whose documents all have these further fields.
func (db mongoDatabase) fillOutbox(t testing.TB, size backlog, fields bson.M) {
	t.Helper()
	common := bson.D{
		{Key: "topic", Value: size.topic}, {Key: "payload", Value: payload(size.payloadBytes)}, {Key: "priority", Value: 0}, {Key: "seq", Value: bson.Timestamp{}},
	}
	for name, value := range fields {
		common = append(common, bson.E{Key: name, Value: value})
	}
	db.fill(t, "outbox", size.messages, func(n int) bson.D { return append(bson.D{{Key: "ordering_key", Value: size.key(n)}}, common...) })
}

func (db mongoDatabase) insertSettled(t testing.TB, size backlog, state settled) {
	t.Helper()
	fields := bson.M{"status": "abandoned", "reason": "permanent", "last_error": "refused", "failed": 1}
	if now := time.Now(); !state.abandoned {
		fields = bson.M{"status": "published", "frees_key": true, "published_at": now, "expires_at": now.Add(state.expiresIn)}
	}
	fields["outcome"], fields["epoch"], fields["started"], fields["finished"] = fields["status"], 1, 1, 1
	db.fillOutbox(t, size, fields)
}

func (m mongoServer) outbox(t testing.TB, s site, retention time.Duration) *outbox {
	t.Helper()
	db := m.newDatabase(t, s)
	cfg := mongodb.Config{Retention: retention}
	store, err := mongodb.New(db.Database, cfg)
	require.NoError(t, err)
	require.NoError(t, store.Migrate(t.Context()))
	return &outbox{
		store:         store,
		reopen:        func() (evtoutbox.Store, error) { return mongodb.New(db.Database, cfg) },
		flags:         []string{"--store", m.urlOf(db.Name())},
		count:         db.counter("outbox"),
		insert:        func(t testing.TB, size backlog) { db.fillOutbox(t, size, bson.M{"status": "pending"}) },
		insertSettled: db.insertSettled,
		enqueue: func(ctx context.Context, committing func(), msgs ...evtoutbox.Message) error {
			return db.commit(ctx, committing, func(ctx context.Context, session *mongo.Session) error {
				_, err := store.Enqueue(ctx, session, msgs...)
				return err
			})
		},
	}
}

func (m mongoServer) textbook(t testing.TB, s site) *textbook {
	t.Helper()
	db := m.newDatabase(t, s)
	collection := db.Collection("textbook")
	_, err := collection.Indexes().CreateOne(t.Context(), mongo.IndexModel{Keys: bson.D{{Key: "status", Value: 1}, {Key: "_id", Value: 1}}})
	require.NoError(t, err)
	document := func(topic string, body []byte) bson.D {
		return bson.D{{Key: "topic", Value: topic}, {Key: "payload", Value: body}, {Key: "status", Value: "pending"}}
	}
	return &textbook{
		count: db.counter("textbook"),
		insert: func(t testing.TB, size backlog) {
			body := payload(size.payloadBytes)
			db.fill(t, "textbook", size.messages, func(int) bson.D { return document(size.topic, body) })
		},
		enqueue: func(ctx context.Context, msg evtoutbox.Message, committing func()) error {
			return db.commit(ctx, committing, func(ctx context.Context, _ *mongo.Session) error {
				_, err := collection.InsertOne(ctx, document(msg.Topic, msg.Payload))
				return err
			})
		},
		step: func(ctx context.Context, publish func([]plainMessage) error) (int, error) {
			return mongoTextbookStep(ctx, collection, publish)
		},
	}
}

func mongoTextbookStep(ctx context.Context, collection *mongo.Collection, publish func([]plainMessage) error) (int, error) {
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
	if err := cursor.All(ctx, &found); err != nil || len(found) == 0 {
		return 0, err
	}
	ids, msgs := make([]bson.ObjectID, len(found)), make([]plainMessage, len(found))
	for i, document := range found {
		ids[i], msgs[i] = document.ID, plainMessage{id: document.ID.Hex(), topic: document.Topic, payload: document.Payload}
	}
	batch := bson.M{"_id": bson.M{"$in": ids}}
	if _, err := collection.UpdateMany(ctx, batch, bson.M{"$set": bson.M{"status": "processing"}}); err != nil {
		return 0, err
	}
	if err := publish(msgs); err != nil {
		return 0, err
	}
	_, err = collection.DeleteMany(ctx, batch)
	return len(ids), err
}

func (m mongoServer) consumer(t testing.TB, s site) consumer {
	t.Helper()
	db := m.newDatabase(t, s)
	require.NoError(t, db.CreateCollection(t.Context(), "accounts"))
	require.NoError(t, db.CreateCollection(t.Context(), "entries"))
	inbox, err := mongodb.NewInbox(db.Database, mongodb.InboxConfig{MaxHandlers: handlers})
	require.NoError(t, err)
	require.NoError(t, inbox.Migrate(t.Context()))
	handle := func(ctx context.Context, _ *mongo.Session, msg evtoutbox.ClaimedMessage) error {
		if _, err := db.Collection("entries").InsertOne(ctx, bson.M{"_id": msg.ID, "body": msg.Payload}); err != nil {
			return err
		}
		_, err := db.Collection("accounts").UpdateByID(ctx, msg.Key, bson.M{"$inc": bson.M{"balance": 1}}, options.UpdateOne().SetUpsert(true))
		return err
	}
	return consumer{
		inbox: inbox, handler: inbox.Handler(handle), entries: db.counter("entries"),
		bare: func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
			return db.commit(ctx, func() {}, func(ctx context.Context, session *mongo.Session) error { return handle(ctx, session, msg) })
		},
	}
}
