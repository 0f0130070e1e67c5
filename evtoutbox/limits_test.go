package evtoutbox_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestLimitedRateIsEvenAndCostsNoAttempt(t *testing.T) {
	for rate, n := range map[float64]int{20: 200, 1.0 / 60: 4} {
		t.Run(fmt.Sprint(rate), func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.enqueue(append(onKeys(n, "limited", "a"), onKeys(3000, "free", "b")...)...)
				r.run(config{PublishTimeout: time.Second, Routes: []evtoutbox.Route{{Topic: "limited", Transport: r, Rate: rate}}})
				pass(time.Second / 2)
				assert.Len(t, r.published("free"), 3000)
				assert.LessOrEqual(t, r.count(evtoutbox.StatusProcessing), 41, "the rest is left to other relays")
				gap := time.Duration(float64(time.Second) / rate)
				pass(time.Duration(n) * gap)
				sent := r.tried("limited")
				require.Len(t, sent, n)
				for i, a := range sent {
					assert.Equal(t, evtoutbox.Attempts{Started: 1}, a.Attempts)
					assert.InDelta(t, time.Duration(i)*gap, a.began.Sub(sent[0].began), float64(time.Millisecond))
				}
			})
		})
	}
}

func TestLimitedRateOfTheRelayIsEachRoutesDefault(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.enqueue(append(series(100, "a", "k"), series(100, "b", "")...)...)
		r.run(config{Rate: 10, Routes: []evtoutbox.Route{{Topic: "a", Transport: r}}})
		pass(4950 * time.Millisecond)
		assert.Len(t, r.published("a"), 50)
		assert.Len(t, r.published("b"), 50)
	})
}

type cappedTransport struct{ endpoint }

func (cappedTransport) MaxConcurrency() int { return 5 }

func TestLimitedConcurrencyThatTheUserSetIsHard(t *testing.T) {
	for name, tc := range map[string]struct {
		routes func(*rig) []evtoutbox.Route
		want   int
	}{
		"on a route": {func(r *rig) []evtoutbox.Route {
			return []evtoutbox.Route{{Topic: "*", Transport: endpoint{r}, Concurrency: 100}}
		}, 100},
		"on a transport that two routes share": {func(r *rig) []evtoutbox.Route {
			shared := cappedTransport{endpoint{r}}
			return []evtoutbox.Route{{Topic: "a", Transport: shared}, {Topic: "b", Transport: wrappedTransport{shared}}}
		}, 5},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.onPublish(func(ctx context.Context, msg claimed) error {
					assert.True(t, evtoutbox.IsLimited(ctx))
					return onBadKeys(takes(20*time.Second))(ctx, msg)
				})
				r.enqueue(append(onKeys(150, "a", "bad"), onKeys(150, "b", "good")...)...)
				r.run(config{Routes: tc.routes(r)})
				pass(15 * time.Minute)
				assert.Len(t, r.published(), 300)
				assert.Equal(t, tc.want, mostAtOnce(r.tried()))
			})
		})
	}
}

func TestLimitedRouteKeepsPriorityAndBeginsNothingAfterAStop(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("a", takes(2*time.Second)))
		r.enqueue(onKeys(3000, "a", "bulk")...)
		stop := r.run(r.asEndpoint())
		pass(5 * time.Second)
		assert.LessOrEqual(t, r.count(evtoutbox.StatusProcessing), 4*64, "it holds only what can go soon")
		r.enqueue(message{ID: "urgent", Topic: "a", Priority: 1})
		pass(6 * time.Second)
		assert.Contains(t, r.published(), "urgent")
		assert.LessOrEqual(t, mostAtOnce(r.tried()), 64+1, "one may be sent to see whether the others hang")

		begun := len(r.tried())
		stop()
		assert.Len(t, r.tried(), begun)
		assert.Len(t, r.published(), begun)
		assert.Equal(t, 3001-begun, r.count(evtoutbox.StatusPending))
	})
}

func TestLimitedClaimsFollowASlowLink(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		for range 200 {
			r.enqueue(message{Topic: "a", Payload: make([]byte, 100_000)})
		}
		relay, err := evtoutbox.NewRelay(&slowLink{Store: r.memory, perByte: time.Second / 500_000}, r, config{Logger: r.logger()})
		require.NoError(t, err)
		r.start(relay)
		pass(42 * time.Second)
		assert.Len(t, r.published(), 200, "the link needs 40 s")
		assert.Empty(t, r.logged())
	})
}

// slowLink carries one claim's messages after another's.
type slowLink struct {
	evtoutbox.Store

	perByte time.Duration
	mu      sync.Mutex
	freeAt  time.Time
}

func (s *slowLink) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	batch, err := s.Store.Claim(ctx, req)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	wait := max(time.Until(s.freeAt), 0)
	for _, msg := range batch.Messages() {
		wait += time.Duration(msg.Size()) * s.perByte
	}
	s.freeAt = time.Now().Add(wait)
	s.mu.Unlock()
	return batch, take(ctx, wait)
}
