package rabbitmq_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

func destination(t *testing.T, brokerURL string, transport evtoutbox.Transport, arguments amqp.Table) transporttest.Destination {
	queue := declareQueue(t, brokerURL, arguments)
	return transporttest.Destination{Transport: transport, Topic: queue, IDs: transporttest.IDs(t, received(t, brokerURL, queue))}
}

// No outbox holds a message as large as the broker's default limit, so a wrapper
// stretches the one that is over the test's.
func testOversize(t *testing.T, brokerURL string) {
	const limit = 64 << 10
	transport := dialing(t, "", func(context.Context) (*amqp.Connection, error) {
		return amqp.DialConfig(brokerURL, amqp.Config{FrameSize: 16 << 10})
	})
	stretching := evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		if len(msg.Payload) > limit {
			msg.Payload = make([]byte, overMaxMessageSize)
		}
		return transport.Publish(ctx, msg)
	})
	transporttest.TestOversize(t, destination(t, brokerURL, stretching, nil), limit, "max_message_size")
}

func testUntilMended(t *testing.T, brokerURL string) {
	exchange, queue, outbox := newName(), declareQueue(t, brokerURL, nil), transporttest.NewOutbox(t)
	transport, msg := newTransport(t, brokerURL, exchange), transporttest.Message("orders.placed")
	outbox.Enqueue(msg.Message)
	outbox.Relay(transport, evtoutbox.Config{})

	outbox.AwaitFailure(msg.ID, "declare the exchange")
	transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, msg), "declare the exchange")
	withChannel(t, brokerURL, func(ch *amqp.Channel) {
		require.NoError(t, ch.ExchangeDeclare(exchange, amqp.ExchangeTopic, true, false, false, false, nil))
		outbox.AwaitFailure(msg.ID, "no queue is bound")
		require.NoError(t, ch.QueueBind(queue, "orders.*", exchange, false, nil))
	})
	outbox.Await(evtoutbox.StatusPublished, msg.ID)
	assert.Len(t, drain(t, brokerURL, queue), 1)
}

func testOneFullQueueOfTwo(t *testing.T, brokerURL string) {
	exchange, healthy := newName(), declareQueue(t, brokerURL, nil)
	full := declareQueue(t, brokerURL, amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	require.NoError(t, transporttest.Publish(t, newTransport(t, brokerURL, ""), transporttest.Message(full)))
	withChannel(t, brokerURL, func(ch *amqp.Channel) {
		require.NoError(t, ch.ExchangeDeclare(exchange, amqp.ExchangeFanout, true, false, false, false, nil))
		require.NoError(t, errors.Join(ch.QueueBind(healthy, "", exchange, false, nil), ch.QueueBind(full, "", exchange, false, nil)))
	})
	transport, msg, outbox := newTransport(t, brokerURL, exchange), transporttest.Message("orders"), transporttest.NewOutbox(t)
	var nacks atomic.Int32
	outbox.Enqueue(msg.Message)
	outbox.Relay(evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		err := transport.Publish(ctx, msg)
		if retry, ok := errors.AsType[*evtoutbox.RetryAfterError](err); ok {
			assert.ErrorIs(t, err, evtoutbox.ErrUnavailable)
			assert.Equal(t, time.Second<<nacks.Add(1), retry.Delay)
		}
		return err
	}), evtoutbox.Config{PollInterval: 50 * time.Millisecond})

	transporttest.Eventually(t, func() bool { return nacks.Load() > 0 })
	outbox.AwaitFailure(msg.ID, "may be full")
	assert.Len(t, drain(t, brokerURL, full), 1)
	outbox.Await(evtoutbox.StatusPublished, msg.ID)
	assert.Len(t, drain(t, brokerURL, healthy), int(nacks.Load())+1)
	assert.Len(t, drain(t, brokerURL, full), 1)
}

// The docs warn of this, since nothing in the confirm shows it.
func testFullQueueDropsItsOldest(t *testing.T, brokerURL string) {
	d := destination(t, brokerURL, newTransport(t, brokerURL, ""), amqp.Table{"x-max-length": 1})
	oldest, newest := transporttest.Message(d.Topic), transporttest.Message(d.Topic)
	require.NoError(t, transporttest.Publish(t, d.Transport, oldest))
	require.NoError(t, transporttest.Publish(t, d.Transport, newest))
	assert.Equal(t, []string{newest.ID}, d.IDs())
}
