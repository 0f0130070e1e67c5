package mongotest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/evtoutbox/outbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func mongoOrders(t *testing.T, databaseURL string) *mongo.Collection {
	t.Helper()
	parsed, err := connstring.Parse(databaseURL)
	require.NoError(t, err)
	client, err := mongo.Connect(options.Client().ApplyURI(databaseURL))
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	return client.Database(parsed.Database).Collection("orders")
}

func insertInTransaction(ctx context.Context, orders *mongo.Collection) error {
	return orders.Database().Client().UseSession(ctx, func(ctx context.Context) error {
		_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
			return orders.InsertOne(ctx, bson.M{})
		})
		return err
	})
}

func countOrders(t *testing.T, databaseURL string) int {
	t.Helper()
	count, err := mongoOrders(t, databaseURL).CountDocuments(t.Context(), bson.M{})
	require.NoError(t, err)
	return int(count)
}

func TestMongoDBGivesEachTestItsOwnDatabaseAndDropsIt(t *testing.T) {
	otherURL := Database(t)
	var databaseURL string
	t.Run("owner", func(t *testing.T) {
		databaseURL = Database(t)
		require.NoError(t, insertInTransaction(t.Context(), mongoOrders(t, databaseURL)))
		assert.Equal(t, 1, countOrders(t, databaseURL))
		assert.Zero(t, countOrders(t, otherURL))
	})
	assert.Zero(t, countOrders(t, databaseURL))
}

func TestMongoDBHasFailPoints(t *testing.T) {
	testkit.SkipIfSet(t, "EVTOUTBOX_TEST_MONGODB_URL")
	orders := mongoOrders(t, Database(t)+"&appName=failing")
	require.NoError(t, orders.Database().Client().Database("admin").RunCommand(t.Context(), bson.D{
		{Key: "configureFailPoint", Value: "failCommand"},
		{Key: "mode", Value: bson.M{"times": 1}},
		{Key: "data", Value: bson.M{"failCommands": bson.A{"insert"}, "errorCode": 2, "appName": "failing"}},
	}).Err())

	_, err := orders.InsertOne(t.Context(), bson.M{})
	assert.ErrorContains(t, err, "failCommand")
}

func TestMongoStandaloneHasNoTransactions(t *testing.T) {
	err := insertInTransaction(t.Context(), mongoOrders(t, Standalone(t)))
	assert.ErrorContains(t, err, "replica set")
}

func TestMongoReplicaSetReplicatesToEveryMember(t *testing.T) {
	set := NewReplicaSet(t, 3)
	require.Len(t, set.MemberURLs(), 3)

	_, err := mongoOrders(t, set.URL()+"&w=3").InsertOne(t.Context(), bson.M{})
	require.NoError(t, err)
	for i, memberURL := range set.MemberURLs() {
		hello, err := mongoCommand(t.Context(), memberURL, "hello", 1)
		require.NoError(t, err)
		assert.Equal(t, i == 0, hello["isWritablePrimary"], "member %d", i)
		assert.Eventually(t, func() bool { return countOrders(t, memberURL) == 1 }, time.Minute, 10*time.Millisecond, "member %d", i)
	}
}

func TestWithMongoDatabase(t *testing.T) {
	for serverURL, want := range map[string]string{
		"mongodb://a":                        "mongodb://a/new",
		"mongodb://a:1,b/old?replicaSet=rs":  "mongodb://a:1,b/new?replicaSet=rs",
		"mongodb://u:p@a":                    "mongodb://u:p@a/new?authSource=admin",
		"mongodb://u:p@a/old?w=1":            "mongodb://u:p@a/new?w=1&authSource=old",
		"mongodb://u:p@a/old?authSource=own": "mongodb://u:p@a/new?authSource=own",
	} {
		assert.Equal(t, want, withMongoDatabase(serverURL, "new"))
	}
}
