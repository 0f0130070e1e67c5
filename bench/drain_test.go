package bench

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	drainSize     = 100_000
	textbookBatch = 500
)

// publishBatch sends messages at once and waits for all of the stream's acks.
type publishBatch func(ctx context.Context, msgs []textbookMessage) error

type textbookMessage struct {
	id, topic string
	payload   []byte
}

// BenchmarkDrain empties a backlog into JetStream with the relay at its defaults,
// and with a textbook loop that keeps no order and no counters.
func BenchmarkDrain(b *testing.B) {
	onEachDatabase(b, func(b *testing.B, db database) {
		broker := openBroker(b)
		compare(b, contender{"relay", func() float64 {
			store := db.fillOutbox(b, backlog{messages: drainSize, keys: 1000, payloadBytes: payloadBytes})
			return broker.intoStream(b, drainSize, func() float64 { return relayRate(b, store, broker.transport, drainSize) })
		}}, contender{"textbook", func() float64 {
			drainBatch := db.fillTextbook(b)
			return broker.intoStream(b, drainSize, func() float64 {
				began := time.Now()
				for drained := 0; drained < drainSize; {
					n, err := drainBatch(b.Context(), broker.publishBatch)
					require.NoError(b, err)
					require.Positive(b, n)
					drained += n
				}
				return drainSize / time.Since(began).Seconds()
			})
		}})
	})
}
