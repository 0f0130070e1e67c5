package natstest

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func connectJetStream(t *testing.T, serverURL string) jetstream.JetStream {
	t.Helper()
	conn, err := nats.Connect(serverURL, nats.NoReconnect())
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	return js
}

func TestNATSKeepsItsPortDataAndOptionsAcrossARestart(t *testing.T) {
	broker := NewServer(t, func(options *server.Options) { options.MaxPayload = 4096 })
	serverURL := broker.URL()
	js := connectJetStream(t, serverURL)
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "orders"})
	require.NoError(t, err)
	_, err = js.Publish(t.Context(), "orders", []byte("kept"))
	require.NoError(t, err)

	broker.Stop()
	_, err = nats.Connect(serverURL)
	require.ErrorIs(t, err, nats.ErrNoServers)

	broker.Start()
	js = connectJetStream(t, serverURL)
	assert.EqualValues(t, 4096, js.Conn().MaxPayload())
	stream, err := js.Stream(t.Context(), "orders")
	require.NoError(t, err)
	message, err := stream.GetMsg(t.Context(), 1)
	require.NoError(t, err)
	assert.Equal(t, "kept", string(message.Data))
}
