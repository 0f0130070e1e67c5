package sqlite

import "context"

const (
	expiredSQL = "SELECT token FROM {claims} WHERE lease_until < {now} - ?1"

	// ?2 is 1 for a claim that was never tried. Otherwise the start stays counted, as a crash.
	freeSQL = `
UPDATE {outbox} INDEXED BY {claimed index} SET state = 'ready', claim = NULL, started = started - ?2
WHERE state = 'claimed' AND claim = ?1`
)

// RecoverStuck implements [evtoutbox.Store].
func (s *table) RecoverStuck(ctx context.Context) (int, error) {
	count, err := s.freeExpired(ctx)
	if err == nil {
		err = s.giveBackInDoubt(ctx)
	}
	if err == nil {
		err = s.upkeep(ctx)
	}
	if err != nil {
		return 0, during("recover stuck claims", err)
	}
	return count, nil
}

func (s *table) freeExpired(ctx context.Context) (count int, err error) {
	var expired []int64
	if err := s.read(ctx, func(db *session) { expired = values[int64](db, expiredSQL, 0) }); err != nil || len(expired) == 0 {
		return 0, err
	}
	defer s.searchCache.report(freed{anything: true})
	err = s.write(ctx, func(db *session) {
		if token := s.inDoubt.Load(); token != nil {
			db.free(*token, true)
		}
		// This looks again under the lock, since a lease may have been renewed.
		for _, token := range values[int64](db, expiredSQL, milliseconds(s.turns.leaseGrace())) {
			count += db.free(token, false)
		}
	})
	return count, err
}

// giveBackInDoubt undoes a claim that nobody holds, so that it does not count as a crash.
// It tries again at each call until that has been committed.
func (s *table) giveBackInDoubt(ctx context.Context) error {
	token := s.inDoubt.Load()
	if token == nil {
		return nil
	}
	if err := s.write(ctx, func(db *session) { db.free(*token, true) }); err != nil {
		return during("give back a claim whose commit failed", err)
	}
	s.searchCache.report(freed{anything: true})
	s.inDoubt.CompareAndSwap(token, nil)
	return nil
}

// free ends a claim and returns the number of its messages. It does nothing a second time.
func (db *session) free(token int64, untried bool) int {
	count := db.exec(freeSQL, token, untried)
	db.exec(endClaimSQL, token)
	return count
}

// sweepPosition is where upkeep goes on from, among parked keys, shelved topics and IDs.
type sweepPosition struct {
	key, topic string
	id         any
}

// strayStep is small, since every recovery and every PublishOnce pays for it.
const strayStep = 100

// upkeep takes one bounded step of each search for what no claim would find, round and
// round the table.
func (s *table) upkeep(ctx context.Context) error {
	var (
		from, next = s.swept.Load(), &sweepPosition{}
		found      misplaced
		shelves    []shelf
	)
	err := s.read(ctx, func(db *session) {
		found.strays, next.id = db.findStrays(from.id, strayStep)
		found.strays = append(found.strays, values[int64](db, findOrphansSQL)...)
		found.cleared = values[int64](db, findClearedSQL)
		found.strandedKeys, next.key = db.findStrandedKeys(from.key)
		shelves, next.topic = db.listShelves(from.topic, shelvesStep)
	})
	if err == nil {
		err = s.mend(ctx, found)
	}
	if err != nil {
		return err
	}
	listed, err := s.sweepSome(ctx, shelves)
	if !listed {
		next.topic = from.topic
	}
	s.swept.Store(next)
	return err
}
