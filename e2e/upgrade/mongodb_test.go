//go:build unix

package upgrade

import (
	"context"
	"fmt"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// mongoRig is an outbox that the release has made, and today's store on it.
type mongoRig struct {
	*rig

	release version
	db      *mongo.Database
	outbox  *mongodb.Store
}

func newMongoRig(t *testing.T) mongoRig {
	r := mongoRig{release: version{binary: testkit.BuildReleased(t, binary)}, rig: &rig{
		t: t, kind: "outbox", store: mongotest.Database(t), lease: 5 * time.Second,
		webhook: &webhook{replies: map[string]int{}, requests: map[string]int{}},
	}}
	server := httptest.NewServer(r.webhook)
	t.Cleanup(server.Close)
	r.webhookURL = server.URL
	r.migrate(r.release)
	r.useProducer(r.release)

	address, err := url.Parse(r.store)
	require.NoError(t, err)
	client, err := mongodb.Connect(r.store)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	r.db = client.Database(address.Path[1:])
	r.outbox, err = mongodb.New(r.db, mongodb.Config{})
	require.NoError(t, err)
	return r
}

func (r mongoRig) finds(db *mongo.Database, collection any, pipeline ...bson.M) bool {
	cursor, err := db.RunCommandCursor(r.t.Context(), bson.D{{Key: "aggregate", Value: collection}, {Key: "pipeline", Value: pipeline}, {Key: "cursor", Value: bson.M{}}})
	require.NoError(r.t, err)
	defer cursor.Close(r.t.Context())
	return cursor.Next(r.t.Context())
}

func TestMongoDBSubscriptionStopsTheReleasesRelay(t *testing.T) {
	t.Parallel()
	ctx, r := t.Context(), newMongoRig(t)
	r.startRelay(r.release)
	require.NoError(t, r.write(onKey("before", "orders", 0)...))
	r.webhook.awaitRequests(t, "before", 1)

	require.NoError(t, r.outbox.Migrate(ctx))
	require.NoError(t, r.outbox.Subscribe(ctx, evtoutbox.Subscription{Name: "partner", Topic: "*"}))
	r.migrate(r.release) // A deploy that is rolled back runs this.
	require.NoError(t, r.db.RunCommand(ctx, bson.M{"profile": 2}).Err())
	require.NoError(t, r.write(onKey("copied", "orders", 1)...))
	await(t, "the release's claim is refused", func() bool {
		const failedValidation = 121
		return r.finds(r.db, "system.profile", bson.M{"$match": bson.M{"errCode": failedValidation}})
	})
	require.NoError(t, r.write(onKey("discarded", "orders", 0)...))
	r.run(r.release, "discard", "--yes", "discarded")
	assert.Equal(t, evtoutbox.StatusPending, r.statuses(r.release)["copied"])

	batch, _, err := r.outbox.ClaimToCopy(ctx, evtoutbox.ClaimRequest{Limit: 10})
	require.NoError(t, err)
	require.Len(t, batch.Messages(), 2)
	require.NoError(t, batch.Ack(ctx, batch.Messages()...))
	require.ErrorIs(t, r.outbox.Unsubscribe(ctx, "partner", false), evtoutbox.ErrBacklog)

	require.NoError(t, r.outbox.Unsubscribe(ctx, "partner", true))
	require.NoError(t, r.write(onKey("after", "orders", 0)...))
	r.webhook.awaitRequests(t, "after", 1)
	assert.Equal(t, []string{"before", "after"}, r.webhook.firstArrivals())
}

func TestMongoDBReleasesRelayKeepsAShortMessagesPlace(t *testing.T) {
	t.Parallel()
	ctx, r := t.Context(), newMongoRig(t)
	r.startRelay(r.release)
	require.NoError(t, r.write(onKey("before", "orders", 0)...))
	r.webhook.awaitRequests(t, "before", 1)

	require.NoError(t, r.outbox.Migrate(ctx))
	r.migrate(r.release) // A deploy that is rolled back runs this.
	line := onKey("short", "orders", crowd)
	_, err := r.db.Collection("outbox").InsertOne(ctx, bson.M{"_id": "short", "topic": "orders", "ordering_key": line[0].Key, "payload": "", "seq": bson.Timestamp{}})
	require.NoError(t, err)
	require.NoError(t, r.write(slices.Concat(line[1:], onKey("after", "orders", 0))...))
	r.webhook.awaitRequests(t, "after", 1)
	assert.Equal(t, []string{"before", "after"}, r.webhook.firstArrivals())
	assert.Equal(t, evtoutbox.StatusPending, r.statuses(r.release)["short"])

	r.startRelay(version{binary: testkit.BuildBinary(t, binary)})
	r.webhook.awaitRequests(t, line[crowd].ID, 1)
	want := []string{"before", "after"}
	for _, msg := range line {
		want = append(want, msg.ID)
	}
	assert.Equal(t, want, r.webhook.firstArrivals())
}

func TestMongoDBCancelStopsTheReleasesRelayAndDeliver(t *testing.T) {
	t.Parallel()
	source, err := filepath.Abs("testdata/deliverer/main.go")
	require.NoError(t, err)
	deliverer := testkit.BuildReleased(t, source)
	ctx, r := t.Context(), newMongoRig(t)
	session, err := r.db.Client().StartSession()
	require.NoError(t, err)
	defer session.EndSession(ctx)

	id := ""
	for lead := 2 * time.Second; id == ""; lead *= 2 { // A slow machine needs more.
		require.Less(t, lead, time.Minute)
		msg := evtoutbox.Message{ID: fmt.Sprint("due-in-", lead), Topic: "orders", DeliverAfter: time.Now().Add(lead)}
		require.NoError(t, r.write(msg))
		require.NoError(t, session.StartTransaction())
		report, err := r.outbox.Cancel(ctx, session, msg.ID)
		require.NoError(t, err)
		if report[0].Outcome == evtoutbox.Cancelled {
			id = msg.ID
		} else {
			require.NoError(t, session.AbortTransaction(ctx))
		}
	}
	await(t, "it is due", func() bool { return r.statuses(r.release)[id] == evtoutbox.StatusPending })

	waitsOn := func(collection string) func() bool {
		return func() bool {
			return r.finds(r.db.Client().Database("admin"), 1, bson.M{"$currentOp": bson.M{}},
				bson.M{"$match": bson.M{"op": "update", "ns": r.db.Name() + "." + collection, "microsecs_running": bson.M{"$gt": 500_000}}})
		}
	}
	cmd := exec.Command(deliverer, r.store, r.webhookURL, id)
	cmd.Stderr = t.Output()
	byID := testkit.Start(t, cmd)
	await(t, "Deliver waits for the ticket", waitsOn("outbox.claims"))
	r.startRelay(r.release)
	await(t, "the relay waits for the message", waitsOn("outbox"))
	require.NoError(t, session.CommitTransaction(ctx))

	_ = byID.Wait() // On a slow machine its claim times out.
	require.NoError(t, r.write(onKey("after", "orders", 0)...))
	r.webhook.awaitRequests(t, "after", 1)
	assert.NotContains(t, r.webhook.firstArrivals(), id)
}
