package evtoutbox_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// endpoint has a default limit, as a webhook has.
type endpoint struct{ *rig }

func (endpoint) DefaultConcurrency() int { return 64 }

func (r *rig) asEndpoint() config {
	return config{Routes: []evtoutbox.Route{{Topic: "*", Transport: endpoint{r}}}}
}

// onKeys returns n messages, each on a key of its own, which is also its ID.
func onKeys(n int, topic, prefix string) []message {
	msgs := make([]message, n)
	for i := range msgs {
		id := fmt.Sprint(prefix, "-", i)
		msgs[i] = message{ID: id, Topic: topic, Key: id}
	}
	return msgs
}

// onBadKeys gives the answer to keys that begin with "bad", and accepts the rest after 10 ms.
func onBadKeys(answer func(context.Context) error) func(context.Context, claimed) error {
	return func(ctx context.Context, msg claimed) error {
		if err := take(ctx, 10*time.Millisecond); err != nil || !strings.HasPrefix(msg.Key, "bad") {
			return err
		}
		return answer(ctx)
	}
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// trickle writes healthy messages at that pace, and returns their waits in ascending order.
func (r *rig) trickle(topic string, n int, gap time.Duration) (waits []time.Duration) {
	r.t.Helper()
	prefix := fmt.Sprint("good", time.Now().UnixNano())
	for _, msg := range onKeys(n, topic, prefix) {
		r.enqueue(msg)
		time.Sleep(gap)
	}
	pass(10 * time.Second)
	for _, a := range r.tried(topic) {
		if strings.HasPrefix(a.ID, prefix) && a.err == nil {
			waits = append(waits, a.began.Sub(a.CreatedAt))
		}
	}
	require.Len(r.t, waits, n)
	slices.Sort(waits)
	return waits
}

func TestIndependentOfHundredsOfHangingKeys(t *testing.T) {
	for _, each := range []int{1, 20} {
		t.Run(fmt.Sprint(each, " messages on each"), func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.onPublish(onBadKeys(hang))
				for _, head := range onKeys(500, "a", "bad") {
					for range each {
						r.enqueue(message{Topic: "a", Key: head.Key})
					}
				}
				relay := r.relay(r.asEndpoint())
				r.start(relay)
				waits := r.trickle("a", 500, 200*time.Millisecond) // Through three rounds of retries.
				assert.Zero(t, waits[len(waits)*3/4])
				assert.Less(t, waits[len(waits)-1], 8*time.Second)
				assert.NotContains(t, r.logged(), "outage")
			})
		})
	}
}

func TestOutageRetryAfterBindsOnlyItsKeys(t *testing.T) {
	for _, keys := range []int{1, 3000} {
		t.Run(fmt.Sprint(keys, " keys"), func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.onPublish(onBadKeys(fails(evtoutbox.RetryAfter(time.Hour, errDown))))
				r.enqueue(slices.Concat(onKeys(keys, "a", "bad"), onKeys(10, "a", "between"), onKeys(keys, "a", "bad2"))...)
				r.run(r.asEndpoint())
				pass(5 * time.Second)
				assert.Len(t, r.published(), 10)
				waits := r.trickle("a", 10, 3*time.Second)
				assert.Less(t, waits[len(waits)-1], time.Second)
				assert.Len(t, r.tried(), 2*keys+20, "none is sent again early")

				r.onPublish(nil)
				admin, err := evtoutbox.NewAdmin(r.memory, evtoutbox.AdminConfig{Logger: r.logger()})
				require.NoError(t, err)
				_, err = admin.Repair(t.Context(), evtoutbox.RepairRequest{Action: evtoutbox.ActionRetry, Filter: evtoutbox.Filter{IDs: []string{"bad-0"}}})
				require.NoError(t, err)
				pass(time.Second)
				assert.Contains(t, r.published(), "bad-0")
			})
		})
	}
}

func TestOutageOfARouteIsProbedOnceHoweverManyTopics(t *testing.T) {
	for _, topics := range []int{20, 10_000} {
		t.Run(fmt.Sprint(topics, " topics"), func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.onPublish(onBadKeys(fails(errDown)))
				for i, msg := range onKeys(10_000, "", "bad") {
					msg.Topic = fmt.Sprint("dead.", i%topics)
					r.enqueue(msg)
				}
				relay := r.relay(config{Routes: []evtoutbox.Route{{Topic: "dead.*", Transport: endpoint{r}}}})
				r.start(relay)
				waits := r.trickle("live", 20, time.Second)
				assert.Zero(t, waits[len(waits)-1])
				assert.Less(t, len(r.tried()), 20+64+30)
				require.Len(t, relay.Outages(), 1)
				outage := relay.Outages()[0]
				assert.Equal(t, evtoutbox.Outage{
					Scope: evtoutbox.OutageOfRoute, Route: "dead.*", Topic: "dead.*", Err: errDown, Error: "refused", Began: outage.Began,
				}, outage)

				r.onPublish(nil)
				pass(3 * time.Second)
				assert.Len(t, r.published(), 10_020)
				assert.Empty(t, relay.Outages())
			})
		})
	}
}

func TestOutageEndsWithARejection(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("a", fails(errDown)))
		r.enqueue(append(onKeys(1000, "a", "bad"), onKeys(1, "a", "good")...)...)
		r.run(r.asEndpoint())
		pass(time.Second)
		r.onPublish(onBadKeys(fails(evtoutbox.Permanent(errRefused))))
		pass(3 * time.Second)
		assert.Equal(t, []string{"good-0"}, r.published())
		assert.Equal(t, 1000, r.count(evtoutbox.StatusAbandoned))
	})
}

func TestIsolatedFirstTimeSuspectsClearAtTheUsualRate(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		suspects := onKeys(1000, "slow", "suspect")
		r.enqueue(suspects...)
		r.crash(2, idsOf(suspects)...)
		r.onPublish(when("slow", takes(time.Second)))
		var told events[claimed]
		r.run(config{Routes: []evtoutbox.Route{{Topic: "slow", Transport: endpoint{r}}}, Hooks: evtoutbox.Hooks{OnSuspect: told.add}})
		waits := r.trickle("other", 8, time.Second)
		assert.Zero(t, waits[len(waits)-1])
		assert.Len(t, r.published("slow"), 1000, "undisturbed, they take 16 s")
		assert.Len(t, told.all(), 1000)
	})
}

func TestIsolatedSuspectThatReportsAFailureIsCleared(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.enqueue(onKeys(1, "a", "bad")...)
		r.crash(3, "bad-0")
		r.onPublish(onBadKeys(hang))
		var told events[claimed]
		stop := r.run(config{Hooks: evtoutbox.Hooks{OnSuspect: told.add}})
		pass(31 * time.Second)
		waits := r.trickle("a", 100, time.Second)
		assert.Zero(t, waits[len(waits)-1])
		assert.Len(t, told.all(), 1)
		stop()
		assert.Equal(t, 3, r.record("bad-0").Attempts.Gap(), "the counters keep their meaning")

		r.crash(1, "bad-0")
		r.onPublish(nil)
		r.run(config{})
		pass(time.Second)
		assert.Contains(t, r.published(), "bad-0", "a fourth crash is its first since then")
	})
}

func TestIsolatedPublishOnceTakesSuspectsInGroups(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		suspects := onKeys(100, "a", "suspect")
		r.enqueue(suspects...)
		r.crash(2, idsOf(suspects)...)
		for _, want := range []int{64, 36, 0} {
			sum, err := r.relay(config{}).PublishOnce(t.Context())
			require.NoError(t, err)
			assert.Equal(t, evtoutbox.Outcomes{Published: want}, sum)
		}
	})
}

// editedStore changes each request before the store sees it.
type editedStore struct {
	evtoutbox.Store

	edit func(*evtoutbox.ClaimRequest) error
}

func (s editedStore) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	if err := s.edit(&req); err != nil {
		return nil, err
	}
	return s.Store.Claim(ctx, req)
}

func (r *rig) runEdited(edit func(*evtoutbox.ClaimRequest) error) {
	r.t.Helper()
	relay, err := evtoutbox.NewRelay(editedStore{r.memory, edit}, r, config{Logger: r.logger()})
	require.NoError(r.t, err)
	r.start(relay)
}

func TestOutageProbesGetPastKeysThatKeepFailing(t *testing.T) {
	for name, tc := range map[string]struct {
		before, after int
		hints         bool
	}{"between two crowds": {100, 5, true}, "with a store that ignores hints": {3, 0, false}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.onPublish(onBadKeys(fails(errDown)))
				r.enqueue(onKeys(tc.before, "a", "bad")...)
				r.runEdited(func(req *evtoutbox.ClaimRequest) error {
					if !tc.hints {
						req.SkipPatterns, req.Only, req.Newest, req.Peek = nil, nil, false, false
					}
					return nil
				})
				pass(20 * time.Second)
				r.enqueue(append(onKeys(10, "a", "good"), onKeys(tc.after, "a", "bad2")...)...)
				pass(25 * time.Second)
				assert.Len(t, r.published(), 10)
			})
		})
	}
}

func TestOutageOfTooFewKeysForAPauseClaimsLittle(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(onBadKeys(fails(errDown)))
		r.enqueue(append(series(600, "a", "bad-a"), series(600, "b", "bad-b")...)...)
		var largest atomic.Int64
		r.runEdited(func(req *evtoutbox.ClaimRequest) error {
			largest.Store(max(largest.Load(), int64(req.Limit)))
			return nil
		})
		pass(5 * time.Second)
		largest.Store(0)
		pass(time.Minute)
		assert.EqualValues(t, 1, largest.Load())
		r.onPublish(nil)
		pass(3 * time.Second)
		assert.Len(t, r.published(), 1200)
	})
}

func TestOutageOfDeadTopicsOutlastsAHealthyOnesSuccesses(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(onBadKeys(fails(errDown)))
		for topic := range 3 {
			r.enqueue(onKeys(100, fmt.Sprint("dead.", topic), fmt.Sprint("bad", topic))...)
		}
		r.run(config{})
		r.trickle("live", 2, 10*time.Second)
		logged, tried := r.logged(), len(r.tried())
		r.trickle("live", 5, 10*time.Second)
		assert.Equal(t, logged, r.logged())
		assert.Less(t, len(r.tried())-tried, 5+3*30, "each is only probed")
	})
}

func TestIndependentOfRetriesThatWouldUseUpARate(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(onBadKeys(fails(errDown)))
		r.run(config{Rate: 20})
		for i := range 300 {
			r.enqueue(append(onKeys(1, "a", fmt.Sprint("bad", i)), onKeys(1, "a", fmt.Sprint("good", i))...)...)
			pass(200 * time.Millisecond)
		}
		assert.Len(t, r.published(), 300)
	})
}

func TestIsolatedSuspectsInLongQueuesClearAtNearTheUsualRate(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var suspects []message
		for key := range 50 {
			suspects = append(suspects, series(20, fmt.Sprint("t", key), fmt.Sprint(key))...)
		}
		r.enqueue(suspects...)
		r.crash(2, idsOf(suspects)...)
		r.onPublish(func(ctx context.Context, _ claimed) error { return take(ctx, time.Second) })
		r.run(r.asEndpoint())
		pass(50 * time.Second)
		assert.Len(t, r.published(), 1000, "undisturbed, they take 20 s")
	})
}

func TestIsolatedSuspectDoesNotWaitForItsRateAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		suspects := onKeys(3, "limited", "suspect")
		r.enqueue(suspects...)
		r.crash(3, idsOf(suspects)...)
		r.run(config{Routes: []evtoutbox.Route{{Topic: "limited", Transport: r, Rate: 1.0 / 60}}})
		waits := r.trickle("other", 40, 5*time.Second)
		assert.Less(t, waits[len(waits)-1], 2*time.Second)
		assert.Len(t, r.published("limited"), 3)
	})
}

func TestIsolatedSuspectThatCannotBeClaimedMakesNoBusyLoop(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.enqueue(series(1, "a", "")...)
		r.crash(3, "a-0")
		var claims atomic.Int64
		r.runEdited(func(req *evtoutbox.ClaimRequest) error {
			claims.Add(1)
			if time.Sleep(time.Millisecond); req.Peek {
				return nil
			}
			return errNoDatabase
		})
		pass(10 * time.Second)
		assert.Less(t, claims.Load(), int64(100))
	})
}

// slowReleases lets the next claim overtake the release of a batch.
type slowReleases struct{ evtoutbox.Store }

type slowlyReleased struct{ evtoutbox.Batch }

func (s slowReleases) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	time.Sleep(time.Millisecond)
	batch, err := s.Store.Claim(ctx, req)
	return slowlyReleased{batch}, err
}

func (b slowlyReleased) Release(ctx context.Context, msgs ...claimed) error {
	time.Sleep(20 * time.Millisecond)
	return b.Batch.Release(ctx, msgs...)
}

func TestIsolatedSuspectsAreNotTurnedAwayForEver(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		suspects := onKeys(135, "a", "suspect")
		r.enqueue(suspects...)
		r.crash(2, idsOf(suspects)...)
		relay, err := evtoutbox.NewRelay(slowReleases{r.memory}, r, config{Logger: r.logger()})
		require.NoError(t, err)
		r.start(relay)
		pass(time.Second)
		assert.Len(t, r.published(), 135)
	})
}
