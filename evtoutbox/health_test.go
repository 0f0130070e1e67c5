package evtoutbox_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var waysToFail = map[string]func(context.Context) error{
	"unavailable": fails(errDown),
	"plain":       fails(errRefused),
	"Retry-After": fails(evtoutbox.RetryAfter(2*time.Second, errDown)),
	"hanging":     hang,
}

func TestHealthSaysWhenNothingCanGo(t *testing.T) {
	for name, answer := range waysToFail {
		for _, tc := range []struct{ before, keys int }{{0, 1}, {0, 200}, {10, 3}} {
			t.Run(fmt.Sprintf("%s on %d keys after %d", name, tc.keys, tc.before), func(t *testing.T) {
				inBubble(t, func(t *testing.T, r *rig) {
					var told events[evtoutbox.Outage]
					cfg := r.asEndpoint()
					cfg.Hooks.OnOutage = told.add
					r.onPublish(onBadKeys(answer))
					r.enqueue(onKeys(tc.before, "a", "good")...)
					relay := r.relay(cfg)
					r.start(relay)
					pass(time.Second)
					r.enqueue(onKeys(tc.keys, "a", "bad")...)
					pass(9 * time.Second)
					require.Len(t, relay.Outages(), 1)
					assert.Equal(t, "a", relay.Outages()[0].Topic)
					pass(time.Minute)
					require.Len(t, told.all(), 1, "it does not flap")

					r.onPublish(nil)
					pass(80 * time.Second)
					assert.Empty(t, relay.Outages())
					assert.Len(t, told.all(), 2)
				})
			})
		}
	}
}

func TestHealthIgnoresOneBadMessageAmongGoodOnes(t *testing.T) {
	for name, answer := range waysToFail {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.onPublish(onBadKeys(answer))
				r.enqueue(append(onKeys(10, "a", "good"), onKeys(1, "a", "bad")...)...)
				r.run(r.asEndpoint())
				pass(5 * time.Minute)
				assert.NotContains(t, r.logged(), "outage")
			})
		})
	}
}

func TestHealthIsNotFooledByTheLastSuccessBeforeAnOutage(t *testing.T) {
	for keys, failure := range map[int]error{2: errDown, 50: errRefused} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.onPublish(func(ctx context.Context, msg claimed) error {
				if msg.ID == "last" {
					return take(ctx, 20*time.Millisecond)
				}
				return onBadKeys(fails(failure))(ctx, msg)
			})
			r.enqueue(append(onKeys(keys, "a", "bad"), message{ID: "last", Topic: "a"})...)
			relay := r.relay(config{})
			r.start(relay)
			pass(9 * time.Second)
			assert.Len(t, relay.Outages(), 1, "%v", failure)
		})
	}
}

func TestHealthOutageEndsWhenAnotherRelaySendsTheLastMessage(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var relays []*evtoutbox.Relay
		r.onPublish(when("a", fails(errDown)))
		r.enqueue(series(30, "a", "")...)
		for range 3 {
			relays = append(relays, r.relay(config{BatchSize: 5}))
			r.start(relays[len(relays)-1])
		}
		pass(time.Minute)
		for _, relay := range relays {
			require.Len(t, relay.Outages(), 1)
		}
		r.onPublish(nil)
		pass(10 * time.Second)
		assert.Len(t, r.published(), 30)
		for _, relay := range relays {
			assert.Empty(t, relay.Outages())
		}
	})
}

func TestHealthOutageOutlastsALongBackoffUntilItsMessagesAreGone(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(onBadKeys(fails(errRefused)))
		r.enqueue(onKeys(1, "a", "good")...)
		relay := r.relay(config{Backoff: evtoutbox.Exponential(10*time.Minute, time.Hour, 20)})
		r.start(relay)
		pass(time.Second)
		r.enqueue(onKeys(5, "a", "bad")...)
		for range 100 {
			pass(9 * time.Second)
			require.Len(t, relay.Outages(), 1)
		}
		admin, err := evtoutbox.NewAdmin(r.memory, evtoutbox.AdminConfig{Logger: r.logger()})
		require.NoError(t, err)
		_, err = admin.Repair(t.Context(), evtoutbox.RepairRequest{
			Action: evtoutbox.ActionDiscard, Filter: evtoutbox.Filter{Statuses: []evtoutbox.Status{evtoutbox.StatusRetrying}},
		})
		require.NoError(t, err)
		pass(9 * time.Second)
		assert.Empty(t, relay.Outages())
	})
}

func TestHealthNamesAStoreThatFails(t *testing.T) {
	errLate := errors.New("cannot execute UPDATE in a read-only transaction")
	for name, tc := range map[string]struct {
		op    string
		after time.Duration
	}{"at start": {"Check", 0}, "claims": {"Claim", 0}, "claims, late": {"Claim", 3 * time.Second}, "acks": {"Ack", 0}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				var told events[evtoutbox.Outage]
				r.onStoreCall(func(ctx context.Context, op string, call func() error) error {
					if op != tc.op {
						return call()
					}
					_ = take(ctx, tc.after)
					return errLate
				})
				r.enqueue(series(1, "a", "")...)
				relay := r.relay(config{Hooks: evtoutbox.Hooks{OnOutage: told.add}})
				stop := r.start(relay)
				pass(6 * time.Second)
				require.Len(t, relay.Outages(), 1)
				assert.Equal(t, evtoutbox.OutageOfStore, relay.Outages()[0].Scope)
				assert.Equal(t, errLate, relay.Outages()[0].Err)
				assert.Contains(t, r.logged(), errLate.Error())
				pass(time.Minute)
				stop()
				require.Len(t, told.all(), 2, "it lasts until Run returns")
				assert.NotZero(t, told.all()[1].Ended)
			})
		})
	}
}

func TestHealthyRelayIsNotCountedAsCrashedAfterTheStoreWasAway(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("a", takes(time.Second)))
		r.enqueue(series(50, "a", "k")...)
		r.run(config{})
		r.run(config{})
		r.onStoreCall(failing())
		pass(5 * time.Minute)
		r.onStoreCall(nil)
		pass(time.Minute)
		assert.Len(t, r.tried(), 50)
		assert.NotContains(t, r.logged(), "lease ran out")
	})
}

func TestAStopIsNotLoggedAsTheEndOfAnOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("t", fails(evtoutbox.Unavailable(nil))))
		r.enqueue(series(5, "t", "")...)
		relay := r.relay(config{})
		stop := r.start(relay)
		pass(5 * time.Second)
		stop()
		assert.Contains(t, r.logged(), "stopped during an outage")
		assert.NotContains(t, r.logged(), "outage ended")

		r.start(relay)
		pass(5 * time.Second)
		r.onPublish(nil)
		pass(10 * time.Second)
		assert.Contains(t, r.logged(), "outage ended")
	})
}
