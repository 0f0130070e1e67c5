package postgres

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/evtoutbox/outbox/storekit"
)

// An operator's transaction may need a row that a producer's open cancel has locked, or a table that
// pg_dump has locked. While it waited, its own locks would block relays. So it rolls back after a
// short wait and tries again, which also makes it the loser of any deadlock.

const brieflySQL = "SET LOCAL lock_timeout = '100ms'"

func (s *table) transactWithLockRetry(ctx context.Context, queue func(*trip)) error {
	return retryWhileLocked(ctx, func() error {
		return s.transact(ctx, func(t *trip) {
			t.Queue(brieflySQL)
			queue(t)
		})
	})
}

func retryWhileLocked(ctx context.Context, transaction func() error) error {
	began := time.Now()
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := transaction()
		if sqlState(err) != "55P03" { // lock_not_available
			return err
		}
		if time.Since(began) > time.Minute || !storekit.Sleep(ctx, pause) {
			return fmt.Errorf("%w; another transaction has a lock that this needs, so let it end and try again", cmp.Or(ctx.Err(), err))
		}
	}
}
