package bench

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	handlers  = 8
	inboxSize = 5000
)

// consumer has one handler, which records an entry and updates a balance.
type consumer struct {
	inbox interface {
		evtoutbox.Store
		evtoutbox.Inbox
	}
	handler evtoutbox.Transport
	// bare runs the handler in a transaction with nothing else in it.
	bare func(context.Context, evtoutbox.ClaimedMessage) error
}

// BenchmarkInbox processes messages that have been received, and runs the same
// handler's bare transactions, with the same number at once.
func BenchmarkInbox(b *testing.B) {
	msgs := make([]evtoutbox.Message, inboxSize)
	for n := range msgs {
		msgs[n] = evtoutbox.Message{ID: fmt.Sprint(n), Topic: topic, Key: fmt.Sprint("account-", n%1000), Payload: payload(payloadBytes)}
	}
	onEachDatabase(b, func(b *testing.B, db database) {
		compare(b, contender{"inbox", func() float64 {
			c := db.newConsumer(b)
			for some := range slices.Chunk(msgs, 500) {
				_, err := c.inbox.Receive(b.Context(), some...)
				require.NoError(b, err)
			}
			return relayRate(b, c.inbox, c.handler, inboxSize)
		}}, contender{"bare", func() float64 {
			c := db.newConsumer(b)
			var workers sync.WaitGroup
			began := time.Now()
			for worker := range handlers { // No two share a key.
				workers.Go(func() {
					for n := worker; n < inboxSize; n += handlers {
						assert.NoError(b, c.bare(b.Context(), evtoutbox.ClaimedMessage{Message: msgs[n]}))
					}
				})
			}
			workers.Wait()
			return inboxSize / time.Since(began).Seconds()
		}})
	})
}
