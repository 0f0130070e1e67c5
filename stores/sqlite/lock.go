package sqlite

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/evtoutbox/outbox/storekit"
)

// lockTimeout is how long a call waits for another writer.
const lockTimeout = 10 * time.Second

// read runs work, which takes no write lock and may be run more than once.
func (s *table) read(ctx context.Context, work func(*session) error) error {
	return s.withSession(ctx, func(db *session) error {
		if db.file.readsUncommitted {
			if err := db.pin("read_uncommitted", func(int) int { return 0 }); err != nil {
				return err
			}
		}
		return whileLocked(ctx, func() error { return work(db) })
	})
}

// write runs work, when this process's earlier writes are over, in a durable
// transaction that holds the write lock throughout.
func (s *table) write(ctx context.Context, work func(*session) error) error {
	if err := s.turns.take(ctx); err != nil {
		return err
	}
	var use lockUse
	defer func() { s.turns.endWrite(use) }()
	return s.withSession(ctx, func(db *session) error {
		// An interrupted COMMIT may or may not have happened, and the work is
		// short, so the context only cuts short the waits for a lock.
		db.ctx = context.WithoutCancel(ctx)
		defer func() { use = db.lockUse }()
		return db.transact(ctx, work)
	})
}

// awaitLock readies the session for a durable write, and repeats try until it gets the
// write lock. SQLite's own waiting backs off to ten tries a second, at which busy
// producers would keep a relay out.
func (db *session) awaitLock(ctx context.Context, try func() error) error {
	undo, err := db.setPragma("busy_timeout", func(int) int { return 0 })
	if err != nil {
		return err
	}
	defer undo()
	// Only refusals count as waiting: a busy machine is no sign of other relays.
	began, waited, durable := time.Now(), time.Duration(0), false
	err = whileLocked(ctx, func() error {
		if !storekit.Sleep(ctx, time.Until(nextTurn(time.Now(), waited))) {
			return ctx.Err()
		}
		var err error
		if !durable {
			err = db.pinDurability()
		}
		if durable = err == nil; durable {
			err = try()
		}
		if err != nil {
			waited = time.Since(began)
		}
		return err
	})
	if err == nil {
		db.lockUse = lockUse{since: time.Now(), waited: waited}
	}
	return err
}

// transact sends BEGIN itself, because BeginTx takes the lock at once only if
// the database was opened to do so.
func (db *session) transact(ctx context.Context, work func(*session) error) error {
	if err := db.awaitLock(ctx, func() error { return db.beginImmediate(ctx) }); err != nil {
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
	err := db.commit(func() error {
		// Without WAL, a commit has to wait for readers.
		return whileLocked(ctx, func() error { return db.run("COMMIT") })
	})
	if committed = err == nil; !committed && db.onFailedCommit != nil {
		db.onFailedCommit()
	}
	return err
}

// beginImmediate takes the context because, on a shared cache, the driver waits for the
// lock by itself.
func (db *session) beginImmediate(ctx context.Context) error {
	_, err := db.conn.ExecContext(ctx, "BEGIN IMMEDIATE")
	if err != nil && ctx.Err() != nil {
		_ = db.run("ROLLBACK") // It may have begun all the same.
	}
	return err
}

// commit calls send, unless the file has been replaced since the session was opened.
func (db *session) commit(send func() error) error {
	err := db.file.watch.Check()
	if err == nil {
		err = send()
		_ = db.file.watch.Check() // The commit may have started the log again.
	}
	return err
}

// run executes SQL that is not a template.
func (db *session) run(sql string) error {
	_, err := db.conn.ExecContext(db.ctx, sql)
	return err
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
		if !storekit.Sleep(ctx, pause/2+rand.N(pause)) {
			return ctx.Err()
		}
	}
}
