package sqlite

import (
	"context"
	"database/sql/driver"
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	// lockTimeout is how long a call waits for another writer.
	lockTimeout = 10 * time.Second

	// longestRest keeps one slow write from stalling the next.
	longestRest = 200 * time.Millisecond

	// A wait for the lock that is longer than crowdedWait is a sign of other relays.
	crowdedWait = 5 * time.Millisecond

	// restCycle does not divide the 100 ms at which a waiting producer retries.
	restCycle = 128 * time.Millisecond
)

// read runs work, which takes no write lock and may be run more than once.
func (s *Store) read(ctx context.Context, work func(*session) error) error {
	return s.withSession(ctx, func(db *session) error {
		return whileLocked(ctx, func() error { return work(db) })
	})
}

// exists lets a caller find that there is nothing to do without taking the
// write lock. The query returns one boolean.
func (s *Store) exists(ctx context.Context, template string, args ...any) (found bool, err error) {
	err = s.read(ctx, func(db *session) error { return db.query(template, args, []any{&found}, nil) })
	return found, err
}

// write runs work in a transaction that holds the write lock throughout.
//
// SQLite keeps no queue for that lock: a waiting producer sleeps and tries again,
// and would never get in between writes that came back to back. So each write is
// followed by a rest as long as itself.
func (s *Store) write(ctx context.Context, work func(*session) error) error {
	var rested time.Time
	select {
	case rested = <-s.turn:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { s.turn <- rested }()
	if err := sleep(ctx, time.Until(rested)); err != nil {
		return err
	}
	return s.withSession(ctx, func(db *session) error {
		began, waited := time.Now(), time.Duration(0)
		defer func() { rested = nextTurn(time.Now().Add(min(time.Since(began)-waited, longestRest)), waited) }()
		// An interrupted COMMIT may or may not have happened, and the work is
		// short, so the context only cuts short the waits for a lock.
		db.ctx = context.WithoutCancel(ctx)
		return db.transact(ctx, func(db *session) error {
			waited = time.Since(began)
			return work(db)
		})
	})
}

// nextTurn returns the first time from the given one at which a relay may try for
// the lock. Several relays would just fill each other's rests, so those that have
// had to wait sit out the second half of each cycle of the machine's clock, and
// thus rest together.
func nextTurn(from time.Time, waited time.Duration) time.Time {
	if phase := from.Sub(from.Truncate(restCycle)); waited > crowdedWait && phase >= restCycle/2 {
		return from.Add(restCycle - phase)
	}
	return from
}

// begin waits for the write lock.
func (db *session) begin(ctx context.Context) error {
	began := time.Now()
	return whileLocked(ctx, func() error {
		if err := sleep(ctx, time.Until(nextTurn(time.Now(), time.Since(began)))); err != nil {
			return err
		}
		return db.run("BEGIN IMMEDIATE")
	})
}

// transact sends BEGIN itself, because BeginTx takes the lock at once only if
// the database was opened to do so.
func (db *session) transact(ctx context.Context, work func(*session) error) error {
	// SQLite's own waiting backs off to ten tries a second, at which busy
	// producers would keep a relay out.
	var timeout int
	if err := db.query("PRAGMA busy_timeout", nil, []any{&timeout}, nil); err != nil {
		return err
	}
	if err := db.run("PRAGMA busy_timeout = 0"); err != nil {
		return err
	}
	defer db.restore(fmt.Sprintf("PRAGMA busy_timeout = %d", timeout))

	if err := db.begin(ctx); err != nil {
		return err
	}
	committed := false
	defer func() {
		if !committed {
			db.restore("ROLLBACK")
		}
	}()
	if err := work(db); err != nil {
		return err
	}
	// Without WAL, a commit has to wait for readers.
	err := whileLocked(ctx, func() error { return db.run("COMMIT") })
	committed = err == nil
	return err
}

// run executes SQL that is not a template.
func (db *session) run(sql string) error {
	_, err := db.conn.ExecContext(db.ctx, sql)
	return err
}

// restore puts the connection back as its owner had it, or else has the pool
// drop it.
func (db *session) restore(sql string) {
	if db.run(sql) != nil {
		_ = db.conn.Raw(func(any) error { return driver.ErrBadConn })
	}
}

// whileLocked repeats try for as long as another connection's lock refuses it.
func whileLocked(ctx context.Context, try func() error) error {
	for began := time.Now(); ; {
		err := try()
		if !isLocked(err) {
			return err
		}
		waited := time.Since(began)
		if waited > lockTimeout {
			return fmt.Errorf("%w; another connection has kept a transaction open for over %s", err, lockTimeout)
		}
		pause := time.Millisecond + waited/500
		if err := sleep(ctx, pause/2+rand.N(pause)); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, duration time.Duration) error {
	if duration > 0 {
		select {
		case <-time.After(duration):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
