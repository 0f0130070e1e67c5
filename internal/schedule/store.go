package schedule

import (
	"errors"
	"fmt"
	"time"
)

// A dead connection may never return an error, and looks just like a slow database.
const (
	// StoreTimeout bounds every call to a store.
	StoreTimeout = 10 * time.Second
	// storeOverdue is how long a call may take before it is tried on another connection.
	storeOverdue = 2 * time.Second
	// storeSilence is how long a claim may go unanswered before it counts as a failure of the store.
	storeSilence = 4 * time.Second

	// The first claim must fit a slow link, and the smallest still holds a batch of small messages.
	firstClaimBytes, leastClaimBytes = 1 << 20, 128 << 10
)

var errStoreSilence = fmt.Errorf("the store %w a claim for several seconds", ErrNoAnswer)

// RetryPause is how long to wait after a store's error, given the number of errors before it.
func RetryPause(earlierFailures int) time.Duration {
	return Doubled(100*time.Millisecond, time.Second, earlierFailures)
}

// AdaptiveTimeout is a timeout that follows the duration of the last call. It grows for a slow
// database, where a second call would only add load. It grows in steps, because the call after an
// unanswered one may be on a dead connection too.
type AdaptiveTimeout struct{ LastTook time.Duration }

// Limit is how long to wait for the next call.
func (t AdaptiveTimeout) Limit() time.Duration {
	return min(max(2*t.LastTook, storeOverdue), StoreTimeout)
}

// errorStreak is a series of consecutive errors. The zero value means no errors.
type errorStreak struct {
	since time.Time
	err   error
}

func (t *errorStreak) note(err error, now time.Time) {
	if t.err == nil {
		t.since = now
	}
	t.err = err
}

// storeStats is what the relay has measured of its store.
type storeStats struct {
	claims AdaptiveTimeout
	// bytes is how much a claim can transfer within longestClaim, which leaves most of the lease for
	// publishing.
	bytes, mostBytes int
	longestClaim     time.Duration

	claimErrors errorStreak
	// progressAt is when messages were last claimed or settled.
	progressAt   time.Time
	outage       failures
	recoverAfter time.Time
}

func newStoreStats(cfg Config) storeStats {
	most := max(cfg.MaxInFlightBytes/4, 1)
	return storeStats{bytes: min(firstClaimBytes, most), mostBytes: most, longestClaim: min(storeOverdue, cfg.Lease/3)}
}

func (l *storeStats) resize(bytes int) { l.bytes = min(max(bytes, leastClaimBytes), l.mostBytes) }
func (l *storeStats) shrink()          { l.resize(l.bytes / 4) }

func (l *storeStats) claimAnswered(b *Batch, bytes int, now time.Time) {
	if b.Kind == Peek {
		return // A peek only reads, so it does not show that claims work.
	}
	took := now.Sub(b.asked)
	l.claims.LastTook, l.claimErrors = took, errorStreak{}
	if b.size == 0 {
		return
	}
	l.progressAt = now
	if took > l.longestClaim {
		l.resize(int(0.75 * float64(bytes) * float64(l.longestClaim) / float64(took)))
	} else if took < l.longestClaim/2 && bytes >= l.bytes/2 {
		l.resize(2 * l.bytes)
	}
}

func (l *storeStats) claimFailed(b *Batch, err error, now time.Time) {
	if b.Kind != Peek {
		l.claimErrors.note(err, now)
	}
	if now.Sub(b.asked) >= storeOverdue {
		l.shrink()
	}
}

// StoreFailed says that the store cannot be used yet, so no claim will be made.
func (s *Scheduler) StoreFailed(err error, asked time.Time) { s.store.claimErrors.note(err, asked) }

// SettleFailed says that some of the batch's outcomes could not be stored yet.
func (b *Batch) SettleFailed(err error, now time.Time) { b.settleErrors.note(err, now) }

// ClaimTimeout is the least time that any call to the store should be given.
func (s *Scheduler) ClaimTimeout() time.Duration { return s.store.claims.Limit() }

// MayRecover reports whether to free expired claims now. After a long outage of the store, live relays
// first get a moment to renew their leases, so that their messages do not become suspects.
func (s *Scheduler) MayRecover(now time.Time) bool { return !now.Before(s.store.recoverAfter) }

// watchStore begins and ends the store's outage.
func (s *Scheduler) watchStore(now time.Time) {
	l := &s.store
	claims, settles := l.claimErrors, errorStreak{}
	for _, b := range s.batches {
		// While one claim waits for its commit, others can succeed by finding nothing, so empty claims
		// are no sign of health.
		silent := !b.answered && b.asked.After(l.progressAt) && (l.outage.reported || now.Sub(b.asked) >= max(storeSilence, l.claims.Limit()))
		if silent && claims.err == nil {
			claims = errorStreak{b.asked, errStoreSilence}
		}
		if settles.err == nil {
			settles = b.settleErrors
		}
	}
	worst := claims
	if worst.err == nil {
		worst = settles
	}
	if !l.outage.reported {
		l.outage.Outage = Outage{Route: TheStore, Err: worst.err, Began: worst.since}
	} else if worst.err != nil && !errors.Is(worst.err, errStoreSilence) {
		l.outage.Err = worst.err
	}
	l.outage.report(worst.err != nil && now.Sub(l.outage.Began) >= reportAfter, &s.next.Outages, now)
	if claims.err != nil && l.outage.reported && now.Sub(l.outage.Began) >= s.config.Lease/2 {
		l.recoverAfter = now.Add(storeOverdue)
	}
}
