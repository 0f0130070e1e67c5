//go:build unix

package kafka_test

import (
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/kafka"
)

func TestRecordKeyAndValue(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, anyCluster(t), 1)
	transport, err := kafka.New(newClient(t, topic.brokers), kafka.Config{TopicPrefix: "test-", KeyHeader: "tenant"})
	require.NoError(t, err)
	for _, msg := range []evtoutbox.Message{
		{Key: "own", Headers: map[string]string{"Tenant": "named"}},
		{Key: "own", Headers: map[string]string{"Tenant": ""}},
		{},
	} {
		msg.ID, msg.Topic = "1", strings.TrimPrefix(topic.name, "test-")
		require.NoError(t, transporttest.Publish(t, transport, evtoutbox.ClaimedMessage{Message: msg}))
	}

	records := topic.records(t)
	require.Len(t, records, 3)
	assert.Equal(t, "named", string(records[0].Key))
	assert.Equal(t, "own", string(records[1].Key))
	assert.Nil(t, records[2].Key)
	assert.Equal(t, []byte{}, records[2].Value, "an empty payload is not a tombstone")
}

func TestPublishDoesNotLinger(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, anyCluster(t), 1)
	client := newClient(t, topic.brokers, kgo.ProducerLinger(time.Minute))
	transport := newTransport(t, client)
	for range 20 {
		require.NoError(t, transporttest.PublishWithin(t, 30*time.Second, transport, transporttest.Message(topic.name)))
	}
}

// holdMetadata keeps the client from learning its partitions, so that what is
// published meanwhile goes out as one batch.
func holdMetadata(cluster *kfake.Cluster) (release func()) {
	released := make(chan struct{})
	cluster.ControlKey(kmsg.Metadata.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.SleepControl(func() { <-released })
		return nil, nil, false
	})
	return sync.OnceFunc(func() { close(released) })
}

// heldTransport does as holdMetadata, on any broker.
func heldTransport(t *testing.T, topic testTopic, buffer *buffered) (_ *kafka.Transport, release func()) {
	held, release := context.WithCancel(t.Context())
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		<-held.Done()
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return newTransport(t, newClient(t, topic.brokers, kgo.WithHooks(buffer), kgo.Dialer(dial))), release
}

// buffered counts the records that clients have taken.
type buffered struct{ atomic.Int64 }

func (b *buffered) OnProduceRecordBuffered(*kgo.Record) { b.Add(1) }

// publish starts a publish, and returns when the client has taken the record.
func (b *buffered) publish(ctx context.Context, t *testing.T, transport *kafka.Transport, msg evtoutbox.ClaimedMessage) <-chan error {
	before, outcome := b.Load(), make(chan error, 1)
	go func() { outcome <- transport.Publish(ctx, msg) }()
	transporttest.Eventually(t, func() bool { return b.Load() > before })
	return outcome
}

func TestClassifiedOversizeSparesItsBatchMates(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		sizes    []int
		tooLarge int // An index, or -1.
	}{
		"for the broker":         {[]int{10, 2 * maxMessageBytes, 10}, 1},
		"only with its headers":  {[]int{10, maxMessageBytes - 100, 10}, 1},
		"for the client":         {[]int{10, 2 << 20, 10}, 1},
		"only all three at once": {[]int{maxMessageBytes / 2, maxMessageBytes / 2, maxMessageBytes / 2}, -1},
	} {
		t.Run(name, func(t *testing.T) {
			topic, buffer := newTopic(t, anyCluster(t), 1), new(buffered)
			transport, release := heldTransport(t, topic, buffer)

			var outcomes []<-chan error
			for _, size := range c.sizes {
				msg := transporttest.Message(topic.name)
				msg.Key, msg.Payload = msg.ID, incompressible(size)
				outcomes = append(outcomes, buffer.publish(transporttest.Context(t), t, transport, msg))
			}
			release()

			stored := 0
			for i, outcome := range outcomes {
				if i == c.tooLarge {
					transporttest.RequirePermanent(t, <-outcome, "max.message.bytes")
				} else {
					require.NoError(t, <-outcome)
					stored++
				}
			}
			assert.Len(t, topic.records(t), stored)
		})
	}
}

func TestIndependentOfABatchMatesContext(t *testing.T) {
	t.Parallel()
	cluster := fakeCluster(t)
	topic := newTopic(t, cluster.ListenAddrs(), 1)
	buffer := new(buffered)
	transport, release := newTransport(t, newClient(t, topic.brokers, kgo.WithHooks(buffer))), holdMetadata(cluster)
	defer release()

	ctx, cancel := context.WithCancel(t.Context())
	cancelled := buffer.publish(ctx, t, transport, transporttest.Message(topic.name))
	patient := buffer.publish(transporttest.Context(t), t, transport, transporttest.Message(topic.name))
	cancel()
	transporttest.RequireUnavailable(t, <-cancelled, "canceled")
	release()
	require.NoError(t, <-patient)
}

// A record stays in the buffer after its publish has ended, behind one that still waits.
func TestIndependentFullBufferFailsAtOnce(t *testing.T) {
	t.Parallel()
	cluster := fakeCluster(t)
	topic := newTopic(t, cluster.ListenAddrs(), 1)
	buffer, msg := new(buffered), transporttest.Message(topic.name)
	client := newClient(t, topic.brokers, kgo.WithHooks(buffer, endsPublish{}), kgo.MaxBufferedRecords(1))
	transport, release := newTransport(t, client), holdMetadata(cluster)
	defer release()

	var waiting []<-chan error
	for range 2 {
		waiting = append(waiting, buffer.publish(transporttest.Context(t), t, transport, msg))
		for range transport.MaxConcurrency() - 1 {
			ctx, cancel := context.WithCancel(t.Context())
			require.Error(t, transport.Publish(context.WithValue(ctx, endsPublish{}, cancel), msg))
		}
	}
	transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, msg), "the buffer is full")
	release()
	for _, outcome := range waiting {
		require.NoError(t, <-outcome)
	}
}

// endsPublish cancels a publish as the client takes its record. It is its own context key.
type endsPublish struct{}

func (key endsPublish) OnProduceRecordBuffered(record *kgo.Record) {
	if cancel, ok := record.Context.Value(key).(context.CancelFunc); ok {
		cancel()
	}
}

func TestClassifiedBrokerErrors(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		err     *kerr.Error
		require func(testing.TB, error, string)
	}{
		{kerr.InvalidRecord, transporttest.RequirePlain},
		{kerr.RecordListTooLarge, transporttest.RequirePermanent},
		{kerr.InvalidTopicException, transporttest.RequireUnavailable},
		{kerr.CorruptMessage, transporttest.RequirePlain},
		{kerr.UnknownServerError, transporttest.RequirePlain},
		{kerr.TopicAuthorizationFailed, transporttest.RequireUnavailable},
		{kerr.InvalidTimestamp, transporttest.RequireUnavailable},
	} {
		t.Run(c.err.Message, func(t *testing.T) {
			cluster := fakeCluster(t)
			topic := newTopic(t, cluster.ListenAddrs(), 1)
			transport, msg := newTransport(t, newClient(t, topic.brokers)), transporttest.Message(topic.name)

			fault := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: c.err, Count: -1})
			c.require(t, transporttest.Publish(t, transport, msg), c.err.Message)
			fault.Remove()
			require.NoError(t, transporttest.Publish(t, transport, msg))
			assert.Len(t, topic.records(t), 1)
		})
	}
}

func TestOutageOfReplicasIsWaitedOut(t *testing.T) {
	t.Parallel()
	cluster := fakeCluster(t)
	topic := newTopic(t, cluster.ListenAddrs(), 1)
	transport, msg := newTransport(t, newClient(t, topic.brokers)), transporttest.Message(topic.name)

	// The record is stored but not acknowledged; the client's own retry must not repeat it.
	fault := cluster.Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.NotEnoughReplicasAfterAppend,
		When: func(request kmsg.Request) bool { return request.(*kmsg.ProduceRequest).Acks == -1 },
	})
	require.NoError(t, transporttest.Publish(t, transport, msg))
	assert.Equal(t, 1, fault.Hits(), "a request that asks for all replicas")
	assert.Len(t, topic.records(t), 1)

	fault = cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.NotEnoughReplicas, Count: -1})
	transporttest.RequireUnavailable(t, transporttest.PublishWithin(t, 200*time.Millisecond, transport, msg), "replicas in sync")
	fault.Remove()
	transporttest.PublishEventually(t, transport, msg)
}

func TestClassifiedTopics(t *testing.T) {
	t.Parallel()
	topic := testTopic{"late-" + transporttest.Message("").ID, anyCluster(t), 1}
	transport := newTransport(t, newClient(t, topic.brokers))
	for name, reason := range map[string]string{
		"a b": "not a Kafka name", "é": "not a Kafka name", "..": "not a Kafka name",
		strings.Repeat("a", 250): "too long", "__consumer_offsets": "internal",
	} {
		transporttest.RequirePermanent(t, transporttest.Publish(t, transport, transporttest.Message(name)), reason)
	}

	msg := transporttest.Message(topic.name)
	transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, msg), "no such topic; create it")
	topic.create(t)
	publishOnce(t, transport, msg)
	assert.Len(t, topic.records(t), 1)
}

func TestNewRefusesBadSetup(t *testing.T) {
	t.Parallel()
	brokers := fakeCluster(t).ListenAddrs()
	_, err := kafka.New(newClient(t, brokers, kgo.RecordPartitioner(kgo.RoundRobinPartitioner())), kafka.Config{})
	transporttest.RequireSetup(t, err, "kgo.RecordPartitioner")
	_, err = kafka.New(nil, kafka.Config{})
	transporttest.RequireSetup(t, err, "nil")
	_, err = kafka.New(newClient(t, brokers), kafka.Config{TopicPrefix: "a/"})
	transporttest.RequireBadSetting(t, err, "TopicPrefix", `"a/"`)
}

func TestResilientCheckTellsSetupFromOutage(t *testing.T) {
	t.Parallel()
	cluster := fakeCluster(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "relay", "right"))
	// kfake hangs up on a wrong password, where Kafka answers with this error.
	cluster.ControlKey(kmsg.SASLAuthenticate.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		reply := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		reply.ErrorCode = kerr.SaslAuthenticationFailed.Code
		return reply, nil, !strings.HasSuffix(string(request.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes), "right")
	})
	login := func(password string) *kgo.Client {
		return newClient(t, cluster.ListenAddrs(), kgo.SASL(plain.Auth{User: "relay", Pass: password}.AsMechanism()))
	}

	transporttest.RequireSetup(t, newTransport(t, login("wrong")).Check(t.Context()), "credentials")
	client := login("right")
	transport := newTransport(t, client)
	require.NoError(t, transport.Check(t.Context()))

	cluster.Close()
	err := transport.Check(t.Context())
	require.Error(t, err)
	require.NotErrorIs(t, err, evtoutbox.ErrSetup)

	client.Close()
	transporttest.RequireSetup(t, transport.Check(t.Context()), "closed")
}

func TestResilientCheckReportsAnUntrustedCertificate(t *testing.T) {
	t.Parallel()
	client := newClient(t, []string{transporttest.UntrustedTLS(t)}, kgo.DialTLS())
	transporttest.RequireSetup(t, newTransport(t, client).Check(t.Context()), "supply its CA")
}
