package mongodb_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

func TestAtomicWhileAFailoverCouldRollBack(t *testing.T) {
	set := testkit.MongoReplicaSet(t, 2) // Both make a majority, and neither can be elected alone.
	careless := options.Client().SetWriteConcern(writeconcern.W1()).SetReadConcern(readconcern.Available()).SetReadPreference(readpref.Secondary())
	o := migrated(t, connect(t, set.URL(), careless), mongodb.Config{})
	secondary := connect(t, set.MemberURLs()[1])
	replication := func(failPointMode string) {
		runAsAdmin(t, secondary, bson.D{{Key: "configureFailPoint", Value: "stopReplProducer"}, {Key: "mode", Value: failPointMode}})
	}

	replication("alwaysOn")
	o.insert(plain("unreplicated", onKey("k")))
	for _, req := range []evtoutbox.ClaimRequest{{Limit: 1}, {Limit: 1, IDs: []string{"unreplicated"}}} {
		ctx, cancel := context.WithCancel(t.Context())
		outcome := make(chan error, 1)
		go func() {
			_, err := o.Claim(ctx, req)
			outcome <- err
		}()
		require.Eventually(t, func() bool { return o.record("unreplicated").Status == evtoutbox.StatusProcessing }, patience, tick)
		require.Never(t, func() bool { return len(outcome) > 0 }, 500*time.Millisecond, tick, "the claim returned without a majority")
		cancel()
		require.ErrorIs(t, <-outcome, context.Canceled)
		require.Eventually(t, func() bool { return o.record("unreplicated").Attempts == evtoutbox.Attempts{} }, patience, tick)
	}

	replication("off")
	assert.Equal(t, []string{"unreplicated"}, o.drain())
}
