//go:build unix

package kafka_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

// BenchmarkPublish compares with franz-go's asynchronous produce of the same
// records, which has up to 50,000 in flight.
func BenchmarkPublish(b *testing.B) {
	topic := newTopic(b, namedOrFakeCluster(b), 6)
	options := kgo.ProducerBatchMaxBytes(maxMessageBytes)
	client := newClient(b, topic.brokers, options)
	async := func(ctx context.Context, msgs []evtoutbox.ClaimedMessage) error {
		first := kgo.AbortingFirstErrPromise(client)
		for _, msg := range msgs {
			wire := msg.WireHeaders()
			record := &kgo.Record{Topic: msg.Topic, Key: []byte(msg.Key), Value: msg.Payload, Headers: make([]kgo.RecordHeader, 0, len(wire))}
			for name, value := range wire {
				record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
			}
			client.Produce(ctx, record, first.Promise())
		}
		require.NoError(b, client.Flush(ctx))
		return first.Err()
	}
	transporttest.Compare(b, topic.name, 100_000, func() {}, newTransport(b, newClient(b, topic.brokers, options)), async)
}
