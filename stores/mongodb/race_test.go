package mongodb_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// freezer stops a client just before it sends a chosen command, for as long as a
// function takes.
type freezer struct {
	command, collection string
	meanwhile           func()
}

func (f *freezer) before(command, collection string, meanwhile func()) {
	*f = freezer{command, collection, meanwhile}
}

// twoClients returns one outbox by two clients, the first of which can be frozen.
func twoClients(t *testing.T) (slow, other *outbox, freeze *freezer) {
	url, freeze := mongotest.Database(t), new(freezer)
	monitor := &event.CommandMonitor{Started: func(_ context.Context, e *event.CommandStartedEvent) {
		if name, _ := e.Command.Lookup(e.CommandName).StringValueOK(); e.CommandName == freeze.command && name == freeze.collection {
			meanwhile := freeze.meanwhile
			*freeze = freezer{}
			meanwhile()
		}
	}}
	t.Cleanup(func() { assert.Empty(t, freeze.command, "the client never reached this command") })
	return migrated(t, connect(t, url, options.Client().SetMonitor(monitor)), mongodb.Config{}), unmigrated(t, connect(t, url), mongodb.Config{}), freeze
}

func (o *outbox) awaitRecovery(messages int) {
	o.tb.Helper()
	freed := 0
	for deadline := time.Now().Add(patience); freed < messages && time.Now().Before(deadline); time.Sleep(tick) {
		freed += o.recoverStuck()
	}
	require.Equal(o.tb, messages, freed)
}

func TestOrderedWhenAnotherRelayGetsThereFirst(t *testing.T) {
	for name, c := range map[string]struct {
		settle func(evtoutbox.Batch) error
		status evtoutbox.Status
	}{
		"and holds the head": {func(evtoutbox.Batch) error { return nil }, evtoutbox.StatusProcessing},
		"and fails the head": {func(b evtoutbox.Batch) error {
			return b.Fail(t.Context(), evtoutbox.Failure{Message: b.Messages()[0], Delay: time.Hour})
		}, evtoutbox.StatusRetrying},
	} {
		t.Run(name, func(t *testing.T) {
			slow, other, freeze := twoClients(t)
			slow.insert(plain("head", onKey("k")), plain("follower", onKey("k")), plain("free", nil))
			freeze.before("update", "outbox.claims", func() { require.NoError(t, c.settle(other.claim(evtoutbox.ClaimRequest{Limit: 1}))) })

			assert.Equal(t, []string{"free"}, idsIn(slow.claim(evtoutbox.ClaimRequest{})))
			assert.Equal(t, c.status, other.record("head").Status)
			assert.Equal(t, evtoutbox.StatusPending, other.record("follower").Status)
			assert.Zero(t, other.record("follower").Attempts)
		})
	}
}

func TestOrderedAmongRacingClaimers(t *testing.T) {
	const messages, keys, claimers = 600, 30, 6
	o := newOutbox(t, mongodb.Config{})
	o.fill("m", messages, func(i int) bson.M { return onKey(fmt.Sprint(i % keys)) })
	var (
		mu        sync.Mutex
		last      = map[string]string{}
		delivered atomic.Int64
		running   sync.WaitGroup
	)
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	for claimer := range claimers {
		running.Go(func() {
			for delivered.Load() < messages {
				batch, err := o.Claim(ctx, evtoutbox.ClaimRequest{Limit: 7 + 15*claimer, Lease: time.Hour})
				if !assert.NoError(t, err) {
					return
				}
				if len(batch.Messages()) == 0 {
					time.Sleep(tick)
				}
				mu.Lock()
				for _, msg := range batch.Messages() {
					assert.Greater(t, msg.ID, last[msg.Key])
					last[msg.Key] = msg.ID
				}
				mu.Unlock()
				delivered.Add(int64(len(batch.Messages())))
				assert.NoError(t, batch.Ack(ctx, batch.Messages()...))
			}
		})
	}
	running.Wait()
	assert.EqualValues(t, messages, delivered.Load())
	assert.Zero(t, o.number(o.claims, bson.M{}))
}

func TestCountedWhenAClaimFailsHalfWay(t *testing.T) {
	slow, other, freeze := twoClients(t)
	slow.insert(plain("a", onKey("k")), plain("b", onKey("k")))
	ctx, cancel := context.WithCancel(t.Context())
	freeze.before("update", "outbox.claims", func() {
		freeze.before("aggregate", "outbox", func() {
			assert.Equal(t, evtoutbox.StatusProcessing, other.record("a").Status)
			cancel()
			other.failOnce("aggregate")
		})
	})
	_, err := slow.Claim(ctx, evtoutbox.ClaimRequest{Limit: 2})
	require.Error(t, err)
	other.failPoint(bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: "off"}})
	assert.Zero(t, other.record("a").Attempts)
	assert.Equal(t, []string{"a", "b"}, other.drain())
}

func TestLeasedWhenAClientFreezesInAClaim(t *testing.T) {
	slow, other, freeze := twoClients(t)
	slow.insert(plain("a", onKey("k")), plain("b", onKey("k")))
	freeze.before("update", "outbox.claims", func() {
		freeze.before("aggregate", "outbox", func() {
			other.awaitRecovery(2)
			assert.Equal(t, []string{"a", "b"}, idsIn(other.claim(evtoutbox.ClaimRequest{})))
		})
	})
	assert.Empty(t, slow.claim(evtoutbox.ClaimRequest{Lease: time.Millisecond}).Messages())
	assert.Equal(t, evtoutbox.Attempts{Started: 2}, other.record("b").Attempts)
}

func TestFencedWhenAClientFreezesInASettle(t *testing.T) {
	slow, other, freeze := twoClients(t)
	slow.insert(plain("a", nil))
	stale := slow.claim(evtoutbox.ClaimRequest{Lease: time.Millisecond})
	freeze.before("delete", "outbox", func() {
		other.awaitRecovery(1)
		require.Len(t, other.claim(evtoutbox.ClaimRequest{}).Messages(), 1)
	})
	require.ErrorIs(t, stale.Ack(t.Context(), stale.Messages()...), evtoutbox.ErrClaimLost)
	assert.Equal(t, evtoutbox.StatusProcessing, other.record("a").Status)
}

func TestFencedWhenRecoveryIsHalfWay(t *testing.T) {
	recovering, other, freeze := twoClients(t)
	other.insert(plain("a", onKey("k")), plain("b", onKey("k")))
	stale := other.claim(evtoutbox.ClaimRequest{Lease: time.Millisecond})
	woken := false
	freeze.before("update", "outbox", func() {
		ctx, msgs := t.Context(), stale.Messages()
		require.ErrorIs(t, stale.Extend(ctx), evtoutbox.ErrClaimLost)
		require.ErrorIs(t, stale.Ack(ctx, msgs[0]), evtoutbox.ErrClaimLost)
		require.ErrorIs(t, stale.Fail(ctx, evtoutbox.Failure{Message: msgs[1]}), evtoutbox.ErrClaimLost)
		require.NoError(t, stale.Close(ctx))

		assert.Equal(t, 2, other.recoverStuck(), "another relay finishes the recovery")
		assert.Len(t, other.claim(evtoutbox.ClaimRequest{}).Messages(), 2)
		woken = true
	})
	for deadline := time.Now().Add(patience); !woken && time.Now().Before(deadline); {
		assert.Zero(t, recovering.recoverStuck(), "the late recovery leaves the new claim alone")
	}
	for _, id := range []string{"a", "b"} {
		assert.Equal(t, evtoutbox.StatusProcessing, other.record(id).Status)
		assert.Equal(t, evtoutbox.Attempts{Started: 2}, other.record(id).Attempts)
	}
}

func TestCompleteWhenAHeadIsSettledWhileItsFollowersAreParked(t *testing.T) {
	parking, other, freeze := twoClients(t)
	other.fill("m", 100, func(int) bson.M { return onKey("k") })
	head := other.claim(evtoutbox.ClaimRequest{Limit: 1})
	other.dateClaims(time.Now().Add(-time.Hour))
	freeze.before("update", "outbox", func() { require.NoError(t, head.Ack(t.Context(), head.Messages()...)) })
	require.NoError(t, parking.claim(evtoutbox.ClaimRequest{Limit: 64}).Close(t.Context()))
	assert.Len(t, other.drain(), 99)
}

func TestCompleteWhenAHeadIsDeletedByHand(t *testing.T) {
	const keys = 1200 // More than one sweep looks at.
	o := newOutbox(t, mongodb.Config{})
	o.fill("head", keys, func(i int) bson.M {
		return bson.M{"ordering_key": fmt.Sprint(i), "status": "abandoned", "reason": "permanent"}
	})
	o.fill("next", keys, func(i int) bson.M { return onKey(fmt.Sprint(i)) })
	o.setAside(evtoutbox.ClaimRequest{})
	require.Equal(t, keys, o.number(o.messages, bson.M{"status": "parked"}))

	_, err := o.messages.DeleteMany(t.Context(), bson.M{"status": "abandoned", "ordering_key": bson.M{"$gte": "9"}})
	require.NoError(t, err)
	o = unmigrated(t, o.db, mongodb.Config{}) // Its sweep starts at the first key.
	o.recoverStuck()
	o.recoverStuck()
	assert.Len(t, o.drain(), 111, "the keys that sort last")
}

func TestFencedWhenABatchIsGivenAnothersMessage(t *testing.T) {
	ctx, o := t.Context(), newOutbox(t, mongodb.Config{})
	o.insert(plain("a", nil))
	closed := o.claim(evtoutbox.ClaimRequest{})
	require.NoError(t, closed.Close(ctx))
	msg := o.claim(evtoutbox.ClaimRequest{}).Messages()[0]

	require.ErrorIs(t, closed.Ack(ctx, msg), evtoutbox.ErrClaimLost)
	require.ErrorIs(t, closed.Fail(ctx, evtoutbox.Failure{Message: msg}), evtoutbox.ErrClaimLost)
	require.NoError(t, closed.Release(ctx, msg))
	assert.Equal(t, evtoutbox.StatusProcessing, o.record("a").Status)
}

// The epoch is lowered by hand here, as a failover would by undoing a release.
func TestCompleteWhenAnEpochIsRolledBackDuringAClaim(t *testing.T) {
	slow, other, freeze := twoClients(t)
	setEpoch := func(epoch int) {
		_, err := other.messages.UpdateByID(t.Context(), "undone", bson.M{"$set": bson.M{"epoch": epoch}})
		require.NoError(t, err)
	}
	other.insert(plain("undone", bson.M{"epoch": 2}), plain("free", nil))
	freeze.before("update", "outbox.claims", func() { setEpoch(1) })
	require.Equal(t, []string{"free"}, idsIn(slow.claim(evtoutbox.ClaimRequest{})))

	setEpoch(2) // The release is repeated.
	assert.Equal(t, []string{"undone"}, other.drain())
}

// failOnce fails the next such command from this test's clients.
func (o *outbox) failOnce(command string) {
	const internalError = 1
	o.failPoint(bson.D{
		{Key: "configureFailPoint", Value: "failCommand"},
		{Key: "mode", Value: bson.M{"times": 1}},
		{Key: "data", Value: bson.M{"failCommands": bson.A{command}, "errorCode": internalError, "appName": o.db.Name()}},
	})
}

func (o *outbox) failPoint(command bson.D) { runAsAdmin(o.tb, o.db, command) }

func runAsAdmin(tb testing.TB, db *mongo.Database, command bson.D) {
	tb.Helper()
	require.NoError(tb, db.Client().Database("admin").RunCommand(tb.Context(), command).Err())
}
