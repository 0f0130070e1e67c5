package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
	"github.com/evtoutbox/outbox/stores/sqlite/internal/sqlitefile"
)

// SQLite may roll a transaction back by itself, unknown to database/sql. The
// savepoint goes with it, and so tells whether the mark is still there to commit.
const (
	enterHandlerSQL = "SAVEPOINT evtoutbox_handler"
	leaveHandlerSQL = "RELEASE evtoutbox_handler"
)

// lockedTries is the most times in a row to run a handler that finds a database locked.
const lockedTries = 3

// Handler makes a transport of a handler, for a relay on this inbox.
//
// The handler holds the file's write lock while it runs, so it should be short, and
// must write only through tx. When its context ends, the transaction is rolled back
// and the lock freed, whether or not the handler returns. Only a statement that was
// started without that context runs on to its end.
//
// A handler that returns SQLite's "database is locked" is run again, at no cost to its message's
// retry budget. After three tries, its topic counts as unavailable.
func (in *Inbox) Handler(handler evtoutbox.Handler[*sql.Tx]) evtoutbox.Transport {
	return evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		claim, ok := msg.Handle.(handle)
		if !ok || claim.names.kind != in.names.kind || !strings.EqualFold(claim.names.table, in.names.table) {
			return storekit.ForeignMessage(in.names.quoted(""))
		}
		for tries, began := 1, time.Now(); ; tries++ {
			err := in.handle(ctx, handler, claim, msg)
			if !isLocked(err) || errors.Is(err, evtoutbox.ErrPermanent) || errors.Is(err, evtoutbox.ErrUnavailable) {
				return err
			}
			if tries == lockedTries || time.Since(began) > lockTimeout || ctx.Err() != nil {
				return evtoutbox.Unavailable(err)
			}
		}
	})
}

func (in *Inbox) handle(ctx context.Context, handler evtoutbox.Handler[*sql.Tx], claim handle, msg evtoutbox.ClaimedMessage) error {
	db, tx, end, err := in.begin(ctx)
	if err != nil {
		return storekit.HandlerNotBegun(in.names.explain(err))
	}
	defer end()
	defer context.AfterFunc(ctx, end)()

	// Nothing else can write before the commit, so the mark can come first, and
	// a handler whose claim was lost never runs.
	if err := in.markDone(ctx, tx, claim, msg); err != nil {
		return err
	}
	if err := handler(ctx, tx, msg); err != nil {
		return err
	}
	if msg.Ordered() {
		defer in.searchCache.report(freed{keys: []string{msg.Key}})
	}
	return commitHandler(ctx, db.file, tx)
}

// begin returns a transaction that holds the write lock. Calling end, from any
// goroutine, rolls back what is left of it and passes the turn on.
func (in *Inbox) begin(ctx context.Context) (db *session, tx *sql.Tx, end func(), err error) {
	next, err := in.awaitTurn(ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	db, err = in.openSession(ctx)
	if err != nil {
		in.turns.endHandler(lockUse{})
		next()
		return nil, nil, nil, err
	}
	db.ctx = context.WithoutCancel(ctx)
	end = sync.OnceFunc(func() {
		if tx != nil {
			_ = tx.Rollback()
		}
		db.close()
		in.turns.endHandler(db.lockUse)
		next()
	})
	db.awaitLock(ctx, func() {
		// The caller sees to the deadline, so that only end rolls back.
		if tx, db.err = db.conn.BeginTx(db.ctx, nil); db.err == nil {
			if _, db.err = tx.ExecContext(db.ctx, in.names.sql(takeLockSQL)); db.err != nil {
				_ = tx.Rollback()
			}
		}
	})
	if db.err != nil {
		end()
	}
	return db, tx, end, db.err
}

func (in *Inbox) markDone(ctx context.Context, tx *sql.Tx, claim handle, msg evtoutbox.ClaimedMessage) error {
	db := in.names.join(context.WithoutCancel(ctx), tx)
	if db.exec(retainSQL, claim.seq, claim.token, milliseconds(in.retention)) == 0 && db.err == nil {
		return fmt.Errorf("%w: the handler was not run", evtoutbox.ErrClaimLost)
	}
	if msg.Ordered() {
		db.exec(unparkSQL, msg.Key) // The key moves on even if the relay dies before its Ack.
	}
	if db.run(enterHandlerSQL); db.err != nil {
		return storekit.HandlerNotBegun(in.names.explain(db.err))
	}
	return nil
}

func commitHandler(ctx context.Context, file *file, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, leaveHandlerSQL)
	if err == nil {
		err = file.commit(tx.Commit)
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		err = ctx.Err()
	case errors.Is(err, sql.ErrTxDone):
		return storekit.HandlerEndedTransaction()
	case strings.Contains(err.Error(), "no such savepoint"):
		return evtoutbox.Permanent(errors.New("the handler's transaction ended early, most likely at an error that it ignored, " +
			"so its later writes may have committed without marking the message as processed; it must return such errors"))
	case isLocked(err), errors.Is(err, sqlitefile.ErrNotReady): // Without WAL, a reader holds a lock.
		err = evtoutbox.Unavailable(err)
	}
	return fmt.Errorf("commit the handler's work: %w", err)
}
