package mongodb_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/registrytest"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// outcomeOf starts a call, waits until its write is on the primary, and returns what
// it says when it is cancelled a little later.
func outcomeOf(t *testing.T, call func(context.Context) error, written func() bool) error {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	outcome := make(chan error, 1)
	go func() { outcome <- call(ctx) }()
	require.Eventually(t, written, patience, tick)
	require.Never(t, func() bool { return len(outcome) > 0 }, 250*time.Millisecond, tick, "the call returned without a majority")
	cancel()
	return <-outcome
}

func TestWhileAFailoverCouldRollBack(t *testing.T) {
	t.Parallel()
	set := mongotest.NewReplicaSet(t, 2) // Both make a majority, and neither can be elected alone.
	careless := options.Client().SetWriteConcern(writeconcern.W1()).SetReadConcern(readconcern.Available()).SetReadPreference(readpref.Secondary())
	o := migrated(t, connect(t, set.URL(), careless), mongodb.Config{})
	in := newInbox(t, o.db, mongodb.InboxConfig{})
	secondary := connect(t, set.MemberURLs()[1])
	stopReplication := func(t *testing.T) (resume func()) {
		set := func(mode string) {
			runAsAdmin(t, secondary, bson.D{{Key: "configureFailPoint", Value: "stopReplProducer"}, {Key: "mode", Value: mode}})
		}
		set("alwaysOn")
		return func() { set("off") }
	}
	has := func(store evtoutbox.Store, id string, status evtoutbox.Status) func() bool {
		return func() bool {
			records, err := store.Lookup(t.Context(), id)
			return err == nil && len(records) == 1 && records[0].Status == status
		}
	}

	t.Run("atomic/no claim returns", func(t *testing.T) {
		resume := stopReplication(t)
		o.insert(plain("unreplicated", onKey("k")))
		for _, req := range []evtoutbox.ClaimRequest{{Limit: 1}, {Limit: 1, IDs: []string{"unreplicated"}}} {
			require.ErrorIs(t, outcomeOf(t, func(ctx context.Context) error {
				_, err := o.Claim(ctx, req)
				return err
			}, has(o, "unreplicated", evtoutbox.StatusProcessing)), context.Canceled)
			require.Eventually(t, func() bool { return o.record("unreplicated").Attempts == evtoutbox.Attempts{} }, patience, tick)
		}
		resume()
		assert.Equal(t, []string{"unreplicated"}, o.drain())
	})

	t.Run("counted/claims that time out leave no gap, and Check says why", func(t *testing.T) {
		resume := stopReplication(t)
		defer resume()
		o.insert(plain("waiting", nil))
		for name, call := range map[string]func(context.Context) error{
			"Claim": func(ctx context.Context) error {
				_, err := o.Claim(ctx, evtoutbox.ClaimRequest{Limit: 1, Lease: time.Millisecond})
				return err
			},
			"Check": o.Check,
		} {
			// On a slow machine the time can run out before the write.
			for timeout, named := 250*time.Millisecond, false; !named; timeout *= 2 {
				require.Less(t, timeout, patience, name)
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				err := call(ctx)
				cancel()
				require.NotErrorIs(t, err, evtoutbox.ErrSetup, name)
				named = err != nil && strings.Contains(err.Error(), "no majority")
			}
		}
		resume()
		assert.Zero(t, o.recoverStuck())
		assert.Zero(t, o.record("waiting").Attempts)
		assert.Equal(t, []string{"waiting"}, o.drain())
	})

	t.Run("resilient/Check names a secondary, which can still be read", func(t *testing.T) {
		replica := unmigrated(t, secondary.Client().Database(o.db.Name()), mongodb.Config{})
		err := replica.Check(t.Context())
		require.ErrorContains(t, err, "the server is a secondary")
		require.Eventually(t, func() bool { return registrytest.ReadError(t, replica) == nil }, patience, tick)
		assert.Contains(t, registrytest.Read(t, replica).ReadOnly, "the server is a secondary")
		require.NotErrorIs(t, err, evtoutbox.ErrSetup)
		_, err = replica.Count(t.Context())
		require.NoError(t, err)
	})

	t.Run("copied/no original is acked", func(t *testing.T) {
		copied := migrated(t, o.db, mongodb.Config{Collection: "copied"})
		copied.subscribe("partner")
		copied.insert(plain("a", nil))
		batch := copied.claimToCopy(time.Hour)
		defer stopReplication(t)()
		require.Error(t, outcomeOf(t, func(ctx context.Context) error { return batch.Ack(ctx, batch.Messages()...) },
			has(copied.queue("partner"), "a", evtoutbox.StatusPending)))
		assert.Equal(t, evtoutbox.StatusProcessing, copied.record("a").Status)
	})

	t.Run("counted/no release returns", func(t *testing.T) {
		o.insert(plain("untried", nil))
		batch := o.claim(evtoutbox.ClaimRequest{})
		defer stopReplication(t)()
		require.ErrorIs(t, outcomeOf(t, batch.Close, has(o, "untried", evtoutbox.StatusPending)), context.Canceled)
	})

	t.Run("complete/neither a message nor its copy is received", func(t *testing.T) {
		defer stopReplication(t)()
		for range 2 {
			require.ErrorIs(t, outcomeOf(t, func(ctx context.Context) error {
				_, err := in.Receive(ctx, evtoutbox.Message{ID: "unreplicated", Topic: "orders"})
				return err
			}, has(in, "unreplicated", evtoutbox.StatusPending)), context.Canceled)
		}
	})

	// The caller commits with the client's w: 1, so only the call itself can wait.
	for name, confirm := range map[string]func(context.Context, *mongo.Session) (isCopy bool, err error){
		"seen/no copy is reported": func(ctx context.Context, session *mongo.Session) (bool, error) {
			return in.MarkSeen(ctx, session, "seen")
		},
		"idempotent/no duplicate is reported": func(ctx context.Context, session *mongo.Session) (bool, error) {
			receipts, err := o.Enqueue(ctx, session, evtoutbox.Message{ID: "twice", Topic: "orders"})
			return err == nil && receipts[0].Duplicate, err
		},
	} {
		t.Run(name, func(t *testing.T) {
			attempt := func(ctx context.Context) (isCopy bool, err error) {
				session := o.session()
				require.NoError(t, session.StartTransaction(options.Transaction().SetReadPreference(readpref.Primary()).SetReadConcern(readconcern.Local())))
				if isCopy, err = confirm(ctx, session); err != nil {
					return false, errors.Join(err, session.AbortTransaction(t.Context()))
				}
				return isCopy, session.CommitTransaction(ctx)
			}
			resume := stopReplication(t)
			defer resume()
			isCopy, err := attempt(t.Context())
			require.NoError(t, err)
			require.False(t, isCopy)
			require.ErrorIs(t, outcomeOf(t, func(ctx context.Context) error {
				_, err := attempt(ctx)
				return err
			}, func() bool { return true }), context.Canceled)
			resume()
			isCopy, err = attempt(t.Context())
			require.NoError(t, err)
			assert.True(t, isCopy)
		})
	}

	t.Run("seen/a majority commit waits though it changes nothing", func(t *testing.T) {
		defer stopReplication(t)()
		mark := func(ctx context.Context) error {
			session := o.session()
			require.NoError(t, session.StartTransaction(options.Transaction().SetReadConcern(readconcern.Local()).SetWriteConcern(writeconcern.Majority())))
			_, err := in.effects.UpdateByID(mongo.NewSessionContext(ctx, session), "plain", bson.A{bson.M{"$replaceWith": "$$ROOT"}}, options.UpdateOne().SetUpsert(true))
			require.NoError(t, err)
			return session.CommitTransaction(ctx)
		}
		effects := in.effects.Clone(options.Collection().SetReadPreference(readpref.Primary()))
		for range 2 {
			require.ErrorIs(t, outcomeOf(t, mark, func() bool { return o.number(effects, bson.M{"_id": "plain"}) == 1 }), context.Canceled)
		}
	})

	t.Run("paused/a write that matches nothing waits too", func(t *testing.T) {
		require.NoError(t, o.SetPaused(t.Context(), "idle", true))
		defer stopReplication(t)()
		for range 2 {
			require.ErrorIs(t, outcomeOf(t, func(ctx context.Context) error { return o.SetPaused(ctx, "idle", false) }, func() bool {
				paused, err := o.PausedTopics(t.Context())
				return err == nil && len(paused) == 0
			}), context.Canceled)
		}
	})

	t.Run("ordered/a key waits for its handler's majority", func(t *testing.T) {
		_, err := in.Receive(t.Context(), evtoutbox.Message{ID: "head", Topic: "orders", Key: "k"}, evtoutbox.Message{ID: "next", Topic: "orders", Key: "k"})
		require.NoError(t, err)
		head := in.claimByID("head", time.Hour)
		defer stopReplication(t)()
		require.ErrorIs(t, outcomeOf(t, func(ctx context.Context) error {
			return in.Handler(in.leaveEffect).Publish(ctx, head)
		}, has(in, "head", evtoutbox.StatusPublished)), context.Canceled)

		// A claim that chose the next one would wait for a majority, and could find
		// it on a new primary that has never heard of the head's commit.
		ctx, cancel := context.WithTimeout(t.Context(), patience/4)
		defer cancel()
		batch, err := in.Claim(ctx, evtoutbox.ClaimRequest{Limit: 1, IDs: []string{"next"}})
		require.NoError(t, err)
		assert.Empty(t, batch.Messages())
	})
}
