package compat

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// mongoDB's dumps have a database command on each line, in canonical Extended JSON.
type mongoDB struct {
	t  *testing.T
	db *mongo.Database
}

func newMongoDB(t *testing.T) database {
	address, err := url.Parse(mongotest.Database(t))
	require.NoError(t, err)
	client, err := mongo.Connect(options.Client().ApplyURI(address.String()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	return mongoDB{t, client.Database(address.Path[1:])}
}

func (db mongoDB) transact(work func(context.Context, *mongo.Session) (any, error)) (any, error) {
	session, err := db.db.Client().StartSession()
	if err != nil {
		return nil, err
	}
	defer session.EndSession(db.t.Context())
	return session.WithTransaction(db.t.Context(), func(ctx context.Context) (any, error) { return work(ctx, session) })
}

func (db mongoDB) open(kind string, retention time.Duration) box {
	if kind == outbox {
		s, err := mongodb.New(db.db, mongodb.Config{Retention: retention})
		require.NoError(db.t, err)
		return box{store: s, put: func(msg evtoutbox.Message) error {
			_, err := db.transact(func(ctx context.Context, session *mongo.Session) (any, error) { return s.Enqueue(ctx, session, msg) })
			return err
		}}
	}
	in, err := mongodb.NewInbox(db.db, mongodb.InboxConfig{Retention: retention})
	require.NoError(db.t, err)
	return box{store: in, put: receiveInto(db.t, in), handler: handlerOf(in.Handler), markSeen: func(id string) (bool, error) {
		seen, err := db.transact(func(ctx context.Context, session *mongo.Session) (any, error) { return in.MarkSeen(ctx, session, id) })
		return seen == true, err
	}}
}

func (db mongoDB) insert(msg evtoutbox.Message) error {
	document := bson.M{
		"_id": msg.ID, "topic": msg.Topic, "ordering_key": msg.Key, "payload": string(msg.Payload),
		"priority": 0.0, "status": "pending", "seq": bson.Timestamp{},
	}
	if !msg.DeliverAfter.IsZero() {
		document["deliver_after"] = msg.DeliverAfter
	}
	_, err := db.db.Collection(outbox).InsertOne(db.t.Context(), document)
	return err
}

func (db mongoDB) all(cursor *mongo.Cursor, err error) (documents []bson.D) {
	require.NoError(db.t, err)
	require.NoError(db.t, cursor.All(db.t.Context(), &documents))
	return documents
}

func (db mongoDB) line(command bson.D) string {
	text, err := bson.MarshalExtJSON(command, true, false)
	require.NoError(db.t, err)
	return string(text)
}

func (db mongoDB) collections() []mongo.CollectionSpecification {
	specs, err := db.db.ListCollectionSpecifications(db.t.Context(), bson.D{})
	require.NoError(db.t, err)
	slices.SortFunc(specs, func(a, b mongo.CollectionSpecification) int { return strings.Compare(a.Name, b.Name) })
	return specs
}

// schema leaves out a collection with no options and no index, which any insert makes.
func (db mongoDB) schema() (lines []string) {
	for _, spec := range db.collections() {
		var settings bson.D
		require.NoError(db.t, bson.Unmarshal(spec.Options, &settings))
		if len(settings) > 0 {
			lines = append(lines, db.line(append(bson.D{{Key: "create", Value: spec.Name}}, settings...)))
		}
		var indexes []string
		for _, index := range db.all(db.db.Collection(spec.Name).Indexes().List(db.t.Context())) {
			if line := db.line(bson.D{{Key: "createIndexes", Value: spec.Name}, {Key: "indexes", Value: bson.A{index}}}); !strings.Contains(line, `"_id_"`) {
				indexes = append(indexes, line)
			}
		}
		lines = append(lines, slices.Sorted(slices.Values(indexes))...)
	}
	return lines
}

func (db mongoDB) dump(string) string {
	lines := db.schema()
	for _, spec := range db.collections() {
		for _, document := range db.all(db.db.Collection(spec.Name).Find(db.t.Context(), bson.D{}, options.Find().SetSort(bson.M{"_id": 1}))) {
			lines = append(lines, db.line(bson.D{
				{Key: "insert", Value: spec.Name}, {Key: "bypassDocumentValidation", Value: true}, {Key: "documents", Value: bson.A{document}},
			}))
		}
	}
	return strings.Join(lines, "\n") + "\n"
}

func (db mongoDB) load(text string) {
	for line := range strings.Lines(text) {
		var command bson.D
		require.NoError(db.t, bson.UnmarshalExtJSON([]byte(line), true, &command))
		require.NoError(db.t, db.db.RunCommand(db.t.Context(), command).Err(), line)
	}
}

func (db mongoDB) states(kind string) (states []string) {
	require.NoError(db.t, db.db.Collection(kind).Distinct(db.t.Context(), "status", bson.D{}).Decode(&states))
	return states
}
