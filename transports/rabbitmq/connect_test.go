package rabbitmq_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/rabbitmq"
)

// The broker holds the silent connection's lock and messages until it misses its heartbeats.
func testConnect(t *testing.T, brokerURL string) {
	s, inbox := newSource(t, brokerURL, amqp.QueueTypeQuorum), transporttest.NewInbox(t)
	proxy, proxied := behindProxy(t, brokerURL)
	connect, err := rabbitmq.Connect(proxied, func(config *amqp.Config) { config.ChannelMax = 9 })
	require.NoError(t, err)
	var last atomic.Pointer[amqp.Connection]
	dial := func(ctx context.Context) (*amqp.Connection, error) {
		conn, err := connect(ctx)
		if err == nil {
			last.Store(conn)
		}
		return conn, err
	}
	receiver, err := rabbitmq.NewReceiver(dial, inbox, rabbitmq.ReceiverConfig{Queue: s.Topic, Logger: transporttest.Quiet})
	require.NoError(t, err)
	transporttest.Start(t, receiver)
	s.Send(t, 1)
	inbox.Await(t, 8)
	assert.EqualValues(t, 9, last.Load().Config.ChannelMax)
	assert.Equal(t, 3*time.Second, last.Load().Config.Heartbeat)

	proxy.Swallow()
	s.Send(t, 1)
	time.Sleep(*outage)
	proxy.Restore()
	healed := time.Now()
	inbox.Await(t, 16)
	t.Logf("received after %s", time.Since(healed))
}

func TestConnectRefusesABadURLAndKeepsItSecret(t *testing.T) {
	for url, fault := range map[string]string{
		"amqp://relay:s3cret%@127.0.0.1":            "does not parse",
		"amqp://relay:s3cret/x@127.0.0.1":           "does not parse",
		"http://relay:s3cret@127.0.0.1":             "scheme",
		"amqp://relay:s3cret@127.0.0.1?heartbeat=x": "heartbeat",
	} {
		_, err := rabbitmq.Connect(url)
		transporttest.RequireBadSetting(t, err, "URL", fault)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}
