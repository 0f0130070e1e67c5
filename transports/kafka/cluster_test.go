package kafka_test

import (
	"context"
	"crypto/rand"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/kafka"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// realBrokersVariable names a cluster, without TLS or SASL, on which tests may
// create topics. Tests that inject faults always use kfake.
const realBrokersVariable = "EVTOUTBOX_TEST_KAFKA_BROKERS"

func fakeCluster(t testing.TB, options ...kfake.Opt) *kfake.Cluster {
	t.Helper()
	cluster, err := kfake.NewCluster(append(options, kfake.NumBrokers(1))...)
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster
}

func anyCluster(t testing.TB, ifFake ...kfake.Opt) (brokers []string) {
	if list := os.Getenv(realBrokersVariable); list != "" {
		return strings.Split(list, ",")
	}
	return fakeCluster(t, ifFake...).ListenAddrs()
}

func newClient(t testing.TB, brokers []string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(brokers...), kgo.MetadataMinAge(20 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }),
	}, options...)...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func newTransport(t testing.TB, client *kgo.Client) *kafka.Transport {
	t.Helper()
	transport, err := kafka.New(client, kafka.Config{})
	require.NoError(t, err)
	return transport
}

// A testTopic is a topic of one test's own.
type testTopic struct {
	name       string
	brokers    []string
	partitions int32
}

const maxMessageBytes = 128 << 10

func newTopic(t testing.TB, brokers []string, partitions int32) testTopic {
	topic := testTopic{"test-" + rand.Text(), brokers, partitions}
	topic.create(t)
	return topic
}

func (topic testTopic) create(t testing.TB) {
	t.Helper()
	admin := newClient(t, topic.brokers)
	create := kmsg.NewPtrCreateTopicsRequest()
	create.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: topic.name, NumPartitions: topic.partitions, ReplicationFactor: -1,
		Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "max.message.bytes", Value: new(strconv.Itoa(maxMessageBytes))}},
	}}
	created, err := create.RequestWith(transporttest.Context(t), admin)
	require.NoError(t, err)
	require.NoError(t, kerr.ErrorForCode(created.Topics[0].ErrorCode))
	t.Cleanup(func() { _ = topic.remove(context.Background(), admin) }) // A leftover harms no other test.
}

func (topic testTopic) remove(ctx context.Context, admin *kgo.Client) error {
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.TopicNames, request.Topics = []string{topic.name}, []kmsg.DeleteTopicsRequestTopic{{Topic: &topic.name}}
	reply, err := request.RequestWith(ctx, admin)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(reply.Topics[0].ErrorCode)
}

// read returns all the topic's records.
func (topic testTopic) read(ctx context.Context) (records []*kgo.Record, err error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(topic.brokers...), kgo.ConsumeTopics(topic.name), kgo.FetchMaxWait(100*time.Millisecond))
	if err != nil {
		return nil, err
	}
	defer client.Close()

	list := kmsg.NewPtrListOffsetsRequest()
	list.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic.name}}
	for partition := range topic.partitions {
		list.Topics[0].Partitions = append(list.Topics[0].Partitions,
			kmsg.ListOffsetsRequestTopicPartition{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: -1})
	}
	ends, err := list.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	count := 0
	for _, end := range ends.Topics[0].Partitions {
		count += int(end.Offset)
	}
	for len(records) < count {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		records = append(records, fetches.Records()...)
	}
	return records, nil
}

func (topic testTopic) records(t testing.TB) []*kgo.Record {
	t.Helper()
	records, err := topic.read(transporttest.Context(t))
	require.NoError(t, err)
	return records
}

// incompressible matters because the broker's limit applies after compression.
func incompressible(size int) []byte {
	payload := make([]byte, size)
	_, _ = rand.Read(payload)
	return payload
}
