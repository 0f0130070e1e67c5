package evtoutbox_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestIndependentOfAHangingBatchMate(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("slow", takes(20*time.Second)))
		r.enqueue(append(series(2, "slow", "k"), series(100, "fast", "other")...)...)
		r.run(config{})
		pass(100 * time.Millisecond)
		assert.Len(t, r.published("fast"), 100)
		assert.Equal(t, 2, r.count(evtoutbox.StatusProcessing), "the others are acked meanwhile")
	})
}

func TestIndependentOfSlowKeysWithLongQueues(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(func(ctx context.Context, msg claimed) error {
			if msg.Topic == "fast" {
				return nil
			}
			return take(ctx, 20*time.Second)
		})
		for key := range 6 {
			r.enqueue(series(600, fmt.Sprint("slow", key), fmt.Sprint(key))...)
		}
		r.enqueue(series(1, "fast", "")...)
		r.run(config{})
		pass(2 * time.Second)
		assert.Len(t, r.published(), 1, "messages that only wait must not fill the room")
	})
}

func TestIndependentOfATransportThatIgnoresItsContext(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(func(_ context.Context, msg claimed) error {
			if msg.Attempts.Started == 1 {
				time.Sleep(time.Minute)
				return evtoutbox.Permanent(errRefused)
			}
			return nil
		})
		r.enqueue(series(1, "a", "")...)
		r.run(config{PublishTimeout: time.Second})
		pass(5 * time.Second)
		assert.Len(t, r.published(), 1)
		pass(time.Minute)
		assert.NotContains(t, r.logged(), "abandoned", "the late answer is ignored")
	})
}

func TestIndependentRoutes(t *testing.T) {
	for name, topic := range map[string]func(int) string{
		"one topic":                    func(int) string { return "hang.0" },
		"more topics than are skipped": func(i int) string { return fmt.Sprint("hang.", i) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.onPublish(func(ctx context.Context, msg claimed) error {
					if msg.Topic == "fast" {
						return nil
					}
					return take(ctx, 25*time.Second)
				})
				for i := range 2500 {
					r.enqueue(message{Topic: topic(i)})
				}
				r.run(config{Routes: []evtoutbox.Route{{Topic: "hang.*", Transport: r}}})
				pass(100 * time.Millisecond)
				assert.Len(t, r.tried(), 1000, "half of the room")
				r.enqueue(series(3000, "fast", "")...)
				pass(100 * time.Millisecond)
				assert.Len(t, r.published("fast"), 3000)
				pass(3 * time.Minute)
				assert.Len(t, r.published(), 5500)
			})
		})
	}
}

func TestIndependentSmallRouteKeepsItsLimitWithoutChurn(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("a", takes(100*time.Millisecond)))
		r.enqueue(series(1000, "a", "")...)
		r.run(config{Routes: []evtoutbox.Route{{Topic: "a", Transport: r, MaxInFlight: 10}}})
		pass(10*time.Second + time.Millisecond)
		assert.Len(t, r.published(), 1000)
		assert.Equal(t, 10, mostAtOnce(r.tried()))
		assert.Less(t, r.storeCalls(), 1000)
	})
}

func TestIndependentMemoryIsBounded(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg  config
		want int
	}{
		"by messages": {config{MaxInFlight: 7}, 7},
		"by bytes":    {config{MaxInFlightBytes: 4500}, 5},
		"one fits":    {config{MaxInFlightBytes: 10}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.onPublish(when("a", takes(time.Second)))
				for range 30 {
					r.enqueue(message{Topic: "a", Payload: make([]byte, 1000)})
				}
				r.run(tc.cfg)
				pass(500 * time.Millisecond)
				assert.Equal(t, tc.want, r.count(evtoutbox.StatusProcessing))
				pass(time.Minute)
				assert.Len(t, r.published(), 30)
				assert.Equal(t, tc.want, mostAtOnce(r.tried()))
			})
		})
	}
}

func TestIndependentSlowMessageDoesNotPinItsBatchInMemory(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var payloads events[weak.Pointer[byte]]
		transport := evtoutbox.TransportFunc(func(ctx context.Context, msg claimed) error {
			if msg.Topic == "slow" {
				return take(ctx, 20*time.Second)
			}
			payloads.add(ctx, weak.Make(&msg.Payload[0]))
			return nil
		})
		r.enqueue(message{Topic: "fast", Key: "k", Payload: make([]byte, 1000)}, message{Topic: "slow", Key: "k"})
		relay, err := evtoutbox.NewRelay(r.memory, transport, config{})
		require.NoError(t, err)
		r.start(relay)
		pass(time.Second)
		runtime.GC()
		require.Len(t, payloads.all(), 1)
		assert.Nil(t, payloads.all()[0].Value())
	})
}

func mostAtOnce(attempts []attempt) (most int) {
	for _, a := range attempts {
		running := 0
		for _, other := range attempts {
			if !other.began.After(a.began) && other.ended.After(a.began) {
				running++
			}
		}
		most = max(most, running)
	}
	return most
}

type limitedStore struct {
	evtoutbox.Store

	limit int
}

func (s limitedStore) MaxConcurrency() int { return s.limit }

func TestIndependentUnderAConcurrencyLimit(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(func(ctx context.Context, msg claimed) error {
			return take(ctx, map[string]time.Duration{"slow": 4 * time.Second, "fast": 10 * time.Millisecond}[msg.Topic])
		})
		r.enqueue(append(series(30, "slow", ""), series(50, "fast", "")...)...)
		relay, err := evtoutbox.NewRelay(limitedStore{r.memory, 3}, r, config{
			Concurrency: 10, PublishTimeout: 5 * time.Second, Routes: []evtoutbox.Route{{Topic: "slow", Transport: r}},
		})
		require.NoError(t, err)
		stop := r.start(relay)
		pass(time.Second)
		assert.Len(t, r.published("fast"), 50, "a slot is left for the other route")
		pass(40 * time.Second)
		stop()

		assert.Equal(t, 3, mostAtOnce(r.tried()))
		assert.Len(t, r.published("slow"), 22, "waiting for a slot is not part of the timeout")
		assert.Len(t, r.tried("slow"), 22)
		assert.Equal(t, 8, r.count(evtoutbox.StatusPending), "what only waited is given back untried")
	})
}

func TestOutageIsNoticedByMessagesThatWaitForASlot(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("a", func(ctx context.Context) error { _ = take(ctx, time.Millisecond); return errDown }))
		r.enqueue(series(100, "a", "")...)
		r.run(config{Concurrency: 2})
		pass(10 * time.Second)
		assert.Less(t, len(r.tried()), 20)
		r.onPublish(nil)
		pass(3 * time.Second)
		assert.Len(t, r.published(), 100)
	})
}

func TestBacklogOnFewKeysWastesFewClaims(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("a", takes(5*time.Millisecond)))
		for i := range 2000 {
			r.enqueue(message{Topic: "a", Key: fmt.Sprint(i % 20)})
		}
		r.run(config{BatchSize: 10})
		pass(900 * time.Millisecond)
		require.Len(t, r.published(), 2000)
		r.mu.Lock()
		defer r.mu.Unlock()
		assert.Less(t, r.calls["Claim"], 220, "200 are needed")
	})
}
