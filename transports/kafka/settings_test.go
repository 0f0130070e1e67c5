//go:build unix

package kafka_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/kafka"
)

func TestReceiverReadsCommittedRecordsOnly(t *testing.T) {
	t.Parallel()
	topic, inbox, ctx := newTopic(t, anyCluster(t), 1), transporttest.NewInbox(t), transporttest.Context(t)
	producer := newClient(t, topic.brokers, kgo.TransactionalID(topic.name), kgo.RequestRetries(1500)) // Until there is a coordinator.
	for _, c := range []struct {
		id  string
		end kgo.TransactionEndTry
	}{{"aborted", kgo.TryAbort}, {"committed", kgo.TryCommit}} {
		require.NoError(t, producer.BeginTransaction())
		record := &kgo.Record{Topic: topic.name, Headers: []kgo.RecordHeader{{Key: evtoutbox.HeaderID, Value: []byte(c.id)}}}
		require.NoError(t, producer.ProduceSync(ctx, record).FirstErr())
		require.NoError(t, producer.EndTransaction(ctx, c.end))
	}
	transporttest.Start(t, plainReceiver(t, topic, inbox, transporttest.Quiet))
	assert.Equal(t, "committed", inbox.Await(t, 1)[0].ID)
}

func TestReceiverCommitsNothingUnstoredWhateverTheClient(t *testing.T) {
	t.Parallel()
	topic, inbox := newTopic(t, anyCluster(t), 1), transporttest.NewInbox(t)
	send(t, topic, 3)
	start := func(inbox evtoutbox.Inbox) (stop func()) {
		client := newClient(t, topic.brokers, kgo.ConsumerGroup(topic.name), kgo.ConsumeTopics(topic.name), kgo.GreedyAutoCommit(),
			kgo.OnPartitionsRevoked(func(ctx context.Context, client *kgo.Client, _ map[string][]int32) {
				_ = client.CommitUncommittedOffsets(ctx)
			}))
		receiver, err := kafka.NewReceiver(client, inbox, kafka.ReceiverConfig{Logger: transporttest.Quiet})
		require.NoError(t, err)
		return transporttest.Start(t, receiver)
	}
	failing := transporttest.Failing(transporttest.ErrDatabaseDown)
	stop := start(failing)
	failing.AwaitCalls(t, 1)
	stop()
	start(inbox)
	inbox.Await(t, 3)
}

func TestPublishWaitsForAllReplicasWhateverTheClient(t *testing.T) {
	t.Parallel()
	cluster := fakeCluster(t)
	for _, options := range [][]kgo.Opt{
		{kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite(), kgo.MaxProduceRequestsInflightPerBroker(9)},
		{kgo.TransactionalID("t"), kgo.ManualFlushing()},
		{kgo.DefaultProduceTopic("other"), kgo.DefaultProduceTopicAlways(), kgo.MaxBufferedBytes(1), kgo.RecordRetries(0)},
		{kgo.BrokerMaxReadBytes(4096), kgo.FetchMaxBytes(2048), kgo.BrokerMaxWriteBytes(4096), kgo.ProducerBatchMaxBytes(2048)},
		{kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("other"), kgo.MetadataMaxAge(20 * time.Millisecond)},
	} {
		topic := newTopic(t, cluster.ListenAddrs(), 1)
		safe := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: topic.name, Observe: true, When: func(request kmsg.Request) bool {
			produce := request.(*kmsg.ProduceRequest)
			return produce.Acks == -1 && produce.TransactionID == nil
		}})
		require.NoError(t, transporttest.Publish(t, newTransport(t, newClient(t, topic.brokers, options...)), transporttest.Message(topic.name)))
		assert.Equal(t, 1, safe.Hits())
		assert.Len(t, topic.records(t), 1)
	}
}

// plugin is like one for metrics, which registers itself when its client is made.
type plugin struct {
	buffered
	registered atomic.Int32
}

func (p *plugin) OnNewClient(*kgo.Client) { p.registered.Add(1) }

func TestAClientsHooksSeeRecordsAndOnlyOneClient(t *testing.T) {
	t.Parallel()
	topic, hooks := newTopic(t, anyCluster(t), 1), new(plugin)
	require.NoError(t, transporttest.Publish(t, newTransport(t, newClient(t, topic.brokers, kgo.WithHooks(hooks))), transporttest.Message(topic.name)))
	assert.EqualValues(t, 1, hooks.Load())
	assert.EqualValues(t, 1, hooks.registered.Load())
}

func TestWarningsNameWeakTopics(t *testing.T) {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(3))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	client, create := newClient(t, cluster.ListenAddrs()), kmsg.NewPtrCreateTopicsRequest()
	for _, topic := range []struct {
		name     string
		replicas int16
		inSync   string
	}{{"shop.safe", 3, "2"}, {"shop.weak", 3, "1"}, {"shop.single", 1, "1"}, {"other", 3, "1"}} {
		create.Topics = append(create.Topics, kmsg.CreateTopicsRequestTopic{Topic: topic.name, NumPartitions: 1, ReplicationFactor: topic.replicas,
			Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: &topic.inSync}}})
	}
	_, err = create.RequestWith(t.Context(), client)
	require.NoError(t, err)
	transport, err := kafka.New(client, kafka.Config{TopicPrefix: "shop."})
	require.NoError(t, err)
	warner, ok := evtoutbox.As[evtoutbox.Warner](transport)
	require.True(t, ok)

	warnings := warner.Warnings(t.Context())
	require.Len(t, warnings, 2)
	assert.Contains(t, warnings[0], "the topic shop.single has one replica")
	assert.Contains(t, warnings[1], "the topic shop.weak has min.insync.replicas=1")

	// kfake does not know this setting.
	cluster.ControlKey(kmsg.DescribeConfigs.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		reply := request.ResponseKind().(*kmsg.DescribeConfigsResponse)
		reply.Resources = []kmsg.DescribeConfigsResponseResource{{ResourceName: "shop.safe",
			Configs: []kmsg.DescribeConfigsResponseResourceConfig{{Name: "unclean.leader.election.enable", Value: new("true")}}}}
		return reply, nil, true
	})
	assert.Contains(t, strings.Join(warner.Warnings(t.Context()), "\n"), "shop.safe has unclean.leader.election.enable=true")

	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	assert.Equal(t, warnings[:1], warner.Warnings(t.Context()), "what it may not ask is left out")
	require.NoError(t, transport.Check(t.Context()))
	require.NoError(t, transporttest.Publish(t, transport, transporttest.Message("weak")))
}
