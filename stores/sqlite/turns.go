package sqlite

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/storekit"
)

const (
	// longestRest keeps one slow write from stalling the next.
	longestRest = 200 * time.Millisecond

	// shortestRest is about the least that a timer can measure. Shorter rests are
	// saved up.
	shortestRest = 2 * time.Millisecond

	// A wait for the lock that is longer than contendedWait is a sign of other relays.
	contendedWait = 5 * time.Millisecond

	// restCycle does not divide the 100 ms at which a waiting producer retries.
	restCycle = 128 * time.Millisecond

	// renewalTime is what a live relay needs to renew its leases once it can write.
	renewalTime = 2 * time.Second
)

// turns lets the writers of one database go one at a time, in the order in which they
// came. So whatever waited during one handler goes before the next handler.
//
// SQLite keeps no queue for its lock: a waiting producer sleeps and tries again,
// and would never get in between writes that came back to back. So writes are
// followed by rests.
type turns struct {
	taken semaphore

	// The rest belongs to whoever has the turn.
	restUntil              time.Time
	restOwed               time.Duration
	stallBegan, stallEnded time.Time // The last handler that held the lock for long.
}

// lockUse says since when the write lock has been held, and after what wait. It is
// zero if the lock was not got.
type lockUse struct {
	since  time.Time
	waited time.Duration
}

func (u lockUse) held() time.Duration {
	if u.since.IsZero() {
		return 0
	}
	return time.Since(u.since)
}

// semaphore lets in as many as it has room for, in the order in which they came. A context
// can stop the wait.
type semaphore chan struct{}

func (m semaphore) lock(ctx context.Context) error {
	if ctx.Err() == nil {
		select {
		case m <- struct{}{}:
			return nil
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (m semaphore) unlock() { <-m }

func (t *turns) take(ctx context.Context) error {
	err := t.taken.lock(ctx)
	if err == nil && !storekit.Sleep(ctx, time.Until(t.restUntil)) {
		t.taken.unlock()
		return ctx.Err()
	}
	return err
}

// awaitTurn lets only one of the table's writers wait for the database's turn, so that tables
// take turns, and a busy one delays another by a single write. Call next after the turn has ended.
func (s *table) awaitTurn(ctx context.Context) (next func(), _ error) {
	if err := s.writers.lock(ctx); err != nil {
		return nil, err
	}
	if err := s.turns.take(ctx); err != nil {
		s.writers.unlock()
		return nil, err
	}
	return s.writers.unlock, nil
}

// awaitFirstTurn does not wait behind the table's other writers, each of which might wait
// for a handler of another table.
func (s *table) awaitFirstTurn(ctx context.Context) (next func(), _ error) {
	return func() {}, s.turns.take(ctx)
}

// end gives up the turn. The store's own writes rest for as long as they held the lock.
func (t *turns) end(rest time.Duration, use lockUse) {
	from := time.Now()
	if t.restOwed += rest; t.restOwed >= shortestRest {
		from, t.restOwed = from.Add(min(t.restOwed, longestRest)), 0
	}
	t.restUntil = nextTurn(from, use.waited)
	t.taken.unlock()
}

// endHandler rests for less, since a handler is the service's own work and not upkeep
// beside it.
func (t *turns) endHandler(use lockUse) {
	if use.held() > longestRest {
		t.stallBegan, t.stallEnded = use.since, time.Now()
	}
	t.end(use.held()/4, use)
}

// leaseGrace is how long a lease must have been expired before it is freed. No lease can be
// renewed while a handler runs, so a lease that expired meanwhile may be a live relay's.
func (t *turns) leaseGrace() time.Duration {
	if time.Since(t.stallEnded) > renewalTime {
		return 0
	}
	return time.Since(t.stallBegan)
}

// nextTurn returns the first time from the given one at which a relay may try for
// the lock. Several relays would just fill each other's rests, so those that have
// had to wait sit out the second half of each cycle of the machine's clock, and
// thus rest together.
func nextTurn(from time.Time, waited time.Duration) time.Time {
	if phase := from.Sub(from.Truncate(restCycle)); waited > contendedWait && phase >= restCycle/2 {
		return from.Add(restCycle - phase)
	}
	return from
}
