package evtoutbox

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/evtoutbox/outbox/internal/schedule"
)

// Backoff is a retry schedule. Given the number of counted failures so far,
// the latest included, it returns the wait before the next attempt, or false to
// abandon the message. It is called concurrently. If it panics, the message is
// retried after the default wait.
type Backoff func(failures int) (delay time.Duration, retry bool)

// Exponential returns a schedule whose first wait is first. Each further failure doubles
// the wait, up to longest, and failure number maxFailures abandons the message. Each wait
// varies by up to 20% either way, so that messages that failed together are not retried
// together.
//
// The default is Exponential(time.Second, 15*time.Minute, 20), which gives up after about
// two and a half hours. Exponential(15*time.Second, 15*time.Minute, 10) gives up after
// about one hour.
func Exponential(first, longest time.Duration, maxFailures int) Backoff {
	return func(failures int) (time.Duration, bool) {
		if failures >= maxFailures {
			return 0, false
		}
		jitter := 0.8 + 0.4*rand.Float64() //nolint:gosec // Jitter need not be unpredictable.
		delay := float64(schedule.Doubled(first, longest, failures-1)) * jitter
		return time.Duration(min(delay, math.MaxInt64/2)), true
	}
}

// survivingPanic calls b. If b panics, it returns the default delay and never abandons the
// message.
func (b Backoff) survivingPanic(failures int) (delay time.Duration, retry bool) {
	defer func() {
		if recover() != nil {
			delay, retry = schedule.Doubled(time.Second, 15*time.Minute, failures-1), true
		}
	}()
	return b(failures)
}
