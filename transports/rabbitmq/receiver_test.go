package rabbitmq_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/rabbitmq"
)

func newReceiver(t *testing.T, brokerURL string, inbox evtoutbox.Inbox, cfg rabbitmq.ReceiverConfig) *rabbitmq.Receiver {
	cfg.BatchSize, cfg.Logger = transporttest.BatchSize, transporttest.Quiet
	receiver, err := rabbitmq.NewReceiver(func(context.Context) (*amqp.Connection, error) { return amqp.Dial(brokerURL) }, inbox, cfg)
	require.NoError(t, err)
	return receiver
}

func newSource(t *testing.T, brokerURL, queueType string) *transporttest.Source {
	queue := declareQueue(t, brokerURL, amqp.Table{amqp.QueueTypeArg: queueType})
	return &transporttest.Source{
		Transport: newTransport(t, brokerURL, ""),
		Topic:     queue,
		Connect: func(inbox evtoutbox.Inbox, shutdownTimeout time.Duration) transporttest.Replica {
			proxy, proxied := behindProxy(t, brokerURL)
			receiver := newReceiver(t, proxied, inbox, rabbitmq.ReceiverConfig{Queue: queue, ShutdownTimeout: shutdownTimeout})
			return transporttest.Replica{Runner: receiver, Cut: proxy.Cut, Restore: proxy.Restore}
		},
		SendBare: func(body string) { sendRaw(t, brokerURL, queue, amqp.Publishing{Body: []byte(body)}) },
		// AMQP counts only the messages that no consumer holds.
		HidesUnacked: true,
		AllAcked: func() (empty bool) {
			withChannel(t, brokerURL, func(ch *amqp.Channel) {
				state, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
				require.NoError(t, err)
				empty = state.Messages == 0 && state.Consumers == 0
			})
			return empty
		},
	}
}

func sendRaw(t *testing.T, brokerURL, queue string, msg amqp.Publishing) {
	withChannel(t, brokerURL, func(ch *amqp.Channel) {
		require.NoError(t, ch.Confirm(false))
		confirm, err := ch.PublishWithDeferredConfirm("", queue, true, false, msg)
		require.NoError(t, err)
		require.True(t, confirm.Wait())
	})
}

func testReceiverTakesAnotherProducersMessage(t *testing.T, brokerURL string) {
	queue, inbox := declareQueue(t, brokerURL, nil), transporttest.NewInbox(t)
	sendRaw(t, brokerURL, queue, amqp.Publishing{MessageId: "theirs", ContentType: "a/b", Body: []byte("body"), Headers: amqp.Table{
		"count": 3, "table": amqp.Table{"a": true}, "bytes": []byte("text"), "x-first-death-queue": "other",
	}})
	transporttest.Start(t, newReceiver(t, brokerURL, inbox, rabbitmq.ReceiverConfig{Queue: queue}))
	inbox.Await(t, 1)
	assert.Equal(t, evtoutbox.Message{ID: "theirs", Topic: queue, Payload: []byte("body"), Headers: map[string]string{
		"Content-Type": "a/b", "count": "3", "table": `{"a":true}`, "bytes": "text",
	}}, inbox.Show(t, "theirs"))
}

// The stranger holds the first message, so the receiver would begin with the second.
func testReceiverWaitsForAnotherConsumer(t *testing.T, brokerURL string) {
	s, inbox := newSource(t, brokerURL, amqp.QueueTypeQuorum), transporttest.NewInbox(t)
	s.Send(t, 2)
	withChannel(t, brokerURL, func(ch *amqp.Channel) {
		require.NoError(t, ch.Qos(1, 0, false))
		deliveries, err := ch.Consume(s.Topic, "", false, false, false, false, nil)
		require.NoError(t, err)
		<-deliveries
		checked := &checkedInbox{Inbox: inbox}
		s.Start(t, checked, time.Second)
		transporttest.Eventually(t, func() bool { return checked.checks.Load() > 3 })
	})
	s.RequireAllInOrder(t, inbox)
}

func testReceiverNamesAConsumerThatJoins(t *testing.T, brokerURL string) {
	s, inbox, log := newSource(t, brokerURL, amqp.QueueTypeClassic), transporttest.NewInbox(t), make(logLines, 100)
	receiver, err := rabbitmq.NewReceiver(func(context.Context) (*amqp.Connection, error) { return amqp.Dial(brokerURL) },
		inbox, rabbitmq.ReceiverConfig{Queue: s.Topic, Logger: slog.New(slog.NewTextHandler(log, nil))})
	require.NoError(t, err)
	transporttest.Start(t, receiver)
	s.Send(t, 1)
	inbox.Await(t, 8)
	withChannel(t, brokerURL, func(ch *amqp.Channel) {
		_, err := ch.Consume(s.Topic, "", true, false, false, false, nil)
		require.NoError(t, err)
		transporttest.Eventually(t, func() bool {
			require.NoError(t, transporttest.Publish(t, s.Transport, transporttest.Message(s.Topic)))
			return len(log) > 0
		})
	})
	assert.Contains(t, <-log, "has another consumer")
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

// A checkedInbox counts its checks, of which a receiver makes one before each dial.
type checkedInbox struct {
	evtoutbox.Inbox
	checks atomic.Int64
}

func (c *checkedInbox) Check(context.Context) error {
	c.checks.Add(1)
	return nil
}

func testReceiverRefusesBadSetup(t *testing.T, brokerURL string) {
	inbox := transporttest.NewInbox(t)
	run := func(brokerURL, queue string) error {
		return newReceiver(t, brokerURL, inbox, rabbitmq.ReceiverConfig{Queue: queue}).Run(transporttest.Context(t))
	}
	transporttest.RequireSetup(t, run(brokerURL, newName()), "declare the queue")
	transporttest.RequireSetup(t, run(brokerURL+newName(), "queue"), "virtual host")
	transporttest.RequireSetup(t, run(brokerURL, "amq.reserved"), "configure")

	stream, result := declareQueue(t, brokerURL, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeStream}), make(chan error, 1)
	go func() { result <- run(brokerURL, stream) }()
	transporttest.Eventually(t, func() bool {
		sendRaw(t, brokerURL, stream, amqp.Publishing{})
		return len(result) > 0
	})
	transporttest.RequireSetup(t, <-result, "is a stream")

	_, err := rabbitmq.NewReceiver(nil, inbox, rabbitmq.ReceiverConfig{Queue: "queue"})
	transporttest.RequireSetup(t, err, "nil")
	_, err = rabbitmq.NewReceiver(func(context.Context) (*amqp.Connection, error) { return nil, amqp.ErrClosed }, inbox, rabbitmq.ReceiverConfig{})
	transporttest.RequireBadSetting(t, err, "Queue", "a queue's name")
}
