package evtoutbox_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestResilientToAConnectionThatSwallowsACall(t *testing.T) {
	for _, swallowed := range []string{"Claim", "Ack", "RecoverStuck"} {
		t.Run(swallowed, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.enqueue(series(1, "t", "k")...)
				_, err := r.memory.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1, Lease: time.Millisecond})
				assert.NoError(t, err)
				pass(time.Second)
				var done atomic.Bool
				r.onStoreCall(func(ctx context.Context, op string, call func() error) error {
					if op == swallowed && !done.Swap(true) {
						<-ctx.Done()
						return ctx.Err()
					}
					return call()
				})
				r.run(config{})
				pass(3 * time.Second)
				assert.True(t, done.Load())
				assert.Equal(t, []string{"t-0"}, r.published())
				assert.Zero(t, r.count(evtoutbox.StatusProcessing))
			})
		})
	}
}

// During a failover, the repeat of a call goes to the same silent server.
func TestResilientToTwoSwallowedAcksInARow(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var acks atomic.Int64
		r.onStoreCall(func(ctx context.Context, op string, call func() error) error {
			if op == "Ack" && acks.Add(1) <= 2 {
				<-ctx.Done()
				return ctx.Err()
			}
			return call()
		})
		r.enqueue(series(1, "t", "k")...)
		r.run(config{})
		pass(7 * time.Second)
		assert.EqualValues(t, 3, acks.Load())
		assert.Zero(t, r.count(evtoutbox.StatusProcessing))
	})
}

func TestResilientToSlowAcksBetweenQuickRenewals(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onStoreCall(func(ctx context.Context, op string, call func() error) error {
			if op == "Ack" {
				if err := take(ctx, 3*time.Second); err != nil {
					return err
				}
			}
			return call()
		})
		r.enqueue(series(1, "t", "k")...)
		r.run(config{Lease: 6 * time.Second})
		pass(time.Minute)
		assert.Equal(t, []string{"t-0"}, r.published())
		assert.Zero(t, r.count(evtoutbox.StatusProcessing))
	})
}

func TestResilientToADatabaseThatIsSlowAtEverything(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onStoreCall(func(ctx context.Context, op string, call func() error) error {
			if err := call(); err != nil || op == "Listen" {
				return err
			}
			return take(ctx, 6*time.Second)
		})
		msgs := series(1200, "t", "k")
		r.enqueue(msgs...)
		r.run(config{})
		pass(2 * time.Minute)
		assert.Equal(t, idsOf(msgs), r.published())
		r.storeCalls()
		pass(time.Minute)
		r.mu.Lock()
		claims := r.calls["Claim"]
		r.mu.Unlock()
		assert.LessOrEqual(t, claims, 10+4, "claims no longer overlap, but for a look for suspects")
		for _, a := range r.tried() {
			assert.Equal(t, 1, a.Attempts.Started, "no claim was cut off")
		}
	})
}
