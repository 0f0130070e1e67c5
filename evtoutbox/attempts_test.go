package evtoutbox_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var errRefused = errors.New("refused")

func TestCountedThroughEveryOutcome(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.enqueue(message{ID: "plain", Topic: "a", Key: "k"}, message{ID: "behind", Topic: "a", Key: "k"}, message{ID: "down", Topic: "b"})
		r.onPublish(func(_ context.Context, msg claimed) error {
			assert.Equal(t, evtoutbox.Attempts{Started: 1}, r.record(msg.ID).Attempts, "the start is stored before the publish")
			return map[string]error{"plain": errRefused, "down": evtoutbox.Unavailable(errRefused)}[msg.ID]
		})
		sum, err := r.relay(config{}).PublishOnce(t.Context())
		require.NoError(t, err)
		assert.Equal(t, evtoutbox.Outcomes{Failed: 2}, sum)
		assert.Equal(t, evtoutbox.Attempts{Started: 1, Finished: 1, Failed: 1}, r.record("plain").Attempts)
		assert.Equal(t, evtoutbox.Attempts{Started: 1, Finished: 1}, r.record("down").Attempts)
		assert.Equal(t, evtoutbox.Attempts{}, r.record("behind").Attempts)
	})
}

func TestBackoffDefaultSpansHoursWhateverThePoll(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("a", fails(errRefused)))
		r.enqueue(series(1, "a", "")...)
		r.run(config{PollInterval: time.Hour})
		pass(4 * time.Hour)

		tried := r.tried()
		require.Len(t, tried, 20)
		for i := 1; i < len(tried); i++ {
			want := min(time.Second<<(i-1), 15*time.Minute)
			assert.InEpsilon(t, want, tried[i].began.Sub(tried[i-1].ended), 0.25, "wait %d", i)
		}
		record := r.record("a-0")
		assert.Equal(t, evtoutbox.ReasonExhausted, record.Reason)
		assert.Equal(t, evtoutbox.Attempts{Started: 20, Finished: 20, Failed: 20}, record.Attempts)
	})
}

func TestBackoffJitterAndLimits(t *testing.T) {
	backoff := evtoutbox.Exponential(15*time.Second, 15*time.Minute, 10)
	lowest, highest := time.Hour, time.Duration(0)
	for range 2000 {
		delay, retry := backoff(1)
		require.True(t, retry)
		lowest, highest = min(lowest, delay), max(highest, delay)
	}
	assert.InDelta(t, 12.25, lowest.Seconds(), 0.25)
	assert.InDelta(t, 17.75, highest.Seconds(), 0.25)
	_, retry := backoff(10)
	assert.False(t, retry)

	for _, failures := range []int{40, 64, 65, 1 << 20} {
		delay, _ := evtoutbox.Exponential(time.Second, math.MaxInt64, math.MaxInt)(failures)
		assert.Greater(t, delay, 24*time.Hour, "%d failures must not overflow", failures)
	}
}

func TestClassifiedErrorsSteerTheMessage(t *testing.T) {
	const minute = time.Minute
	for name, tc := range map[string]struct {
		err    error
		status evtoutbox.Status
		failed int
		delay  time.Duration
	}{
		"plain":                      {errRefused, evtoutbox.StatusRetrying, 1, time.Hour},
		"permanent":                  {fmt.Errorf("wrapped: %w", evtoutbox.Permanent(errRefused)), evtoutbox.StatusAbandoned, 1, 0},
		"permanent of nil":           {evtoutbox.Permanent(nil), evtoutbox.StatusAbandoned, 1, 0},
		"unavailable":                {evtoutbox.Unavailable(errRefused), evtoutbox.StatusRetrying, 0, 500 * time.Millisecond},
		"retry after":                {evtoutbox.RetryAfter(minute, errRefused), evtoutbox.StatusRetrying, 1, minute},
		"retry after, unavailable":   {evtoutbox.RetryAfter(minute, evtoutbox.Unavailable(errRefused)), evtoutbox.StatusRetrying, 0, minute},
		"unavailable, retry after":   {evtoutbox.Unavailable(evtoutbox.RetryAfter(minute, errRefused)), evtoutbox.StatusRetrying, 0, minute},
		"retry after, negative, nil": {evtoutbox.RetryAfter(-minute, nil), evtoutbox.StatusRetrying, 1, time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.onPublish(when("a", fails(tc.err)))
				r.enqueue(series(1, "a", "")...)
				_, err := r.relay(config{Backoff: func(int) (time.Duration, bool) { return time.Hour, true }}).PublishOnce(t.Context())
				require.NoError(t, err)
				record := r.record("a-0")
				assert.Equal(t, tc.status, record.Status)
				assert.Equal(t, tc.failed, record.Attempts.Failed)
				assert.Equal(t, tc.err.Error(), record.LastError)
				if tc.delay > 0 {
					assert.Equal(t, tc.delay, time.Until(record.RetryAt))
				}
			})
		})
	}
}

func TestClassifiedErrorsReadBack(t *testing.T) {
	err := evtoutbox.RetryAfter(time.Second, evtoutbox.Unavailable(errRefused))
	require.ErrorIs(t, err, evtoutbox.ErrUnavailable)
	require.ErrorIs(t, err, errRefused)
	require.NotErrorIs(t, err, evtoutbox.ErrPermanent)
	var wish *evtoutbox.RetryAfterError
	require.ErrorAs(t, err, &wish)
	assert.Equal(t, time.Second, wish.Delay)
}

func TestAbandonedHoldsItsKeyAndRaisesTheAlarm(t *testing.T) {
	for _, skip := range []bool{false, true} {
		t.Run(fmt.Sprint("SkipAbandoned=", skip), func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				var alarms events[evtoutbox.Failure]
				r.onPublish(when("a-1", fails(evtoutbox.Permanent(errors.New("too\x1b[2J large\n"+strings.Repeat("é", 5000))))))
				r.enqueue(series(3, "a", "k")...)
				r.run(config{SkipAbandoned: skip, Hooks: evtoutbox.Hooks{OnAbandoned: alarms.add}})
				pass(time.Hour)

				assert.Equal(t, map[bool][]string{false: {"a-0"}, true: {"a-0", "a-2"}}[skip], r.published())
				record := r.record("a-1")
				assert.Equal(t, evtoutbox.ReasonPermanent, record.Reason)
				assert.Equal(t, !skip, record.HoldsKey)
				require.Len(t, alarms.all(), 1)
				assert.Equal(t, record.LastError, alarms.all()[0].Error)
				assert.True(t, strings.HasPrefix(record.LastError, "too [2J large é"))
				assert.LessOrEqual(t, len(record.LastError), 4096)
				assert.Regexp(t, `level=ERROR msg="abandoned messages".*ids=\[a-1\].*reason=permanent`, r.logged())
			})
		})
	}
}

func TestAbandonedInBulkMakesFewLogLines(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("a", fails(evtoutbox.Permanent(errRefused))))
		r.enqueue(series(2000, "a", "")...)
		r.run(config{})
		pass(time.Second)
		assert.Equal(t, 2000, r.count(evtoutbox.StatusAbandoned))
		assert.Equal(t, 4, strings.Count(r.logged(), "\n"))
	})
}

// badRows hands out rows as another language might have written them.
type badRows struct{ evtoutbox.Store }

func (s badRows) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	batch, err := s.Store.Claim(ctx, req)
	if err != nil {
		return nil, err
	}
	for i, msg := range batch.Messages() {
		switch msg.ID {
		case "a-0":
			batch.Messages()[i].Invalid = errors.New("headers is not an object")
		case "a-1":
			batch.Messages()[i].Headers = map[string]string{"Note": "two\r\nlines"}
		}
	}
	return batch, nil
}

func TestBoundedBadRowIsAbandonedUnsent(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.enqueue(series(3, "a", "")...)
		relay, err := evtoutbox.NewRelay(badRows{r.memory}, r, config{Logger: r.logger()})
		require.NoError(t, err)
		sum, err := relay.PublishOnce(t.Context())
		require.NoError(t, err)
		assert.Equal(t, evtoutbox.Outcomes{Published: 1, Abandoned: 2}, sum)
		assert.Len(t, r.tried(), 1)
		assert.Equal(t, evtoutbox.ReasonInvalid, r.record("a-0").Reason)
		assert.Equal(t, "headers is not an object", r.record("a-0").LastError)
		assert.Contains(t, r.record("a-1").LastError, `Headers has a value for "Note" that contains a control character`)
	})
}

func TestIsolatedPanicIsAnOrdinaryFailure(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("a-0", func(context.Context) error { panic("boom") }))
		r.enqueue(series(2, "a", "")...)
		hooks := evtoutbox.Hooks{OnPublished: func(context.Context, claimed) { panic("bang") }}
		sum, err := r.relay(config{Hooks: hooks}).PublishOnce(t.Context())
		require.NoError(t, err)
		assert.Equal(t, evtoutbox.Outcomes{Published: 1, Failed: 1}, sum)
		assert.Equal(t, evtoutbox.Attempts{Started: 1, Finished: 1, Failed: 1}, r.record("a-0").Attempts)
		assert.Contains(t, r.record("a-0").LastError, "the transport panicked: boom")
		assert.Contains(t, r.logged(), "a hook panicked")
	})
}

func TestIsolatedSuspectsRunAloneAndLeaveHalfTheTime(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		suspects := series(20, "suspect", "")
		r.enqueue(suspects...)
		r.crash(3, idsOf(suspects)...)
		for key := range 4 {
			for i := range 500 {
				r.enqueue(message{ID: fmt.Sprint(key, "/", i), Topic: "ordinary", Key: fmt.Sprint(key)})
			}
		}
		r.onPublish(func(ctx context.Context, msg claimed) error {
			return take(ctx, map[string]time.Duration{"suspect": 700 * time.Millisecond, "ordinary": 70 * time.Millisecond}[msg.Topic])
		})
		var told events[claimed]
		relay := r.relay(config{Hooks: evtoutbox.Hooks{OnSuspect: told.add}})
		began := time.Now()
		r.start(relay)
		for i := range 300 { // Deliver must keep out of the way too.
			id := fmt.Sprint("instant-", i)
			r.enqueue(message{ID: id, Topic: "instant"})
			_, err := relay.Deliver(t.Context(), id)
			require.NoError(t, err)
			time.Sleep(330 * time.Millisecond)
		}

		require.Equal(t, idsOf(suspects), r.published("suspect"))
		require.Len(t, r.published("ordinary", "instant"), 2300)
		assert.Len(t, told.all(), 20)
		alone := r.tried("suspect")
		for _, suspect := range alone {
			assert.Equal(t, 4, suspect.Attempts.Started, "looking for suspects costs them nothing")
			for _, other := range r.tried() {
				overlaps := other.ID != suspect.ID && other.ended.After(suspect.began) && other.began.Before(suspect.ended)
				require.False(t, overlaps, "%s ran beside %s", other.ID, suspect.ID)
			}
		}
		// Ordinary work has had its half up to the start of the last turn, of two suspects.
		assert.GreaterOrEqual(t, alone[18].began.Sub(began), 2*18*700*time.Millisecond)
	})
}

func TestIsolatedPoisonIsAbandonedUnsent(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg     config
		crashes int
	}{
		"default":    {config{}, 4},
		"configured": {config{SuspectGap: 1, PoisonGap: 2}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.enqueue(series(2, "a", "")...)
				r.crash(tc.crashes, "a-0")
				r.crash(tc.crashes-1, "a-1")
				r.run(tc.cfg)
				pass(time.Minute)
				assert.Len(t, r.tried(), 1)
				assert.Equal(t, []string{"a-1"}, r.published())
				assert.Equal(t, evtoutbox.ReasonPoison, r.record("a-0").Reason)
				assert.Equal(t, tc.crashes, r.record("a-0").Attempts.Gap())
			})
		})
	}
}

func TestIsolatedSuspectBehindAFailingHeadIsFoundLater(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.enqueue(series(3, "a", "k")...)
		r.crash(3, "a-0", "a-1")
		r.onPublish(when("a-0", fails(errRefused)))
		r.run(config{})
		pass(time.Minute)
		require.Empty(t, r.published())
		r.onPublish(nil)
		pass(3 * time.Minute)
		assert.Equal(t, []string{"a-0", "a-1", "a-2"}, r.published())
	})
}

func TestIsolatedPanicInAnErrorOrABackoffIsAnOrdinaryFailure(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.onPublish(when("a", fails((*url.Error)(nil))))
		r.enqueue(series(1, "a", "")...)
		sum, err := r.relay(config{Backoff: func(int) (time.Duration, bool) { panic("boom") }}).PublishOnce(t.Context())
		require.NoError(t, err)
		assert.Equal(t, evtoutbox.Outcomes{Failed: 1}, sum)
		assert.Equal(t, time.Second, time.Until(r.record("a-0").RetryAt))
	})
}
