package evtoutbox_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

var errNoDatabase = errors.New("connection refused")

// failing makes these store calls fail, or all of them.
func failing(ops ...string) func(context.Context, string, func() error) error {
	return func(_ context.Context, op string, call func() error) error {
		if len(ops) == 0 || strings.Contains(strings.Join(ops, " "), op) {
			return errNoDatabase
		}
		return call()
	}
}

func TestOrderedThroughRandomFaultsOnThreeRelays(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				var mu sync.Mutex
				dice := rand.New(rand.NewPCG(seed, 0))
				roll := func(n int) int {
					mu.Lock()
					defer mu.Unlock()
					return dice.IntN(n)
				}
				r.onPublish(func(ctx context.Context, _ claimed) error {
					_ = take(ctx, time.Duration(1+roll(40))*time.Millisecond)
					return map[int]error{0: errRefused, 1: errDown}[roll(25)]
				})
				r.onStoreCall(func(_ context.Context, op string, call func() error) error {
					switch fault := roll(20); {
					case fault == 0:
						return errNoDatabase
					case fault == 1 && op != "Claim" && op != "Listen":
						_ = call()
						return errNoDatabase // Only the reply is lost.
					}
					return call()
				})
				cfg := config{BatchSize: 16, MaxInFlight: 40, Routes: []evtoutbox.Route{{Topic: "t0", Transport: r, MaxInFlight: 3}}}
				stops := []func(){r.run(cfg), r.run(cfg), r.run(cfg)}
				want := map[string][]string{}
				for i := range 600 {
					msg := message{ID: fmt.Sprint(i), Topic: fmt.Sprint("t", roll(3)), Key: fmt.Sprint("k", roll(12)), Priority: roll(3)}
					want[msg.Key] = append(want[msg.Key], msg.ID)
					r.enqueue(msg)
					time.Sleep(time.Duration(roll(10)) * time.Millisecond)
					if i%100 == 99 {
						stops[i%3]()
						stops[i%3] = r.run(cfg)
					}
				}
				pass(10 * time.Minute)

				got := map[string][]string{}
				for _, a := range r.tried() {
					line := got[a.Key]
					require.Equal(t, want[a.Key][len(line)], a.ID, "only the head of %s may be tried, and only until it is published", a.Key)
					if a.err == nil {
						got[a.Key] = append(line, a.ID)
					}
				}
				assert.Equal(t, want, got)
			})
		})
	}
}

func TestScheduledNeitherWaitsNorBlocks(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("slow", takes(20*time.Second)))
		r.enqueue(
			message{ID: "later", Topic: "a", Key: "k", DeliverAfter: time.Now().Add(time.Minute)},
			message{ID: "slow", Topic: "a", Key: "k"},
			message{ID: "due", Topic: "a", Key: "k", DeliverAfter: time.Now()},
		)
		r.run(config{})
		assert.Equal(t, []string{"due"}, r.published())
		pass(59 * time.Second)
		assert.ElementsMatch(t, []string{"due", "slow"}, r.published())
		pass(2 * time.Second)
		assert.Len(t, r.published(), 3)
	})
}

func TestLeasedSendThatOutlastsTheLeaseIsNotStolen(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("a", takes(20*time.Second)))
		r.enqueue(series(2, "a", "k")...)
		r.run(config{Lease: time.Second})
		r.run(config{Lease: time.Second})
		pass(time.Minute)
		assert.Len(t, r.tried(), 2)
		assert.Equal(t, []string{"a-0", "a-1"}, r.published())
	})
}

func TestLeasedIsCheckedBeforeEachPublish(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onStoreCall(func(ctx context.Context, op string, call func() error) error {
			if op == "Ack" || op == "Extend" {
				return take(ctx, time.Hour)
			}
			return call()
		})
		r.onPublish(when("a", takes(300*time.Millisecond)))
		r.enqueue(series(10, "a", "k")...)
		r.run(config{Lease: time.Second, PollInterval: time.Hour})
		pass(9 * time.Second)
		assert.Len(t, r.tried(), 4, "the fifth would begin after the lease")
	})
}

func TestLeasedMessagesOfADeadRelayMoveAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.enqueue(series(3, "a", "k")...)
		_, err := r.memory.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 2})
		require.NoError(t, err)
		r.run(config{})
		pass(29 * time.Second)
		assert.Empty(t, r.tried())
		pass(6 * time.Second)
		assert.Equal(t, []string{"a-0", "a-1", "a-2"}, r.published())
	})
}

func TestFencedRelayStopsAndReportsTheLoss(t *testing.T) {
	inBubbleWith(t, memory.Config{Retention: time.Hour}, func(t *testing.T, r *rig) {
		var lost events[claimed]
		var failed events[evtoutbox.Failure]
		r.onStoreCall(failing("Extend"))
		r.onPublish(func(ctx context.Context, msg claimed) error {
			if msg.ID == "a-0" && msg.Attempts.Started == 1 {
				_ = take(ctx, 10*time.Second)
				return errRefused
			}
			return nil
		})
		r.enqueue(series(2, "a", "k")...)
		r.run(config{Lease: time.Second, Hooks: evtoutbox.Hooks{OnClaimLost: lost.add, OnFailed: failed.add}})
		pass(time.Minute)
		assert.Equal(t, []string{"a-0", "a-1"}, r.published())
		assert.Equal(t, evtoutbox.StatusPublished, r.record("a-0").Status)
		assert.Equal(t, evtoutbox.Attempts{Started: 2, Finished: 1}, r.record("a-0").Attempts)
		assert.Len(t, lost.all(), 1)
		assert.Empty(t, failed.all())
	})
}

func TestFencedSettleWhoseReplyWasLostStillRaisesTheAlarm(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var alarms events[evtoutbox.Failure]
		var dropped atomic.Bool
		r.onStoreCall(func(_ context.Context, op string, call func() error) error {
			err := call()
			if op == "Fail" && dropped.CompareAndSwap(false, true) {
				return errNoDatabase
			}
			return err
		})
		r.onPublish(when("a", fails(evtoutbox.Permanent(errRefused))))
		r.enqueue(series(1, "a", "")...)
		r.run(config{Hooks: evtoutbox.Hooks{OnAbandoned: alarms.add}})
		pass(time.Minute)
		assert.Len(t, alarms.all(), 1)
		assert.Equal(t, evtoutbox.Attempts{Started: 1, Finished: 1, Failed: 1}, r.record("a-0").Attempts)
	})
}

func TestPromptWakeUps(t *testing.T) {
	t.Run("a commit wakes the relay", func(t *testing.T) {
		inBubble(t, func(t *testing.T, r *rig) {
			r.run(config{PollInterval: time.Hour})
			r.enqueue(series(1, "a", "")...)
			pass(0)
			assert.Len(t, r.published(), 1)
		})
	})
	t.Run("polling alone delivers, and Wake cuts it short", func(t *testing.T) {
		inBubble(t, func(t *testing.T, r *rig) {
			relay := r.relay(config{PollOnly: true})
			r.start(relay)
			r.enqueue(series(1, "a", "")...)
			pass(900 * time.Millisecond)
			assert.Empty(t, r.published())
			pass(200 * time.Millisecond)
			assert.Len(t, r.published(), 1)
			r.enqueue(series(1, "b", "")...)
			relay.Wake()
			pass(0)
			assert.Len(t, r.published(), 2)
		})
	})
	t.Run("a listener that comes back finds what it missed", func(t *testing.T) {
		inBubble(t, func(t *testing.T, r *rig) {
			r.onStoreCall(failing("Listen"))
			r.run(config{PollInterval: time.Hour})
			r.enqueue(series(1, "a", "")...)
			pass(time.Minute)
			assert.Empty(t, r.published())
			assert.Less(t, r.storeCalls(), 30, "no busy loop")
			r.onStoreCall(nil)
			pass(5 * time.Second)
			assert.Len(t, r.published(), 1)
		})
	})
	t.Run("wake-ups that cannot work get one warning", func(t *testing.T) {
		inBubble(t, func(t *testing.T, r *rig) {
			r.onStoreCall(func(_ context.Context, op string, call func() error) error {
				if op == "Listen" {
					return fmt.Errorf("%w: use a direct connection", evtoutbox.ErrSetup)
				}
				return call()
			})
			r.run(config{})
			r.enqueue(series(1, "a", "")...)
			pass(10 * time.Minute)
			assert.Len(t, r.published(), 1)
			assert.Equal(t, 1, strings.Count(r.logged(), "use a direct connection"))
		})
	})
	t.Run("a trickle costs one claim for each message", func(t *testing.T) {
		inBubble(t, func(t *testing.T, r *rig) {
			r.run(config{})
			for _, msg := range onKeys(100, "a", "k") {
				r.enqueue(msg)
				pass(10 * time.Millisecond)
			}
			assert.Len(t, r.published(), 100)
			r.mu.Lock()
			defer r.mu.Unlock()
			assert.Less(t, r.calls["Claim"], 110)
		})
	})
	t.Run("an idle relay is cheap", func(t *testing.T) {
		inBubble(t, func(t *testing.T, r *rig) {
			r.run(config{})
			pass(time.Minute)
			r.storeCalls()
			pass(1000 * time.Second)
			assert.InDelta(t, 1200, r.storeCalls(), 200)
		})
	})
}

func TestGracefulStop(t *testing.T) {
	t.Run("a send in progress finishes and the rest is free at once", func(t *testing.T) {
		inBubble(t, func(t *testing.T, r *rig) {
			r.onPublish(when("a", takes(2*time.Second)))
			r.enqueue(series(3, "a", "k")...)
			stop := r.run(config{})
			pass(500 * time.Millisecond)
			var stopping sync.WaitGroup
			stopping.Go(stop)
			pass(100 * time.Millisecond)
			assert.Equal(t, 2, r.count(evtoutbox.StatusPending))
			stopping.Wait()
			assert.Equal(t, []string{"a-0"}, r.published())
			assert.Equal(t, 2, r.count(evtoutbox.StatusPending))
			assert.Zero(t, r.count(evtoutbox.StatusProcessing))
			assert.Equal(t, evtoutbox.Attempts{}, r.record("a-1").Attempts)
		})
	})
	t.Run("a claim in progress is given back", func(t *testing.T) {
		inBubble(t, func(t *testing.T, r *rig) {
			stop := r.run(config{})
			r.onStoreCall(func(ctx context.Context, _ string, call func() error) error {
				return errors.Join(call(), take(ctx, time.Second))
			})
			r.enqueue(series(1, "a", "")...)
			pass(time.Millisecond)
			require.Equal(t, 1, r.count(evtoutbox.StatusProcessing))
			stop()
			assert.Empty(t, r.tried())
			assert.Equal(t, evtoutbox.Attempts{}, r.record("a-0").Attempts)
		})
	})
	for name, hang := range map[string]func(context.Context) error{
		"a hanging send is cut off":               func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
		"a send that ignores its context is left": func(context.Context) error { time.Sleep(time.Minute); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.onPublish(when("a", hang))
				r.enqueue(series(1, "a", "")...)
				stop := r.run(config{ShutdownTimeout: 3 * time.Second})
				began := time.Now()
				stop()
				assert.InDelta(t, 3.75, time.Since(began).Seconds(), 0.75)
				pass(time.Minute)
				assert.Equal(t, evtoutbox.Attempts{Started: 1, Finished: 1}, r.record("a-0").Attempts, "no gap, and no budget used")
			})
		})
	}
	t.Run("a database that hangs cannot hold it up", func(t *testing.T) {
		inBubble(t, func(t *testing.T, r *rig) {
			r.onPublish(when("a", takes(time.Second)))
			r.enqueue(series(1, "a", "")...)
			stop := r.run(config{})
			r.onStoreCall(func(ctx context.Context, _ string, _ func() error) error { return take(ctx, time.Hour) })
			began := time.Now()
			stop()
			assert.Equal(t, 15*time.Second, time.Since(began))
			assert.Contains(t, r.logged(), "could not store outcomes")
		})
	})
}

func TestResilientToADatabaseThatIsDown(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onStoreCall(failing())
		r.enqueue(series(1, "a", "")...)
		r.run(config{})
		pass(time.Minute)
		assert.Contains(t, r.logged(), `msg="waiting for the store" error="connection refused"`)
		r.onStoreCall(nil)
		pass(2 * time.Second)
		assert.Len(t, r.published(), 1)

		r.onPublish(when("b", takes(time.Second)))
		r.enqueue(series(1, "b", "")...)
		pass(0)
		r.onStoreCall(failing())
		r.storeCalls()
		pass(20 * time.Second)
		assert.Less(t, r.storeCalls(), 100, "no busy loop")
		r.onStoreCall(nil)
		pass(time.Minute)
		assert.Equal(t, []string{"a-0", "b-0"}, r.published(), "the ack is kept until it can be stored")
		assert.Less(t, strings.Count(r.logged(), "\n"), 20)
	})
}

type checkedTransport struct {
	evtoutbox.Transport

	err error
}

func (c checkedTransport) Check(context.Context) error { return c.err }

type wrappedTransport struct{ evtoutbox.Transport }

func (w wrappedTransport) Unwrap() evtoutbox.Transport { return w.Transport }

func TestResilientButASetUpMistakeStopsTheRelay(t *testing.T) {
	mistake := fmt.Errorf("%w: wrong password", evtoutbox.ErrSetup)
	inBubble(t, func(t *testing.T, r *rig) {
		r.onStoreCall(func(context.Context, string, func() error) error { return mistake })
		require.ErrorIs(t, r.relay(config{}).Run(t.Context()), mistake)
		r.onStoreCall(nil)

		routeTo := func(checkErr error) config {
			return config{Routes: []evtoutbox.Route{{Topic: "b", Transport: wrappedTransport{checkedTransport{r, checkErr}}}}}
		}
		require.EqualError(t, r.relay(routeTo(mistake)).Run(t.Context()), `route "b": bad set-up: wrong password`)

		relay := r.relay(routeTo(errRefused))
		r.start(relay)
		r.enqueue(series(1, "a", "")...)
		pass(0)
		assert.Len(t, r.published(), 1)
		require.ErrorContains(t, relay.Run(t.Context()), "already running")
	})
}

func TestRetainedMessagesArePurgedWhenTheyExpire(t *testing.T) {
	inBubbleWith(t, memory.Config{Retention: time.Hour}, func(t *testing.T, r *rig) {
		r.onPublish(when("bad", fails(evtoutbox.Permanent(errRefused))))
		r.enqueue(append(series(2500, "a", ""), series(2, "bad", "k")...)...)
		r.run(config{})
		pass(59 * time.Minute)
		assert.Equal(t, 2500, r.count(evtoutbox.StatusPublished))
		pass(76 * time.Second)
		assert.Zero(t, r.count(evtoutbox.StatusPublished))
		assert.Equal(t, 1, r.count(evtoutbox.StatusAbandoned))
		assert.Equal(t, 1, r.count(evtoutbox.StatusPending))
	})
}

func TestFencedClaimLostDuringAnOutageRaisesNoFalseAlarm(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var alarms events[evtoutbox.Failure]
		var lost events[claimed]
		r.onStoreCall(failing("Fail", "Extend"))
		r.onPublish(func(_ context.Context, msg claimed) error {
			return map[int]error{1: evtoutbox.Permanent(errRefused)}[msg.Attempts.Started]
		})
		r.enqueue(series(1, "a", "")...)
		r.run(config{Lease: time.Second, Hooks: evtoutbox.Hooks{OnAbandoned: alarms.add, OnClaimLost: lost.add}})
		pass(10 * time.Second)
		r.onStoreCall(nil)
		pass(10 * time.Second)
		assert.Empty(t, alarms.all())
		assert.Len(t, lost.all(), 1)
	})
}
