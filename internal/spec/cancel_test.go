package spec

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestCancelledByPlainStatements(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db database) {
		ctx, commit := t.Context(), func() bool { return true }
		require.NoError(t, db.outbox.Migrate(ctx))
		db.enqueue(
			evtoutbox.Message{ID: "scheduled", Topic: "t", DeliverAfter: time.Now().Add(time.Hour)},
			evtoutbox.Message{ID: "due", Topic: "t", DeliverAfter: time.Now().Add(-time.Hour)},
			evtoutbox.Message{ID: "plain", Topic: "t"},
		)
		assert.Equal(t, evtoutbox.Cancelled, db.cancel("scheduled", func() bool { return false }))
		assert.Equal(t, evtoutbox.Cancelled, db.cancel("scheduled", commit), "a rollback brings it back")
		assert.Equal(t, evtoutbox.CancelNotFound, db.cancel("scheduled", commit))
		assert.Equal(t, evtoutbox.CancelTooLate, db.cancel("due", commit))
		assert.Equal(t, evtoutbox.CancelTooLate, db.cancel("plain", commit))
		assert.Len(t, must(db.outbox.Lookup(ctx, "scheduled", "due", "plain")), 2)
	})
}

func TestMongoDBsPlainCancelKeepsClaimsOffUntilItEnds(t *testing.T) {
	ctx, db := t.Context(), openMongoDB(t)
	require.NoError(t, db.outbox.Migrate(ctx))
	db.enqueue(evtoutbox.Message{ID: "a", Topic: "t", DeliverAfter: time.Now().Add(3 * time.Second)})
	outcome := db.cancel("a", func() bool {
		require.Eventually(t, func() bool { return must(db.outbox.Lookup(ctx, "a"))[0].Status != evtoutbox.StatusScheduled }, time.Minute, 50*time.Millisecond)
		assert.Empty(t, must(db.outbox.Claim(ctx, evtoutbox.ClaimRequest{Limit: 1})).Messages())
		return true
	})
	assert.Equal(t, evtoutbox.Cancelled, outcome)
}

func cancelInMongoDB(ctx context.Context, t *testing.T, db *mongo.Database, id string) evtoutbox.CancelOutcome {
	t.Helper()
	var reply struct {
		Value *struct {
			Seq   bson.Timestamp
			Epoch int
		}
	}
	run := func(text string, values ...string) *mongo.SingleResult {
		var command bson.D
		require.NoError(t, bson.UnmarshalExtJSON([]byte(strings.NewReplacer(append(values, "THE-ID", id)...).Replace(text)), false, &command))
		return db.RunCommand(ctx, command)
	}
	commands := codeBlocks(t, "### cancelled")[2:]
	require.NoError(t, run(commands[0]).Decode(&reply))
	switch {
	case reply.Value != nil:
		hold := bson.NewObjectID()
		for _, command := range commands[1:3] {
			require.NoError(t, run(command, `"THE-HOLD"`, fmt.Sprintf(`{"$oid": %q}`, hold.Hex()), `"THE-EPOCH"`, fmt.Sprint(reply.Value.Epoch),
				`"THE-SEQ"`, fmt.Sprintf(`{"$timestamp": {"t": %d, "i": %d}}`, reply.Value.Seq.T, reply.Value.Seq.I)).Err())
		}
		return evtoutbox.Cancelled
	case must(db.Collection("outbox").CountDocuments(ctx, bson.M{"_id": id})) > 0:
		return evtoutbox.CancelTooLate
	}
	return evtoutbox.CancelNotFound
}
