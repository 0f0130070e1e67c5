package natsjs_test

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/natsjs"
)

type source struct {
	*transporttest.Source
	broker   *natstest.Server
	conn     *nats.Conn
	stream   jetstream.Stream
	consumer jetstream.Consumer
}

func newSource(t *testing.T, streamConfig jetstream.StreamConfig, config jetstream.ConsumerConfig) source {
	broker := natstest.NewServer(t)
	conn := connect(t, broker.URL())
	stream := createStream(t, conn, streamConfig)
	config.Durable, config.AckWait = "billing", 1500*time.Millisecond
	consumer, err := stream.CreateConsumer(t.Context(), config)
	require.NoError(t, err)

	return source{broker: broker, conn: conn, stream: stream, consumer: consumer, Source: &transporttest.Source{
		Transport: newTransport(t, conn),
		Topic:     topic,
		Connect: func(inbox evtoutbox.Inbox, shutdownTimeout time.Duration) transporttest.Replica {
			proxy := testkit.NewProxy(t, strings.TrimPrefix(broker.URL(), "nats://"))
			js, err := jetstream.New(connect(t, proxy.Addr()))
			require.NoError(t, err)
			own, err := js.Consumer(transporttest.Context(t), "ORDERS", "billing")
			require.NoError(t, err)
			receiver, err := natsjs.NewReceiver(own, inbox, natsjs.ReceiverConfig{
				BatchSize: transporttest.BatchSize, ShutdownTimeout: shutdownTimeout, Logger: transporttest.Quiet,
			})
			require.NoError(t, err)
			return transporttest.Replica{Runner: receiver, Cut: proxy.Cut, Restore: proxy.Restore}
		},
		SendBare: func(body string) {
			_, err := conn.RequestWithContext(transporttest.Context(t), topic, []byte(body))
			require.NoError(t, err)
		},
		AllAcked: func() bool {
			info, err := consumer.Info(t.Context())
			return err == nil && info.NumPending == 0 && info.NumAckPending == 0
		},
	}}
}

func TestReceiver(t *testing.T) {
	t.Parallel()
	transporttest.TestReceiver(t, func(t *testing.T) *transporttest.Source {
		return newSource(t, jetstream.StreamConfig{}, jetstream.ConsumerConfig{}).Source
	})
}

// Fetches that are never acknowledged stand for replicas that die, again and again,
// while three live ones compete for what they leave.
func TestOrderedAmongDyingReplicas(t *testing.T) {
	t.Parallel()
	var running sync.WaitGroup
	defer running.Wait()
	for name, c := range map[string]struct {
		stream   jetstream.StreamConfig
		consumer jetstream.ConsumerConfig
	}{
		"filtered":     {consumer: jetstream.ConsumerConfig{FilterSubject: topic}},
		"ack all":      {consumer: jetstream.ConsumerConfig{AckPolicy: jetstream.AckAllPolicy, FilterSubject: topic}},
		"work queue":   {jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy}, jetstream.ConsumerConfig{FilterSubject: topic}},
		"tight limits": {consumer: jetstream.ConsumerConfig{FilterSubject: topic, MaxAckPending: 5, MaxRequestBatch: 3, MaxRequestExpires: 100 * time.Millisecond}},
	} {
		test := func(t *testing.T) {
			s, inbox, random := newSource(t, c.stream, c.consumer), transporttest.NewInbox(t), rand.New(rand.NewPCG(1, 2))
			for round := range 10 {
				s.Send(t, 1+random.IntN(3))
				require.NoError(t, transporttest.Publish(t, s.Transport, transporttest.Message("orders.other")))
				stolen, err := s.consumer.Fetch(1+random.IntN(3), jetstream.FetchMaxWait(50*time.Millisecond))
				require.NoError(t, err)
				for range stolen.Messages() {
					s.Send(t, 1)
				}
				if round < 3 {
					transporttest.Start(t, s.Connect(inbox, time.Second))
				}
			}
			s.RequireAllInOrder(t, inbox)
		}
		running.Go(func() { t.Run(name, test) })
	}
}

func TestResilientReceiverOutlastsARestart(t *testing.T) {
	t.Parallel()
	s, inbox := newSource(t, jetstream.StreamConfig{}, jetstream.ConsumerConfig{}), transporttest.NewInbox(t)
	s.Send(t, 5)
	frozen, thaw := transporttest.Frozen(inbox)
	transporttest.Start(t, s.Connect(frozen, time.Second))
	frozen.AwaitCalls(t, 1)
	s.broker.Stop()
	s.broker.Start()
	transporttest.Eventually(t, func() bool { return s.conn.Stats().Reconnects > 0 && s.conn.IsConnected() })
	thaw()
	s.RequireAllInOrder(t, inbox)
}

func TestReceiverTakesAnotherProducersMessage(t *testing.T) {
	s, inbox := newSource(t, jetstream.StreamConfig{}, jetstream.ConsumerConfig{}), transporttest.NewInbox(t)
	require.NoError(t, s.conn.PublishMsg(&nats.Msg{Subject: topic, Data: []byte("body"), Header: nats.Header{
		nats.MsgIdHdr: {"theirs"}, jetstream.ExpectedStreamHeader: {"ORDERS"}, "Tag": {"a", "b"},
	}}))
	transporttest.Start(t, s.Connect(inbox, time.Second))
	inbox.Await(t, 1)
	assert.Equal(t, evtoutbox.Message{ID: "theirs", Topic: topic, Payload: []byte("body"), Headers: map[string]string{"Tag": "a, b"}}, inbox.Show(t, "theirs"))
}

func TestReceiverRefusesBadSetup(t *testing.T) {
	s, inbox := newSource(t, jetstream.StreamConfig{}, jetstream.ConsumerConfig{}), transporttest.NewInbox(t)
	for remedy, config := range map[string]jetstream.ConsumerConfig{
		"AckExplicitPolicy": {Durable: "a", AckPolicy: jetstream.AckNonePolicy},
		"MaxDeliver":        {Durable: "b", MaxDeliver: 5},
		"set Durable":       {},
		"HeadersOnly":       {Durable: "c", HeadersOnly: true},
		"MaxAckPending":     {Durable: "d", MaxAckPending: -1},
		"PriorityGroups":    {Durable: "e", PriorityPolicy: jetstream.PriorityPolicyOverflow, PriorityGroups: []string{"g"}},
	} {
		consumer, err := s.stream.CreateConsumer(t.Context(), config)
		require.NoError(t, err)
		_, err = natsjs.NewReceiver(consumer, inbox, natsjs.ReceiverConfig{})
		transporttest.RequireSetup(t, err, remedy)
	}
	_, err := natsjs.NewReceiver(nil, inbox, natsjs.ReceiverConfig{})
	transporttest.RequireSetup(t, err, "consumer is nil")
	_, err = natsjs.NewReceiver(s.consumer, nil, natsjs.ReceiverConfig{})
	transporttest.RequireSetup(t, err, "inbox is nil")
	_, err = natsjs.NewReceiver(s.consumer, inbox, natsjs.ReceiverConfig{BatchSize: -1})
	transporttest.RequireSetup(t, err, "BatchSize")

	receiver, err := natsjs.NewReceiver(s.consumer, inbox, natsjs.ReceiverConfig{})
	require.NoError(t, err)
	run := func() error { return receiver.Run(transporttest.Context(t)) }
	_, err = s.stream.UpdateConsumer(context.Background(), jetstream.ConsumerConfig{Durable: "billing", MaxDeliver: 3})
	require.NoError(t, err)
	transporttest.RequireSetup(t, run(), "MaxDeliver")
	require.NoError(t, s.stream.DeleteConsumer(t.Context(), "billing"))
	transporttest.RequireSetup(t, run(), "create it")
	s.conn.Close()
	transporttest.RequireSetup(t, run(), "keep it open")
}
