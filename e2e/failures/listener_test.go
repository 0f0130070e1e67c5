//go:build unix

package failures

import (
	"context"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

// watchedStore counts a relay's calls, and may listen through another client.
type watchedStore struct {
	evtoutbox.Store

	listener evtoutbox.Listener

	claims, listens atomic.Int64
	// heard is the number of the latest call of Listen that came to be listening.
	heard atomic.Int64
}

func (s *watchedStore) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	defer s.claims.Add(1)
	return s.Store.Claim(ctx, req)
}

func (s *watchedStore) Listen(ctx context.Context, wake func()) error {
	call := s.listens.Add(1)
	return s.listener.Listen(ctx, func() { s.heard.Store(call); wake() })
}

// listening is an outbox with a relay that listens.
type listening struct {
	*outbox
	*watchedStore

	to *broker
}

// outlastListenerFault runs two relays, on an outbox each. One polls often, and has to
// deliver while wake-ups are away. The other has to deliver by wake-ups alone once
// they are back.
func outlastListenerFault(t *testing.T, db database, address, listenAddress string, fault func() (mend func())) {
	t.Helper()
	start := func(table string, poll time.Duration) listening {
		box := db.open(t, address, settings{table: table})
		listener, _ := evtoutbox.As[evtoutbox.Listener](db.open(t, listenAddress, settings{table: table}).store)
		l := listening{box, &watchedStore{Store: box.store, listener: listener}, new(broker)}
		run(t, newRelay(t, l.watchedStore, l.to, evtoutbox.Config{PollInterval: poll}))
		await(t, "the relay listens", func() bool { return l.heard.Load() > 0 })
		return l
	}
	polling, woken := start("polling", 10*tick), start("woken", time.Hour)
	commit := func(l listening, id string) {
		// After a restart, a pool may hand out connections that are dead.
		await(t, "a commit succeeds", func() bool { return l.transact(func() {}, message(id, "")) == nil })
	}

	began, callsBefore := time.Now(), woken.listens.Load()
	mend := fault()
	commit(polling, "meanwhile")
	polling.to.await(t, "meanwhile")
	await(t, "the listener gives up", func() bool { return woken.listens.Load() > callsBefore })
	commit(woken, "missed")
	mend()

	await(t, "the relay listens again", func() bool { return woken.heard.Load() > callsBefore })
	woken.to.await(t, "missed")
	for _, id := range []string{"later", "later still"} {
		commit(woken, id)
		woken.to.await(t, id)
	}
	seconds := int64(time.Since(began).Seconds())
	assert.Less(t, woken.listens.Load(), 10+seconds, "calls of Listen")
	assert.Less(t, woken.claims.Load(), 100+10*seconds, "calls of Claim")
}

func TestPromptAgainAfterTheListenersTrafficIsSwallowed(t *testing.T) {
	t.Parallel()
	for _, db := range []database{onPostgres, onMongoDB} {
		t.Run(db.name, func(t *testing.T) {
			t.Parallel()
			address := db.create(t)
			proxied, err := url.Parse(address)
			require.NoError(t, err)
			proxy := testkit.NewProxy(t, proxied.Host)
			proxied.Host = proxy.Addr()
			outlastListenerFault(t, db, address, proxied.String(), func() func() {
				proxy.Swallow()
				return proxy.Restore
			})
			proxy.Cut() // Or closing the swallowed connections would wait.
		})
	}
}

func TestPromptAgainAfterTheDatabaseRestarts(t *testing.T) {
	t.Parallel()
	t.Run(onPostgres.name, func(t *testing.T) {
		t.Parallel()
		server := pgtest.Alone(t)
		outlastListenerFault(t, onPostgres, server.URL(), server.URL(), func() func() {
			server.Kill()
			require.NoError(t, server.Restart())
			return func() {}
		})
	})
	t.Run(onMongoDB.name, func(t *testing.T) {
		t.Parallel()
		set := mongotest.Members(t, 1)
		outlastListenerFault(t, onMongoDB, set.URL(), set.URL(), func() func() {
			set.Members[0].Kill()
			time.Sleep(6 * time.Second) // Longer than the driver may hide it from the listener.
			require.NoError(t, set.Members[0].Start())
			return func() {}
		})
	})
}

// To overrun a real oplog takes hundreds of megabytes, so a fail point has the server
// give the error that it would then give.
func TestPromptAgainAfterTheOplogRollsOver(t *testing.T) {
	t.Parallel()
	const changeStreamHistoryLost, client = 286, "overrun"
	address := mongotest.Database(t)
	admin := connectMongoDB(t, address).Client().Database("admin")
	failPoint := func(mode string) {
		require.NoError(t, admin.RunCommand(t.Context(), bson.D{
			{Key: "configureFailPoint", Value: "failCommand"},
			{Key: "mode", Value: mode},
			{Key: "data", Value: bson.M{
				"failCommands": bson.A{"getMore", "aggregate"}, "appName": client,
				"errorCode": changeStreamHistoryLost, "errorLabels": bson.A{"NonResumableChangeStreamError"},
			}},
		}).Err())
	}
	outlastListenerFault(t, onMongoDB, address, address+"&appName="+client, func() func() {
		failPoint("alwaysOn")
		return func() { failPoint("off") }
	})
}
