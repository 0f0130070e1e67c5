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
func (s *table) read(ctx context.Context, work func(*session)) error {
	return s.readAmong(ctx, s.reads, work)
}

func (s *table) readAmong(ctx context.Context, readers semaphore, work func(*session)) error {
	if err := readers.lock(ctx); err != nil {
		return err
	}
	defer readers.unlock()
	withSession := s.withFewConnections
	if readers == s.scans {
		withSession = s.withSession
	}
	return withSession(ctx, func(db *session) {
		if db.file.readsUncommitted {
			db.pin("read_uncommitted", off)
		}
		db.whileLocked(ctx, func() { work(db) })
	})
}

// ask returns what work reads. An error begins with the name of the call.
func ask[T any](ctx context.Context, s *table, call string, work func(*session) T) (T, error) {
	return askAmong(ctx, s, s.reads, call, work)
}

// askByScan is ask for work that may read a whole table.
func askByScan[T any](ctx context.Context, s *table, call string, work func(*session) T) (T, error) {
	return askAmong(ctx, s, s.scans, call, work)
}

func askAmong[T any](ctx context.Context, s *table, readers semaphore, call string, work func(*session) T) (T, error) {
	var answer, none T
	if err := s.readAmong(ctx, readers, func(db *session) { answer = work(db) }); err != nil {
		return none, during(call, err)
	}
	return answer, nil
}

// write runs work, when this process's earlier writes are over, in a durable
// transaction that holds the write lock throughout. It sends BEGIN itself, because
// BeginTx takes the lock at once only if the database was opened to do so.
func (s *table) write(ctx context.Context, work func(*session)) error {
	return s.inTurn(ctx, s.awaitTurn, transaction(ctx, work))
}

func transaction(ctx context.Context, work func(*session)) func(*session) {
	return func(db *session) {
		// An interrupted COMMIT may or may not have happened, and the work is
		// short, so the context only cuts short the waits for a lock.
		db.ctx = context.WithoutCancel(ctx)
		if db.awaitLock(ctx, func() { db.beginImmediate(ctx) }); db.err != nil {
			return
		}
		committed := false
		defer func() {
			if !committed {
				db.restore("ROLLBACK")
			}
		}()
		if work(db); db.err != nil {
			return
		}
		db.err = db.file.commit(func() error {
			db.whileLocked(ctx, func() { db.run("COMMIT") }) // Without WAL, a commit has to wait for readers.
			return db.err
		})
		if committed = db.err == nil; !committed && db.onFailedCommit != nil {
			db.onFailedCommit()
		}
	}
}

// inTurn runs work when it is the table's turn to write, and has a rest follow.
func (s *table) inTurn(ctx context.Context, await func(context.Context) (func(), error), work func(*session)) error {
	next, err := await(ctx)
	if err != nil {
		return err
	}
	defer next()
	var use lockUse
	defer func() { s.turns.end(use.held(), use) }()
	return s.withFewConnections(ctx, func(db *session) {
		work(db)
		use = db.lockUse
	})
}

// awaitLock readies the session for a durable write, and repeats try until it gets the
// write lock. SQLite's own waiting backs off to ten tries a second, at which busy
// producers would keep a relay out.
func (db *session) awaitLock(ctx context.Context, try func()) {
	defer db.setPragma("busy_timeout", off)()
	began, waited, durable := time.Now(), time.Duration(0), false
	db.whileLocked(ctx, func() {
		if !storekit.Sleep(ctx, time.Until(nextTurn(time.Now(), waited))) {
			db.fail(ctx.Err())
		}
		if !durable {
			db.pinDurability()
			db.pinSecureDelete()
			durable = db.err == nil
		}
		if db.err == nil {
			try()
		}
		if db.err != nil { // Only refusals count as waiting: a busy machine is no sign of other relays.
			waited = time.Since(began)
		}
	})
	if db.err == nil {
		db.lockUse = lockUse{since: time.Now(), waited: waited}
	}
}

// beginImmediate takes the context because, on a shared cache, the driver waits for the
// lock by itself. The session must have no error.
func (db *session) beginImmediate(ctx context.Context) {
	if _, db.err = db.conn.ExecContext(ctx, "BEGIN IMMEDIATE"); db.err != nil && ctx.Err() != nil {
		_, _ = db.conn.ExecContext(db.ctx, "ROLLBACK") // It may have begun all the same.
	}
}

// whileLocked repeats try for as long as another connection's lock refuses it.
func (db *session) whileLocked(ctx context.Context, try func()) {
	for began := time.Now(); db.err == nil; {
		if try(); !isLocked(db.err) {
			return
		}
		waited := time.Since(began)
		if waited > lockTimeout {
			db.err = fmt.Errorf("%w; another connection has kept a transaction open for over %s", db.err, lockTimeout)
			return
		}
		pause := time.Millisecond + waited/500
		storekit.Sleep(ctx, pause/2+rand.N(pause))
		db.err = ctx.Err()
	}
}
