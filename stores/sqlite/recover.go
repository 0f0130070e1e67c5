package sqlite

import (
	"context"
	"fmt"
	"time"
)

const (
	expiredSQL = "SELECT token FROM {claims} WHERE lease_until < {now} - ?1"

	// The start stays counted, which is what makes a message interrupted.
	freeSQL = "UPDATE {outbox} INDEXED BY {claimed index} SET state = 'ready', claim = NULL WHERE state = 'claimed' AND claim = ?1"

	giveBackSQL = `
UPDATE {outbox} INDEXED BY {claimed index} SET state = 'ready', claim = NULL, started = started - 1
WHERE state = 'claimed' AND claim = ?1`
)

// RecoverStuck implements [evtoutbox.Store].
func (s *table) RecoverStuck(ctx context.Context) (int, error) {
	var (
		expired  []int64
		stranded []string
		count    int
	)
	err := s.read(ctx, func(db *session) (err error) {
		if expired, err = values[int64](db, expiredSQL, 0); err == nil {
			stranded, err = s.strandedKeys(db)
		}
		return err
	})
	if err == nil && len(expired)+len(stranded) > 0 {
		err = s.write(ctx, func(db *session) (err error) {
			if err := giveBack(db, s.doubtful.Load()); err != nil {
				return err
			}
			if count, err = freeExpired(db, s.turns.leaseGrace()); err != nil {
				return err
			}
			return unpark(db, stranded)
		})
		s.finder.report(freed{keys: stranded, anything: len(expired) > 0})
	}
	if err == nil {
		err = s.giveBackDoubtful(ctx)
	}
	if err == nil {
		err = s.mendSome(ctx)
	}
	if err == nil {
		err = s.sweepSome(ctx)
	}
	if err != nil {
		return 0, fmt.Errorf("recover stuck claims: %w", err)
	}
	return count, nil
}

// giveBackDoubtful undoes a claim that nobody holds, so that it does not count as a crash.
// It tries again at each call until that has been committed.
func (s *table) giveBackDoubtful(ctx context.Context) error {
	token := s.doubtful.Load()
	if token == nil {
		return nil
	}
	if err := s.write(ctx, func(db *session) error { return giveBack(db, token) }); err != nil {
		return fmt.Errorf("give back a claim whose commit failed: %w", err)
	}
	s.finder.report(freed{anything: true})
	s.doubtful.CompareAndSwap(token, nil)
	return nil
}

// giveBack does nothing with a nil token, or a second time.
func giveBack(db *session, token *int64) error {
	if token == nil {
		return nil
	}
	_, err := db.exec(giveBackSQL, *token)
	if err == nil {
		_, err = db.exec(endClaimSQL, *token)
	}
	return err
}

// freeExpired looks again under the lock, since a lease may have been renewed.
func freeExpired(db *session, grace time.Duration) (freed int, err error) {
	expired, err := values[int64](db, expiredSQL, milliseconds(grace))
	if err != nil {
		return 0, err
	}
	for _, token := range expired {
		count, err := db.exec(freeSQL, token)
		if err != nil {
			return 0, err
		}
		if _, err := db.exec(endClaimSQL, token); err != nil {
			return 0, err
		}
		freed += count
	}
	return freed, nil
}
