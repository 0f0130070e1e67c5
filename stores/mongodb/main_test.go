package mongodb_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	patience = time.Minute
	tick     = 10 * time.Millisecond
)

// connect returns the database that the URL names.
func connect(tb testing.TB, url string, extra ...*options.ClientOptions) *mongo.Database {
	tb.Helper()
	address, _, _ := strings.Cut(url, "?")
	name := address[strings.LastIndex(address, "/")+1:]
	// The name lets a fail point pick out this test's commands.
	client, err := mongo.Connect(append([]*options.ClientOptions{options.Client().ApplyURI(url).SetAppName(name)}, extra...)...)
	require.NoError(tb, err)
	tb.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = client.Disconnect(ctx)
	})
	return client.Database(name)
}

// outbox is a migrated store, and the way to what lies beneath it.
type outbox struct {
	*mongodb.Store

	tb               testing.TB
	db               *mongo.Database
	messages, claims *mongo.Collection
}

func newOutbox(tb testing.TB, cfg mongodb.Config, extra ...*options.ClientOptions) *outbox {
	tb.Helper()
	return migrated(tb, connect(tb, mongotest.Database(tb), extra...), cfg)
}

func migrated(tb testing.TB, db *mongo.Database, cfg mongodb.Config) *outbox {
	tb.Helper()
	o := unmigrated(tb, db, cfg)
	require.NoError(tb, o.Migrate(tb.Context()))
	return o
}

func unmigrated(tb testing.TB, db *mongo.Database, cfg mongodb.Config) *outbox {
	tb.Helper()
	store, err := mongodb.New(db, cfg)
	require.NoError(tb, err)
	name := cfg.Collection
	if name == "" {
		name = "outbox"
	}
	return &outbox{Store: store, tb: tb, db: db, messages: db.Collection(name), claims: db.Collection(name + ".claims")}
}

// plain is a document by the producer contract. A field set to omit is left out.
func plain(id any, fields bson.M) bson.M {
	document := bson.M{"_id": id, "topic": "orders", "payload": "{}", "priority": 0, "status": "pending", "seq": bson.Timestamp{}}
	for name, value := range fields {
		if document[name] = value; value == omit {
			delete(document, name)
		}
	}
	if status, ok := document["status"].(string); ok && outcomes[status] != "" {
		document["outcome"] = outcomes[status]
	}
	return document
}

var (
	omit     any = new(int)
	outcomes     = map[string]string{"waiting": "retrying", "abandoned": "abandoned", "published": "published"}
)

func onKey(key string) bson.M { return bson.M{"ordering_key": key} }

func (o *outbox) insert(documents ...bson.M) {
	o.tb.Helper()
	_, err := o.messages.InsertMany(o.tb.Context(), documents)
	require.NoError(o.tb, err)
}

// fill inserts that many documents, whose IDs are the prefix and a number.
func (o *outbox) fill(prefix string, count int, fields func(i int) bson.M) {
	o.tb.Helper()
	documents := make([]bson.M, count)
	for i := range documents {
		documents[i] = plain(fmt.Sprintf("%s%06d", prefix, i), fields(i))
	}
	o.insert(documents...)
}

func (o *outbox) transact(ctx context.Context, work func(context.Context, *mongo.Session) error) error {
	return o.db.Client().UseSession(ctx, func(ctx context.Context) error {
		session := mongo.SessionFromContext(ctx)
		_, err := session.WithTransaction(ctx, func(ctx context.Context) (any, error) { return nil, work(ctx, session) })
		return err
	})
}

// enqueue commits messages in a transaction of their own.
func (o *outbox) enqueue(msgs ...evtoutbox.Message) (receipts []evtoutbox.Receipt, err error) {
	err = o.transact(o.tb.Context(), func(ctx context.Context, session *mongo.Session) (err error) {
		receipts, err = o.Enqueue(ctx, session, msgs...)
		return err
	})
	return receipts, err
}

func (o *outbox) claim(req evtoutbox.ClaimRequest) evtoutbox.Batch {
	o.tb.Helper()
	if req.Limit == 0 {
		req.Limit = 100
	}
	if req.Lease == 0 {
		req.Lease = time.Hour
	}
	batch, err := o.Claim(o.tb.Context(), req)
	require.NoError(o.tb, err)
	return batch
}

// drain claims and acks until a claim is empty, and returns the IDs in order.
func (o *outbox) drain() (ids []string) {
	o.tb.Helper()
	for {
		batch := o.claim(evtoutbox.ClaimRequest{Limit: 500})
		if len(batch.Messages()) == 0 {
			return ids
		}
		ids = append(ids, idsIn(batch)...)
		require.NoError(o.tb, batch.Ack(o.tb.Context(), batch.Messages()...))
	}
}

func (o *outbox) record(id string) evtoutbox.Record {
	o.tb.Helper()
	records, err := o.Lookup(o.tb.Context(), id)
	require.NoError(o.tb, err)
	require.Len(o.tb, records, 1)
	return records[0]
}

func (o *outbox) recoverStuck() int {
	o.tb.Helper()
	freed, err := o.RecoverStuck(o.tb.Context())
	require.NoError(o.tb, err)
	return freed
}

// crowd is the least that the store sets aside at a time.
const crowd = 16

// setAside has a claim that finds nothing meet what is in its way, and RecoverStuck move that.
func (o *outbox) setAside(req evtoutbox.ClaimRequest) {
	o.tb.Helper()
	require.Empty(o.tb, o.claim(req).Messages())
	for o.HasMoreToSetAside() {
		o.recoverStuck()
	}
}

// dateClaims makes the open claims fresh or stalled, however fast this machine is.
func (o *outbox) dateClaims(claimedAt time.Time) {
	o.tb.Helper()
	_, err := o.claims.UpdateMany(o.tb.Context(), bson.M{}, bson.M{"$set": bson.M{"claimed_at": claimedAt}})
	require.NoError(o.tb, err)
	o.ExpireTheSurvey()
}

func (o *outbox) number(of *mongo.Collection, filter bson.M) int {
	o.tb.Helper()
	count, err := of.CountDocuments(o.tb.Context(), filter)
	require.NoError(o.tb, err)
	return int(count)
}

func idsIn(batch evtoutbox.Batch) (ids []string) {
	for _, msg := range batch.Messages() {
		ids = append(ids, msg.ID)
	}
	return ids
}
