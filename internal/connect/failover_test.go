//go:build unix

package connect_test

import (
	"log/slog"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/connect"
	"github.com/evtoutbox/outbox/internal/secret"
	"github.com/evtoutbox/outbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func newConnector() connect.Connector {
	return connect.Connector{Secrets: new(secret.Filter), Log: slog.New(slog.DiscardHandler)}
}

func TestResilientListOfHostsLeadsToThePrimary(t *testing.T) {
	t.Parallel()
	cluster := testkit.PostgresWithStandby(t)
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

func TestResilientSilentNATSConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	broker, err := url.Parse(testkit.NATS(t).URL())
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
