package rabbitmq_test

import (
	"context"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/rabbittest"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/rabbitmq"
)

// The tests share one virtual host, since making one takes seconds.
func TestOnABroker(t *testing.T) {
	broker := rabbittest.NewServer(t)
	// The broker takes six seconds to refuse two logins, so that overlaps the rest.
	wrongLogin := parseURL(t, broker.URL())
	wrongLogin.User = url.UserPassword(wrongLogin.User.Username(), "s3cret")
	refused, rejection := newTransport(t, wrongLogin.String(), ""), make(chan error, 1)
	go func() { rejection <- refused.Check(t.Context()) }()

	// These mostly wait, each on queues of its own.
	var running sync.WaitGroup
	receiveFrom := func(queueType string) func(*testing.T, string) {
		return func(t *testing.T, brokerURL string) {
			transporttest.TestReceiver(t, func(t *testing.T) *transporttest.Source { return newSource(t, brokerURL, queueType) })
		}
	}
	for name, test := range map[string]func(*testing.T, string){
		"conformance":                         testConformance,
		"faithful/properties":                 testProperties,
		"classified/undelivered_until_mended": testUntilMended,
		"classified/returns_among_confirms":   testReturnsAmongConfirms,
		"classified/full_queue":               testFullQueue,
		"classified/full_queue_drops_oldest":  testFullQueueDropsItsOldest,
		"outage/one_full_queue_of_two":        testOneFullQueueOfTwo,
		"classified/oversize_among_many":      testOversizeAmongMany,
		"classified/forbidden":                testForbidden,
		"classified/permanent":                testPermanent,
		"abandoned/oversize":                  testOversize,
		"replay": func(t *testing.T, brokerURL string) {
			transporttest.TestReplay(t, destination(t, brokerURL, newTransport(t, brokerURL, ""), nil), 2)
		},
		"receiver/classic":                 receiveFrom(amqp.QueueTypeClassic),
		"receiver/quorum":                  receiveFrom(amqp.QueueTypeQuorum),
		"receiver/another_producer":        testReceiverTakesAnotherProducersMessage,
		"receiver/ordered/other_consumer":  testReceiverWaitsForAnotherConsumer,
		"receiver/delivery_limit":          testReceiversThatKeepDying,
		"receiver/delivery_limit_no_move":  testDeliveryLimitWhenMessagesCannotMove,
		"receiver/delivery_limit_faithful": testMovedMessageIsUnchanged,
		"resilient/full_socket":            testFullSocket,
		"resilient/connect":                testConnect,
		"resilient/silent_link":            testSilentLink,
		"resilient/silent_link_receiver":   testReceiverOnASilentLink,
		"receiver/later_consumer":          testReceiverNamesAConsumerThatJoins,
		"receiver/bad_setup":               testReceiverRefusesBadSetup,
	} {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, broker.URL()) }) })
	}
	running.Wait()

	t.Run("resilient/check", func(t *testing.T) {
		err := <-rejection
		transporttest.RequireSetup(t, err, "credentials")
		assert.NotContains(t, err.Error(), "s3cret")
		testCheck(t, broker.URL())
	})
	t.Run("graceful/close", func(t *testing.T) { testClose(t, broker.URL()) })
	t.Run("outage/memory_alarm", func(t *testing.T) { testMemoryAlarm(t, broker) })
	t.Run("outage/restart", func(t *testing.T) { testRestart(t, broker) })
}

func testConformance(t *testing.T, brokerURL string) {
	queue := declareQueue(t, brokerURL, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
	proxy, proxied := behindProxy(t, brokerURL)
	transporttest.Conform(t, cloudevents.AMQP, conformance.TransportHarness{
		Transport:     newTransport(t, proxied, ""),
		Topic:         queue,
		UnroutedTopic: newName(),
		Received:      received(t, brokerURL, queue),
		Stop:          func() func() { proxy.Cut(); return proxy.Restore },
		Hang:          transporttest.Hang(proxy),
		Spoil:         func(msg *evtoutbox.Message) { msg.Payload = make([]byte, overMaxMessageSize) },
	})
}

func testProperties(t *testing.T, brokerURL string) {
	queue := declareQueue(t, brokerURL, nil)
	msg := transporttest.Message(queue)
	msg.Priority, msg.Headers = 5, map[string]string{"content-type": "text/plain"}
	require.NoError(t, transporttest.Publish(t, newTransport(t, brokerURL, ""), msg))

	deliveries := drain(t, brokerURL, queue)
	require.Len(t, deliveries, 1)
	got := deliveries[0]
	assert.Equal(t, amqp.Persistent, got.DeliveryMode)
	assert.Equal(t, msg.ID, got.MessageId)
	assert.Equal(t, queue, got.Type)
	assert.Equal(t, "text/plain", got.ContentType)
	assert.Equal(t, msg.CreatedAt.Unix(), got.Timestamp.Unix())
	assert.Zero(t, got.Priority, "a priority queue would reorder the key")
}

// Returns outnumber the listener's buffer, and their acks overtake the others'.
func testReturnsAmongConfirms(t *testing.T, brokerURL string) {
	topics := []string{declareQueue(t, brokerURL, nil), newName(), newName()}
	transport, outcomes := newTransport(t, brokerURL, ""), make([]error, 1500)
	var running sync.WaitGroup
	for i := range outcomes {
		running.Go(func() { outcomes[i] = transporttest.Publish(t, transport, transporttest.Message(topics[i%3])) })
	}
	running.Wait()
	for i, err := range outcomes {
		if i%3 == 0 {
			require.NoError(t, err)
		} else {
			transporttest.RequireUnavailable(t, err, "no queue is bound")
		}
	}
	assert.Len(t, drain(t, brokerURL, topics[0]), 500)
}

func testFullQueue(t *testing.T, brokerURL string) {
	queue := declareQueue(t, brokerURL, amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	transport, second := newTransport(t, brokerURL, ""), transporttest.Message(queue)
	require.NoError(t, transporttest.Publish(t, transport, transporttest.Message(queue)))
	transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, second), "may be full")
	assert.Len(t, drain(t, brokerURL, queue), 1)
	require.NoError(t, transporttest.Publish(t, transport, second))
}

// Far more are in flight than could each be tried on a channel of its own.
func testOversizeAmongMany(t *testing.T, brokerURL string) {
	const keys = 100
	queue, transport := declareQueue(t, brokerURL, nil), newTransport(t, brokerURL, "")
	var refused atomic.Bool
	var running sync.WaitGroup
	for range keys {
		running.Go(func() {
			for !refused.Load() && assert.NoError(t, transporttest.Publish(t, transport, transporttest.Message(queue))) {
				continue
			}
		})
	}
	large := transporttest.Message(queue)
	large.Payload = make([]byte, overMaxMessageSize)
	err := transporttest.Publish(t, transport, large)
	refused.Store(true)
	running.Wait()
	transporttest.RequirePermanent(t, err, "max_message_size")
}

// An internal exchange is refused with the same code as a missing permission.
func testForbidden(t *testing.T, brokerURL string) {
	exchange, queue := newName(), declareQueue(t, brokerURL, nil)
	transport, msg := newTransport(t, brokerURL, exchange), transporttest.Message("orders")
	withChannel(t, brokerURL, func(ch *amqp.Channel) {
		require.NoError(t, ch.ExchangeDeclare(exchange, amqp.ExchangeFanout, true, false, true, false, nil))
		for range 2 {
			transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, msg), "write access")
		}
		require.NoError(t, ch.ExchangeDelete(exchange, false, false))
		require.NoError(t, ch.ExchangeDeclare(exchange, amqp.ExchangeFanout, true, false, false, false, nil))
		require.NoError(t, ch.QueueBind(queue, "", exchange, false, nil))
	})
	require.NoError(t, transporttest.Publish(t, transport, msg))
	assert.Len(t, drain(t, brokerURL, queue), 1)
}

func testPermanent(t *testing.T, brokerURL string) {
	var dials atomic.Int32
	transport := dialing(t, "", func(context.Context) (*amqp.Connection, error) {
		dials.Add(1)
		return amqp.DialConfig(brokerURL, amqp.Config{FrameSize: 8192})
	})
	type headers = map[string]string
	queue, long := declareQueue(t, brokerURL, nil), strings.Repeat("a", 256)
	require.NoError(t, transporttest.Publish(t, transport, transporttest.Message(queue)))

	for reason, msg := range map[string]evtoutbox.Message{
		`"CC" is refused`:    {Topic: queue, Headers: headers{"CC": "other"}},
		`"BCC" is refused`:   {Topic: queue, Headers: headers{"BCC": "other"}},
		"name of the header": {Topic: queue, Headers: headers{long: "v"}},
		"Content-Type":       {Topic: queue, Headers: headers{"Content-Type": long}},
		"ID or topic":        {Topic: long},
		"bypasses queues":    {Topic: "amq.rabbitmq.reply-to.x"},
		"frame_max of 8192":  {Topic: queue, Headers: headers{"A": strings.Repeat("a", 8192)}},
	} {
		msg.ID = "1"
		transporttest.RequirePermanent(t, transporttest.Publish(t, transport, evtoutbox.ClaimedMessage{Message: msg}), reason)
	}
	require.NoError(t, transporttest.Publish(t, transport, transporttest.Message(queue)))
	assert.Len(t, drain(t, brokerURL, queue), 2)
	assert.EqualValues(t, 1, dials.Load(), "the connection survived")
}

func testCheck(t *testing.T, brokerURL string) {
	require.NoError(t, newTransport(t, brokerURL, newName()).Check(t.Context()))

	noVhost := parseURL(t, brokerURL)
	noVhost.Path = "/" + newName()
	transporttest.RequireSetup(t, newTransport(t, noVhost.String(), "").Check(t.Context()), "virtual host")

	recovering := dialing(t, "", func(context.Context) (*amqp.Connection, error) {
		return amqp.DialConfig(brokerURL, amqp.Config{Recovery: &amqp.Recovery{}})
	})
	transporttest.RequireSetup(t, recovering.Check(t.Context()), "Recovery")
}

func testClose(t *testing.T, brokerURL string) {
	queue := declareQueue(t, brokerURL, nil)
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	transport := newTransport(t, brokerURL, "")
	require.NoError(t, transporttest.Publish(t, transport, transporttest.Message(queue)))
	require.NoError(t, transport.Close())
	err := transporttest.Publish(t, transport, transporttest.Message(queue))
	transporttest.RequireUnavailable(t, err, "closed")
	transporttest.RequireSetup(t, err, "keep it open")
}

func testMemoryAlarm(t *testing.T, broker *rabbittest.Server) {
	d := destination(t, broker.URL(), newTransport(t, broker.URL(), ""), nil)
	transporttest.TestNoAcks(t, d, func() func() {
		broker.RaiseMemoryAlarm()
		large := transporttest.Message(d.Topic)
		large.Payload = make([]byte, 8<<20) // More than the socket holds, so the write blocks.
		transporttest.Eventually(t, func() bool {
			err := transporttest.PublishWithin(t, 200*time.Millisecond, d.Transport, large)
			if err == nil {
				return false // The alarm has not reached the connection yet.
			}
			transporttest.RequireUnavailable(t, err, "")
			return strings.Contains(err.Error(), "blocked publishers (low on memory)")
		})
		return broker.ClearMemoryAlarm
	})
}

func testRestart(t *testing.T, broker *rabbittest.Server) {
	queue := declareQueue(t, broker.URL(), nil)
	transport := newTransport(t, broker.URL(), "")
	before, after := transporttest.Message(queue), transporttest.Message(queue)
	require.NoError(t, transporttest.Publish(t, transport, before))

	source, inbox := newSource(t, broker.URL(), amqp.QueueTypeQuorum), transporttest.NewInbox(t)
	source.Send(t, 5)
	frozen, thaw := transporttest.Frozen(inbox)
	source.Start(t, frozen, time.Minute)
	frozen.AwaitCalls(t, 1)

	broker.Stop()
	thaw()
	transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, after), "")
	err := transport.Check(t.Context())
	require.Error(t, err)
	require.NotErrorIs(t, err, evtoutbox.ErrSetup)
	broker.Start()
	transporttest.PublishEventually(t, transport, after)

	var ids []string
	for _, delivery := range drain(t, broker.URL(), queue) {
		ids = append(ids, delivery.MessageId)
	}
	assert.Equal(t, []string{before.ID, after.ID}, ids)
	source.RequireAllInOrder(t, inbox)
}

func TestBadSetup(t *testing.T) {
	_, err := rabbitmq.New(nil, rabbitmq.Config{})
	transporttest.RequireSetup(t, err, "nil")

	dial := func(context.Context) (*amqp.Connection, error) {
		return amqp.Dial("amqp://relay:s3cret%@127.0.0.1:port")
	}
	_, err = rabbitmq.New(dial, rabbitmq.Config{Exchange: strings.Repeat("a", 256)})
	transporttest.RequireBadSetting(t, err, "Exchange", "255 bytes")

	err = dialing(t, "", dial).Check(t.Context())
	transporttest.RequireSetup(t, err, "does not parse")
	assert.NotContains(t, err.Error(), "s3cret")
}

func TestResilientCheckReportsAnUntrustedCertificate(t *testing.T) {
	transport := newTransport(t, "amqps://"+transporttest.UntrustedTLS(t), "")
	transporttest.RequireSetup(t, transport.Check(t.Context()), "supply its CA")
}
