package mongodb_test

import (
	"context"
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
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// refuseWrites fails this test's updates and deletes until it is told to stop.
func (o *outbox) refuseWrites() (stop func()) {
	const internalError = 1
	o.failPoint(bson.D{
		{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: "alwaysOn"},
		{Key: "data", Value: bson.M{"failCommands": bson.A{"update", "delete"}, "errorCode": internalError, "appName": o.db.Name()}},
	})
	return func() {
		o.failPoint(bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: "off"}})
	}
}

func TestCountedWhenAFailedClaimCannotBeGivenBackAtOnce(t *testing.T) {
	slow, other, freeze := twoClients(t)
	brief := evtoutbox.ClaimRequest{Limit: 2, Lease: time.Millisecond}
	for name, fail := range map[string]func() (allowWrites func()){
		"cut off while it reads the messages": func() (allowWrites func()) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			freeze.before("update", "outbox.claims", func() {
				freeze.before("aggregate", "outbox", func() { allowWrites = other.refuseWrites(); cancel() })
			})
			_, err := slow.Claim(ctx, brief)
			require.Error(t, err)
			return allowWrites
		},
		"its Close fails": func() (allowWrites func()) {
			batch := slow.claim(brief)
			allowWrites = other.refuseWrites()
			require.Error(t, batch.Close(t.Context()))
			return allowWrites
		},
	} {
		slow.insert(plain("a", onKey("k")), plain("b", onKey("k")))
		allowWrites := fail()
		require.Equal(t, evtoutbox.StatusProcessing, other.record("a").Status, name)
		_, claimErr := slow.Claim(t.Context(), brief)
		_, recoverErr := slow.RecoverStuck(t.Context())
		allowWrites()
		require.ErrorContains(t, claimErr, "give back a claim", name)
		require.ErrorContains(t, recoverErr, "give back a claim", name)

		assert.Zero(t, slow.recoverStuck(), name)
		assert.Zero(t, other.record("a").Attempts, name)
		assert.Equal(t, []string{"a", "b"}, other.drain(), name)
	}
}

func TestCountedWhenAClaimArrivesAfterItWasGivenBack(t *testing.T) {
	var (
		ctx     = t.Context()
		delayed bson.Raw
		o       *outbox
	)
	o = newOutbox(t, mongodb.Config{}, options.Client().SetMonitor(&event.CommandMonitor{Started: func(_ context.Context, e *event.CommandStartedEvent) {
		if name, _ := e.Command.Lookup("update").StringValueOK(); name == "outbox.claims" && delayed == nil {
			delayed = append(delayed, e.Command...)
			o.failOnce("update")
		}
	}}))
	o.insert(plain("a", nil))
	_, err := o.Claim(ctx, evtoutbox.ClaimRequest{Limit: 1, Lease: time.Hour})
	require.Error(t, err)
	o.recoverStuck()

	err = o.db.RunCommand(ctx, bson.D{{Key: "update", Value: "outbox.claims"}, {Key: "updates", Value: delayed.Lookup("updates")}}).Err()
	assert.True(t, mongo.IsDuplicateKeyError(err), "%v", err)
	assert.Equal(t, []string{"a"}, o.drain())
}

func TestExclusiveClaimsOfOneStoreDoNotRace(t *testing.T) {
	const claimers = 10
	var writes atomic.Int64
	o := newOutbox(t, mongodb.Config{}, options.Client().SetMonitor(&event.CommandMonitor{Started: func(_ context.Context, e *event.CommandStartedEvent) {
		if name, _ := e.Command.Lookup("update").StringValueOK(); name == "outbox.claims" {
			writes.Add(1)
		}
	}}))
	o.fill("m", claimers, func(int) bson.M { return nil })
	o.WaitOutEveryTurn()
	var claiming sync.WaitGroup
	for range claimers {
		claiming.Go(func() {
			batch, err := o.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1, Lease: time.Hour})
			if assert.NoError(t, err) {
				assert.Len(t, batch.Messages(), 1)
			}
		})
	}
	claiming.Wait()
	assert.EqualValues(t, claimers, writes.Load())
}

func TestResilientWhileAnotherClaimHangs(t *testing.T) {
	o, _, freeze := twoClients(t)
	o.insert(plain("a", nil))
	freeze.before("update", "outbox.claims", func() { assert.Equal(t, []string{"a"}, idsIn(o.claim(evtoutbox.ClaimRequest{}))) })
	assert.Empty(t, o.claim(evtoutbox.ClaimRequest{}).Messages())
}
