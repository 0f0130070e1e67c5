package schedule

import (
	"errors"
	"fmt"
	"time"
)

// A connection that has died may never say so, and looks just like a slow database.
const (
	// StoreTimeout bounds every call to a store.
	StoreTimeout = 10 * time.Second
	// storeOverdue is when another connection is worth a try.
	storeOverdue = 2 * time.Second
	// storeSilence is when a claim that has had no answer is held against the store.
	storeSilence = 4 * time.Second

	// The first claim must fit a slow link, and the smallest still holds a batch of small messages.
	firstClaimBytes, leastClaimBytes = 1 << 20, 128 << 10
)

var errStoreSilence = fmt.Errorf("the store %w a claim for several seconds", ErrNoAnswer)

// RetryPause is the wait after a store's error that follows so many others.
func RetryPause(earlierFailures int) time.Duration {
	return Doubled(100*time.Millisecond, time.Second, earlierFailures)
}

// AdaptiveTimeout says when a call is overdue, from how long the last of its kind took.
// It grows with a slow database, which a second call would only load, but by steps,
// since the call after one that went unanswered may be on a dead connection too.
type AdaptiveTimeout struct{ LastTook time.Duration }

// Limit is how long to wait for the next call.
func (t AdaptiveTimeout) Limit() time.Duration {
	return min(max(2*t.LastTook, storeOverdue), StoreTimeout)
}

// trouble is a run of errors. The zero value is none.
type trouble struct {
	since time.Time
	err   error
}

func (t *trouble) note(err error, now time.Time) {
	if t.err == nil {
		t.since = now
	}
	t.err = err
}

// storeLink is what the relay has measured of its store.
type storeLink struct {
	claims AdaptiveTimeout
	// bytes is what a claim can bring within longestClaim, which leaves most of its lease.
	bytes, mostBytes int
	longestClaim     time.Duration

	claimTrouble trouble
	// progressAt is when messages were last claimed or settled.
	progressAt   time.Time
	outage       failures
	recoverAfter time.Time
}

func newStoreLink(cfg Config) storeLink {
	most := max(cfg.MaxInFlightBytes/4, 1)
	return storeLink{bytes: min(firstClaimBytes, most), mostBytes: most, longestClaim: min(storeOverdue, cfg.Lease/3)}
}

func (l *storeLink) resize(bytes int) { l.bytes = min(max(bytes, leastClaimBytes), l.mostBytes) }
func (l *storeLink) shrink()          { l.resize(l.bytes / 4) }

func (l *storeLink) claimAnswered(b *Batch, bytes int, now time.Time) {
	if b.Kind == Peek {
		return // It only reads, so it proves little.
	}
	took := now.Sub(b.asked)
	l.claims.LastTook, l.claimTrouble = took, trouble{}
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

func (l *storeLink) claimFailed(b *Batch, err error, now time.Time) {
	if b.Kind != Peek {
		l.claimTrouble.note(err, now)
	}
	if now.Sub(b.asked) >= storeOverdue {
		l.shrink()
	}
}

// StoreFailed says that the store cannot be used yet, so no claim will be made.
func (s *Scheduler) StoreFailed(err error, asked time.Time) { s.link.claimTrouble.note(err, asked) }

// SettleFailed says that some of the batch's outcomes could not be stored yet.
func (b *Batch) SettleFailed(err error, now time.Time) { b.settleTrouble.note(err, now) }

// ClaimTimeout is the least time that any call to the store should be given.
func (s *Scheduler) ClaimTimeout() time.Duration { return s.link.claims.Limit() }

// MayRecover reports whether to free expired claims. After the store has been away for
// long, live relays get a moment to renew theirs first, so that no crash is counted.
func (s *Scheduler) MayRecover(now time.Time) bool { return !now.Before(s.link.recoverAfter) }

// watchStore begins and ends the store's outage.
func (s *Scheduler) watchStore(now time.Time) {
	l := &s.link
	claims, settles := l.claimTrouble, trouble{}
	for _, b := range s.batches {
		// Beside a claim that waits for its commit, others succeed by finding nothing.
		silent := !b.answered && b.asked.After(l.progressAt) && (l.outage.reported || now.Sub(b.asked) >= max(storeSilence, l.claims.Limit()))
		if silent && claims.err == nil {
			claims = trouble{b.asked, errStoreSilence}
		}
		if settles.err == nil {
			settles = b.settleTrouble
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
