package natsjs_test

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/natsjs"
)

func TestConnectNeedsNoServerYet(t *testing.T) {
	t.Parallel()
	broker := natstest.NewServer(t)
	broker.Stop()
	conn, err := natsjs.Connect(broker.URL(), nats.Name("shop"))
	require.NoError(t, err)
	defer conn.Close()
	assert.Equal(t, "shop", conn.Opts.Name)
	transport := newTransport(t, conn)

	broker.Start()
	stream := createStream(t, connect(t, broker.URL()), jetstream.StreamConfig{})
	transporttest.PublishEventually(t, transport, transporttest.Message(topic))
	assert.Equal(t, 1, stored(t, stream))
}

func TestConnectKeepsABadURLSecret(t *testing.T) {
	_, err := natsjs.Connect("nats://relay:s3cret%@127.0.0.1:port")
	transporttest.RequireBadSetting(t, err, "URL", "does not parse")
	assert.NotContains(t, err.Error(), "s3cret")
}
