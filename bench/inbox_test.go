package bench

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/evtoutbox/outbox/bench/internal/figures"
	"github.com/evtoutbox/outbox/evtoutbox"
)

const handlers = 8

// consumer has one handler, which records an entry and updates a balance.
type consumer struct {
	inbox interface {
		evtoutbox.Store
		evtoutbox.Inbox
	}
	handler evtoutbox.Transport
	// bare runs the handler in a transaction with nothing else in it.
	bare    func(context.Context, evtoutbox.ClaimedMessage) error
	entries func(testing.TB) int
}

// BenchmarkInbox processes messages that have been received, and runs the same
// handler's bare transactions, with the same number at once.
func BenchmarkInbox(b *testing.B) {
	msgs := make([]evtoutbox.Message, scaled(5000))
	for n := range msgs {
		msgs[n] = evtoutbox.Message{ID: fmt.Sprint(n), Topic: topic, Key: fmt.Sprint("account-", n%1000), Payload: usualPayload}
	}
	onBothServers(b, func(b *testing.B, s site) {
		compare(b, s, otherRounds, contender{"bare transactions", func(t testing.TB) figures.Sample {
			c := s.db.(server).consumer(t, s)
			sample := s.metered(t, func() int {
				require.NoError(t, c.handleBare(t.Context(), msgs))
				return len(msgs)
			})
			require.Equal(t, len(msgs), c.entries(t))
			return sample
		}}, contender{"inbox", func(t testing.TB) figures.Sample {
			c := s.db.(server).consumer(t, s)
			for some := range slices.Chunk(msgs, 500) {
				_, err := c.inbox.Receive(t.Context(), some...)
				require.NoError(t, err)
			}
			sample := s.timeUntil(t, len(msgs), func(ctx context.Context, w watcher) error { return runRelay(ctx, c.inbox, c.handler, w) })
			require.Equal(t, len(msgs), c.entries(t))
			return sample
		}})
	})
}

func (c consumer) handleBare(ctx context.Context, msgs []evtoutbox.Message) error {
	var workers errgroup.Group
	for worker := range handlers { // No two share a key.
		workers.Go(func() error {
			for n := worker; n < len(msgs); n += handlers {
				if err := c.bare(ctx, evtoutbox.ClaimedMessage{Message: msgs[n]}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return workers.Wait()
}
