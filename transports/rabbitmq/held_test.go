package rabbitmq_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/rabbitmq"
)

// die runs that many receivers, which each end with messages in hand, and returns their log.
func die(t *testing.T, brokerURL, queue string, times int) string {
	var log strings.Builder
	dial := func(context.Context) (*amqp.Connection, error) { return amqp.Dial(brokerURL) }
	receiver, err := rabbitmq.NewReceiver(dial, transporttest.Failing(fmt.Errorf("%w: no table", evtoutbox.ErrSetup)), rabbitmq.ReceiverConfig{
		Queue: queue, BatchSize: transporttest.BatchSize, Logger: slog.New(slog.NewTextHandler(&log, nil)),
	})
	require.NoError(t, err)
	for range times {
		transporttest.RequireSetup(t, receiver.Run(transporttest.Context(t)), "no table")
	}
	return log.String()
}

func testReceiversThatKeepDying(t *testing.T, brokerURL string) {
	s, inbox := newSource(t, brokerURL, amqp.QueueTypeQuorum), transporttest.NewInbox(t)
	s.Send(t, 6) // More than a receiver prefetches.
	assert.Regexp(t, "nears .* delivery limit.* x-delivery-count=10", die(t, brokerURL, s.Topic, 35))
	s.Send(t, 1)
	s.Start(t, inbox, 0)
	s.RequireAllInOrder(t, inbox)
}

func testMovedMessageIsUnchanged(t *testing.T, brokerURL string) {
	queue, inbox := declareQueue(t, brokerURL, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum}), transporttest.NewInbox(t)
	sendRaw(t, brokerURL, queue, amqp.Publishing{MessageId: "theirs", Type: "other", ContentType: "a/b", Body: []byte("body"), Headers: amqp.Table{"count": 3}})
	assert.Contains(t, die(t, brokerURL, queue, 11), "nears")
	assert.Empty(t, drain(t, brokerURL, queue))
	transporttest.Start(t, newReceiver(t, brokerURL, inbox, rabbitmq.ReceiverConfig{Queue: queue}))
	inbox.Await(t, 1)
	assert.Equal(t, evtoutbox.Message{ID: "theirs", Topic: queue, Payload: []byte("body"), Headers: map[string]string{
		"Content-Type": "a/b", "count": "3",
	}}, inbox.Show(t, "theirs"))
}

// A queue of another type has the name, which is refused as a missing permission would be.
func testDeliveryLimitWhenMessagesCannotMove(t *testing.T, brokerURL string) {
	s, inbox := newSource(t, brokerURL, amqp.QueueTypeQuorum), transporttest.NewInbox(t)
	withChannel(t, brokerURL, func(ch *amqp.Channel) {
		_, err := ch.QueueDeclare(s.Topic+".evtoutbox-held", true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic})
		require.NoError(t, err)
	})
	s.Send(t, 6)
	assert.Contains(t, die(t, brokerURL, s.Topic, 12), "set x-delivery-limit to -1")
	s.Start(t, inbox, 0)
	s.RequireAllInOrder(t, inbox)
}
