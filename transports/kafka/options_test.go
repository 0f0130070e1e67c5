//go:build unix

package kafka_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/kafkatest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/kafka"
)

// withHeader returns a message with a key and no payload.
func withHeader(topic testTopic, name, value string) evtoutbox.ClaimedMessage {
	msg := transporttest.Message(topic.name)
	msg.Headers, msg.Payload = map[string]string{name: value}, []byte{}
	return msg
}

func (topic *testTopic) grow(t *testing.T, partitions int) {
	request := kmsg.NewPtrCreatePartitionsRequest()
	request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: topic.name, Count: int32(partitions)}}
	reply, err := request.RequestWith(t.Context(), topic.brokers)
	require.NoError(t, err)
	require.NoError(t, kerr.ErrorForCode(reply.Topics[0].ErrorCode))
	topic.partitions = partitions
}

func TestHeadersShapeTheRecordAndReachTheInbox(t *testing.T) {
	t.Parallel()
	topic, inbox := newTopic(t, anyCluster(t), 1, "retention.ms=-1"), transporttest.NewInbox(t)
	client := newClient(t, topic.brokers)
	transport := newTransport(t, client)
	sent := []evtoutbox.ClaimedMessage{
		withHeader(topic, "evtoutbox-kafka-TOMBSTONE", "true"),
		withHeader(topic, kafka.HeaderTimestamp, "2001-02-03T05:05:06.789999+01:00"),
		withHeader(topic, kafka.HeaderTimestamp, "1970-01-01T00:00:00Z"),
		withHeader(topic, kafka.HeaderTombstone, "false"),
		withHeader(topic, "Tombstone", "true"),
		withHeader(topic, "Kafka-Partition", "7"),
	}
	for _, msg := range sent {
		require.NoError(t, transporttest.Publish(t, transport, msg))
	}
	records := topic.records(t)
	require.Len(t, records, len(sent))
	for i, record := range records {
		assert.Equal(t, i == 0, record.Value == nil, "only the first is a tombstone")
	}
	assert.Equal(t, "2001-02-03T04:05:06.789Z", records[1].Timestamp.UTC().Format(time.RFC3339Nano))
	assert.Zero(t, records[2].Timestamp.UnixMilli())
	assert.WithinDuration(t, time.Now(), records[3].Timestamp, time.Hour)

	theirs := &kgo.Record{Topic: topic.name, Key: []byte("k"), Headers: []kgo.RecordHeader{{Key: evtoutbox.HeaderID, Value: []byte("theirs")}}}
	require.NoError(t, client.ProduceSync(transporttest.Context(t), theirs).FirstErr())
	transporttest.Start(t, plainReceiver(t, topic, inbox, transporttest.Quiet))
	inbox.Await(t, len(sent)+1)
	for _, msg := range sent {
		assert.Equal(t, msg.Message, inbox.Show(t, msg.ID))
	}
	assert.Equal(t, map[string]string{kafka.HeaderTombstone: "true"}, inbox.Show(t, "theirs").Headers)
}

func TestBadHeadersAreAbandonedUnsent(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, anyCluster(t), 1)
	transport := newTransport(t, newClient(t, topic.brokers))
	for name, values := range map[string][]string{
		kafka.HeaderTombstone:      {"", "1", "TRUE"},
		kafka.HeaderPartition:      {"", "-1", "+0", "0.0", "0x0", "2147483648"},
		kafka.HeaderTimestamp:      {"", "1700000000000", "2024-01-01 00:00:00", "1969-12-31T23:59:59.999Z", "1970-01-01T00:30:00+01:00", "2262-01-01T00:00:00Z"},
		"Evtoutbox-Kafka-Partiton": {"0"},
	} {
		for _, value := range values {
			transporttest.RequirePermanent(t, transporttest.Publish(t, transport, withHeader(topic, name, value)), fmt.Sprintf("%q is %q", name, value))
		}
	}
	msg := withHeader(topic, kafka.HeaderTombstone, "true")
	msg.Key = ""
	transporttest.RequirePermanent(t, transporttest.Publish(t, transport, msg), "needs a key")
	msg.Key, msg.Payload = "k", []byte("null")
	transporttest.RequirePermanent(t, transporttest.Publish(t, transport, msg), "needs an empty payload")
	assert.Empty(t, topic.records(t))
}

func TestNamedPartitionWinsOverAnyPartitioner(t *testing.T) {
	t.Parallel()
	for _, options := range [][]kgo.Opt{nil, {kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil))}} {
		topic := newTopic(t, anyCluster(t), 3)
		transport := newTransport(t, newClient(t, topic.brokers, options...))
		for i := range 6 {
			msg := withHeader(topic, kafka.HeaderPartition, strconv.Itoa(i/2))
			msg.Key = []string{"", "k"}[i%2]
			require.NoError(t, transporttest.Publish(t, transport, msg))
			msg = transporttest.Message(topic.name)
			require.NoError(t, transporttest.Publish(t, transport, msg))
		}
		named, hashed := map[int32]int{}, map[int32]int{}
		for _, record := range topic.records(t) {
			if len(record.Value) == 0 {
				named[record.Partition]++
			} else {
				hashed[record.Partition]++
			}
		}
		assert.Equal(t, map[int32]int{0: 2, 1: 2, 2: 2}, named)
		assert.Len(t, hashed, 1)
	}
}

func TestNamedPartitionMayBeAddedLater(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, anyCluster(t), 2)
	transport, msg := newTransport(t, newClient(t, topic.brokers)), withHeader(topic, kafka.HeaderPartition, "2")
	transporttest.RequirePlain(t, transporttest.Publish(t, transport, msg), "names 2, and the last is 1")
	topic.grow(t, 3)
	transporttest.Eventually(t, func() bool { return transporttest.Publish(t, transport, msg) == nil })
	assert.EqualValues(t, 2, topic.records(t)[0].Partition)
}

// Kafka refuses the whole batch. By default it takes no timestamp that is over an hour ahead.
func TestRefusedRecordSparesItsBatchMates(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, kafkatest.Shared(t).Seeds, 1, "cleanup.policy=compact")
	keyless := transporttest.Message(topic.name)
	keyless.Key = ""
	for reason, culprit := range map[string]evtoutbox.ClaimedMessage{
		"after.max.ms": withHeader(topic, kafka.HeaderTimestamp, "2200-01-01T00:00:00Z"),
		"needs a key":  keyless,
	} {
		buffer := new(buffered)
		transport, release := heldTransport(t, topic, buffer)
		var outcomes []<-chan error
		for _, msg := range []evtoutbox.ClaimedMessage{withHeader(topic, kafka.HeaderTimestamp, time.Now().Format(time.RFC3339)), culprit, transporttest.Message(topic.name)} {
			outcomes = append(outcomes, buffer.publish(transporttest.Context(t), t, transport, msg))
		}
		release()
		require.NoError(t, <-outcomes[0])
		transporttest.RequirePlain(t, <-outcomes[1], reason)
		require.NoError(t, <-outcomes[2])
	}
	assert.Len(t, topic.records(t), 4)
}
