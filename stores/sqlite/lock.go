package sqlite

import (
	"context"
	"database/sql/driver"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/evtoutbox/outbox/internal/sleep"
)

// lockTimeout is how long a call waits for another writer.
const lockTimeout = 10 * time.Second

// read runs work, which takes no write lock and may be run more than once.
func (s *table) read(ctx context.Context, work func(*session) error) error {
	return s.withSession(ctx, func(db *session) error {
		return whileLocked(ctx, func() error { return work(db) })
	})
}

// exists lets a caller find that there is nothing to do without taking the
// write lock. The query returns one boolean.
func (s *table) exists(ctx context.Context, template string, args ...any) (found bool, err error) {
	err = s.read(ctx, func(db *session) error { return db.query(template, args, []any{&found}, nil) })
	return found, err
}

// write runs work in a transaction that holds the write lock throughout.
func (s *table) write(ctx context.Context, work func(*session) error) error {
	return s.inTurn(ctx, func(db *session) error { return db.transact(ctx, work) })
}

// inTurn runs work, which writes once, when this process's earlier writes are over.
func (s *table) inTurn(ctx context.Context, work func(*session) error) error {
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
		return work(db)
	})
}

// awaitLock repeats try until it gets the write lock. SQLite's own waiting backs
// off to ten tries a second, at which busy producers would keep a relay out.
func (db *session) awaitLock(ctx context.Context, try func() error) error {
	undo, err := db.setPragma("busy_timeout", func(int) int { return 0 })
	if err != nil {
		return err
	}
	defer undo()
	// Only refusals count as waiting: a busy machine is no sign of other relays.
	began, waited := time.Now(), time.Duration(0)
	err = whileLocked(ctx, func() error {
		if !sleep.For(ctx, time.Until(nextTurn(time.Now(), waited))) {
			return ctx.Err()
		}
		err := try()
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

// setPragma changes one of the connection's settings until undo is called.
func (db *session) setPragma(name string, change func(int) int) (undo func(), err error) {
	var old int
	if err := db.query("PRAGMA "+name, nil, []any{&old}, nil); err != nil || change(old) == old {
		return func() {}, err
	}
	set := func(value int) string { return fmt.Sprintf("PRAGMA %s = %d", name, value) }
	return func() { db.restore(set(old)) }, db.run(set(change(old)))
}

// transact sends BEGIN itself, because BeginTx takes the lock at once only if
// the database was opened to do so.
func (db *session) transact(ctx context.Context, work func(*session) error) error {
	if err := db.awaitLock(ctx, func() error { return db.run("BEGIN IMMEDIATE") }); err != nil {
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
		db.closeStatements()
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
		if !sleep.For(ctx, pause/2+rand.N(pause)) {
			return ctx.Err()
		}
	}
}
