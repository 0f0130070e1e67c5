//go:build unix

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
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/kafkatest"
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

// anyCluster is Apache Kafka, except under -short.
func anyCluster(t testing.TB, ifFake ...kfake.Opt) (brokers []string) {
	if testing.Short() || os.Getenv(realBrokersVariable) != "" {
		return namedOrFakeCluster(t, ifFake...)
	}
	return kafkatest.Shared(t).Seeds
}

func namedOrFakeCluster(t testing.TB, ifFake ...kfake.Opt) (brokers []string) {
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
	brokers    kafkatest.Seeds
	partitions int
}

const maxMessageBytes = 128 << 10

func newTopic(t testing.TB, brokers []string, partitions int, settings ...string) testTopic {
	topic := testTopic{"test-" + rand.Text(), brokers, partitions}
	topic.create(t, settings...)
	return topic
}

func (topic testTopic) create(t testing.TB, settings ...string) {
	t.Helper()
	topic.brokers.CreateTopic(t, topic.name, topic.partitions, append(settings, "max.message.bytes="+strconv.Itoa(maxMessageBytes))...)
	if os.Getenv(realBrokersVariable) != "" {
		t.Cleanup(func() { // A leftover harms no other test.
			_, _ = topic.brokers.Request(context.Background(), &kmsg.DeleteTopicsRequest{
				TopicNames: []string{topic.name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &topic.name}},
			})
		})
	}
}

func (topic testTopic) records(t testing.TB) []*kgo.Record {
	t.Helper()
	records, err := topic.brokers.Records(transporttest.Context(t), topic.name)
	require.NoError(t, err)
	return records
}

// publishOnce tries until an outage is over. It cuts no attempt short, which could leave a copy.
func publishOnce(t *testing.T, transport *kafka.Transport, msg evtoutbox.ClaimedMessage) {
	t.Helper()
	transporttest.Eventually(t, func() bool {
		err := transporttest.Publish(t, transport, msg)
		if err != nil {
			transporttest.RequireUnavailable(t, err, "")
		}
		return err == nil
	})
}

// incompressible matters because the broker's limit applies after compression.
func incompressible(size int) []byte {
	payload := make([]byte, size)
	_, _ = rand.Read(payload)
	return payload
}
