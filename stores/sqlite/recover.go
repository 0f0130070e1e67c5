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
)

// RecoverStuck implements [evtoutbox.Store].
func (s *table) RecoverStuck(ctx context.Context) (int, error) {
	var (
		expired  []int64
		stranded []string
		freed    int
	)
	err := s.read(ctx, func(db *session) (err error) {
		if expired, err = values[int64](db, expiredSQL, 0); err == nil {
			stranded, err = s.strandedKeys(db)
		}
		return err
	})
	if err == nil && len(expired)+len(stranded) > 0 {
		err = s.write(ctx, func(db *session) (err error) {
			if freed, err = freeExpired(db, s.turns.leaseGrace()); err != nil {
				return err
			}
			return unpark(db, stranded)
		})
	}
	if err == nil {
		err = s.mendSome(ctx)
	}
	if err != nil {
		return 0, fmt.Errorf("recover stuck claims: %w", err)
	}
	return freed, nil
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
