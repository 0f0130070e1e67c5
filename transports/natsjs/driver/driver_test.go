//go:build unix

package driver

import (
	"log/slog"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestResilientSilentConnectionIsReplaced(t *testing.T) {
	broker, err := url.Parse(natstest.NewServer(t).URL())
	require.NoError(t, err)
	proxy := testkit.NewProxy(t, broker.Host)
	address, err := driverkit.ParseURL("nats://"+proxy.Addr(), Driver().Syntax)
	require.NoError(t, err)
	conn, err := connect(driverkit.TransportRequest{Request: driverkit.Request{URL: address, Log: slog.New(slog.DiscardHandler)}})
	require.NoError(t, err)
	defer conn.Close()
	require.Eventually(t, conn.IsConnected, time.Minute, 10*time.Millisecond)

	before := conn.Stats().Reconnects
	proxy.Swallow()
	proxy.Restore()
	// The client's own settings would take four minutes or more.
	require.Eventually(t, func() bool { return conn.Stats().Reconnects > before }, time.Minute, 50*time.Millisecond)
}
