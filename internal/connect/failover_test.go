//go:build unix

package connect_test

import (
	"context"
	"log/slog"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/evtoutbox/outbox/internal/connect"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/redact"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func newConnector() connect.Connector {
	return connect.Connector{Secrets: new(redact.Filter), Log: slog.New(slog.DiscardHandler)}
}

func TestResilientListOfHostsLeadsToThePrimary(t *testing.T) {
	t.Parallel()
	cluster := pgtest.WithStandby(t)
	require.NoError(t, cluster.FailOver()) // The first host is now the standby.
	for query, wantStandby := range map[string]bool{"": false, "&target_session_attrs=any": true} {
		store, err := newConnector().OpenStore(connect.StoreSettings{URL: connect.Secret{Value: cluster.URL() + query}}, connect.AsFound)
		require.NoError(t, err)
		t.Cleanup(store.Close)
		var isStandby bool
		require.Eventually(t, func() bool {
			return store.Postgres.QueryRow(t.Context(), "SELECT pg_is_in_recovery()").Scan(&isStandby) == nil
		}, time.Minute, 50*time.Millisecond)
		assert.Equal(t, wantStandby, isStandby, query)
	}
}

func TestResilientSwallowedDialIsGivenUp(t *testing.T) {
	t.Parallel()
	for name, server := range map[string]struct {
		start    func(testing.TB) string
		poolSize string
	}{"postgres": {pgtest.Database, "pool_max_conns"}, "mongodb": {mongotest.Database, "maxPoolSize"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address, err := url.Parse(server.start(t))
			require.NoError(t, err)
			proxy, query := testkit.NewProxy(t, address.Host), address.Query()
			query.Set(server.poolSize, "1")
			address.Host, address.RawQuery = proxy.Addr(), query.Encode()
			proxy.Swallow()
			store, err := newConnector().OpenStore(connect.StoreSettings{URL: connect.Secret{Value: address.String()}}, connect.AsFound)
			require.NoError(t, err)
			t.Cleanup(store.Close)
			answers := func() bool {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				if store.Postgres != nil {
					return store.Postgres.Ping(ctx) == nil
				}
				return store.MongoDB.Client().Ping(ctx, nil) == nil
			}
			require.False(t, answers())
			proxy.Restore()
			// The drivers' own settings would take 30 seconds or more.
			require.Eventually(t, answers, 25*time.Second, 50*time.Millisecond)
		})
	}
}

func TestResilientToAPoolFullOfSilentMongoDBConnections(t *testing.T) {
	t.Parallel()
	const pooled = 12
	address, err := url.Parse(mongotest.Database(t))
	require.NoError(t, err)
	proxy := testkit.NewProxy(t, address.Host)
	address.Host = proxy.Addr()
	store, err := newConnector().OpenStore(connect.StoreSettings{URL: connect.Secret{Value: address.String()}}, connect.AsFound)
	require.NoError(t, err)
	t.Cleanup(store.Close)

	// A hello that waits for news keeps its connection busy.
	hello, err := store.MongoDB.RunCommand(t.Context(), bson.M{"hello": 1}).Raw()
	require.NoError(t, err)
	var calls errgroup.Group
	for range pooled {
		calls.Go(func() error {
			return store.MongoDB.RunCommand(t.Context(), bson.D{
				{Key: "hello", Value: 1}, {Key: "topologyVersion", Value: hello.Lookup("topologyVersion")}, {Key: "maxAwaitTimeMS", Value: 1000},
			}).Err()
		})
	}
	require.NoError(t, calls.Wait())
	proxy.Swallow()
	proxy.Restore()

	unanswered := -1
	for answered := false; !answered && unanswered < pooled; unanswered++ {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second) // As long as a relay waits.
		answered = store.MongoDB.Client().Ping(ctx, nil) == nil
		cancel()
	}
	assert.Less(t, unanswered, pooled/2, "each connection had to be found dead by a call")
}

func TestResilientSilentNATSConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	broker, err := url.Parse(natstest.NewServer(t).URL())
	require.NoError(t, err)
	proxy := testkit.NewProxy(t, broker.Host)
	transport, err := newConnector().OpenTransport(connect.TransportSettings{URL: connect.Secret{Value: "nats://" + proxy.Addr()}})
	require.NoError(t, err)
	defer transport.Close()
	require.Eventually(t, transport.NATS.IsConnected, time.Minute, 10*time.Millisecond)

	before := transport.NATS.Stats().Reconnects
	proxy.Swallow()
	proxy.Restore()
	// The client's own settings would take four minutes or more.
	require.Eventually(t, func() bool { return transport.NATS.Stats().Reconnects > before }, time.Minute, 50*time.Millisecond)
}
