package evtoutbox_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

// idlingStore is a rig's store that can also say how long it is idle.
type idlingStore struct{ rigStore }

func (s idlingStore) IdleFor(ctx context.Context, limit time.Duration) (idle time.Duration, err error) {
	err = s.storeCall(ctx, "IdleFor", func() (err error) {
		idle, err = s.memory.IdleFor(ctx, limit)
		return err
	})
	return idle, err
}

// tenants runs that many outboxes in one group, each after prepare.
func tenants(t *testing.T, n int, limits evtoutbox.RelayGroupConfig, cfg config, prepare func(i int, r *rig)) []*rig {
	t.Helper()
	var err error
	cfg.Group, err = evtoutbox.NewRelayGroup(limits)
	require.NoError(t, err)
	rigs := make([]*rig, n)
	for i := range rigs {
		store, err := memory.New(memory.Config{})
		require.NoError(t, err)
		r := &rig{t: t, memory: store, calls: map[string]int{}}
		prepare(i, r)
		cfg.Logger = r.logger()
		relay, err := evtoutbox.NewRelay(idlingStore{rigStore{r}}, r, cfg)
		require.NoError(t, err)
		r.start(relay)
		rigs[i] = r
	}
	return rigs
}

func TestAGroupBoundsWhatIsInFlightAndLeavesRoomForTheQuiet(t *testing.T) {
	const stuck, room, floor = 10, 1000, 16
	for name, size := range map[string]int{"by messages": 0, "by bytes": 4 << 10} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, _ *rig) {
				limits := evtoutbox.RelayGroupConfig{MaxInFlight: room}
				if size > 0 {
					limits = evtoutbox.RelayGroupConfig{MaxInFlightBytes: room * size}
				}
				rigs := tenants(t, stuck+1, limits, config{}, func(i int, r *rig) {
					if i < stuck {
						r.onPublish(when("t", takes(10*time.Second+time.Duration(i)*700*time.Millisecond)))
						msgs := series(2000, "t", "")
						for i := range msgs {
							msgs[i].Payload = make([]byte, size)
						}
						r.enqueue(msgs...)
					}
				})
				var held []int
				for range 12 {
					pass(7 * time.Second)
					total := 0
					held = held[:0]
					for _, r := range rigs[:stuck] {
						held = append(held, r.count(evtoutbox.StatusProcessing))
						total += held[len(held)-1]
					}
					require.LessOrEqual(t, total, room+stuck*floor)
				}
				for _, n := range held {
					assert.True(t, n >= room/stuck/3 && n <= 2*room/stuck, "shares: %v", held)
				}
				quiet := rigs[stuck]
				quiet.enqueue(series(500, "t", "")...)
				pass(100 * time.Millisecond)
				assert.Len(t, quiet.published(), 500)
			})
		})
	}
}

func TestIdleOutboxesOfALargeGroupCostLittleAndMissNothing(t *testing.T) {
	const n, seconds = 100, 120
	for name, test := range map[string]struct {
		pollOnly      bool
		calls         int
		afterItsStart time.Duration
	}{
		"listening": {calls: 25 * seconds, afterItsStart: time.Millisecond},
		"polling":   {pollOnly: true, calls: n * seconds * 12 / 10, afterItsStart: 2 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, _ *rig) {
				rigs := tenants(t, n, evtoutbox.RelayGroupConfig{}, config{PollOnly: test.pollOnly}, func(int, *rig) {})
				calls := func() (sum int) {
					for _, r := range rigs {
						sum += r.storeCalls()
					}
					return sum
				}
				pass(10 * time.Second)
				calls()
				pass(seconds * time.Second)
				assert.Less(t, calls(), test.calls)

				rigs[0].enqueue(message{ID: "now", Topic: "t"})
				rigs[1].enqueue(message{ID: "later", Topic: "t", DeliverAfter: time.Now().Add(3 * time.Second)})
				var failed atomic.Bool
				rigs[2].onPublish(func(context.Context, claimed) error {
					if failed.Swap(true) {
						return nil
					}
					return evtoutbox.RetryAfter(time.Second, nil)
				})
				rigs[2].enqueue(message{ID: "retried", Topic: "t"})
				pass(test.afterItsStart)
				assert.Equal(t, []string{"now"}, rigs[0].published())
				pass(4 * time.Second)
				assert.Equal(t, []string{"later"}, rigs[1].published())
				assert.Equal(t, []string{"retried"}, rigs[2].published())
			})
		})
	}
}

func TestARestingRelayFreesTheClaimOfOneThatDied(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *rig) {
		rigs := tenants(t, 500, evtoutbox.RelayGroupConfig{}, config{}, func(i int, r *rig) {
			if i == 499 {
				r.enqueue(message{ID: "a", Topic: "t"})
				_, err := r.memory.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1, Lease: 10 * time.Second})
				require.NoError(t, err)
			}
		})
		pass(15 * time.Second)
		assert.Equal(t, []string{"a"}, rigs[499].published())
	})
}

func TestOneSuspectOfAGroupGoesAloneAtATime(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *rig) {
		rigs := tenants(t, 2, evtoutbox.RelayGroupConfig{}, config{}, func(_ int, r *rig) {
			r.onPublish(when("a", takes(3*time.Second)))
			r.enqueue(message{ID: "a", Topic: "t"})
			r.crash(3, "a")
		})
		pass(time.Minute)
		first, second := rigs[0].tried(), rigs[1].tried()
		require.Len(t, first, 1)
		require.Len(t, second, 1)
		assert.False(t, second[0].began.Before(first[0].ended))
	})
}
