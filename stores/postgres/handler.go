package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

const (
	// The message is marked as done after the handler returns. So a handler that hangs holds no lock
	// on its message, which can be recovered as usual. The mark then matches no row.
	markDoneSQL = markPublishedSQL + " WHERE id = convert_from($2::bytea, {encoding}) AND claim = $1::uuid"

	// The handler's own statements have finished, so this setting does not affect them.
	beforeMarkSQL = "SET LOCAL enable_seqscan = off"

	// It returns a row if row-level security applies. A queryFunc reads three columns.
	findRowSecuritySQL = "SELECT '', '', '' WHERE row_security_active({outbox text})"
)

// Handler makes a transport of a handler, for a relay on this inbox. The handler
// runs in a transaction on the inbox's pool. For a stricter isolation level, let its
// first statement be SET TRANSACTION. After a serialization failure or a deadlock
// it is run again at once, which counts as no failure.
func (in *Inbox) Handler(handler evtoutbox.Handler[pgx.Tx]) evtoutbox.Transport {
	return in.transport(func(ctx context.Context, msg evtoutbox.ClaimedMessage, token string) error {
		conn, release, err := in.borrow(ctx)
		if err != nil {
			return storekit.HandlerNotBegun(err)
		}
		defer release()
		return rerunConflicts(ctx, func() error {
			tx, err := conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: "BEGIN;" + deadlineSQL(ctx)})
			if err != nil {
				return storekit.HandlerNotBegun(err)
			}
			defer tx.Rollback(ctx)
			if err := handler(ctx, tx, msg); err != nil {
				return handlerFailed(ctx, err, tx.Rollback(ctx))
			}
			mark, marked := trip{names: in.names}, 0
			mark.Queue(beforeMarkSQL)
			mark.queue(markDoneSQL, token, []byte(msg.ID), in.retention).Exec(countInto(&marked))
			err = tx.SendBatch(ctx, &mark.Batch).Close()
			return in.commitIfMarked(ctx, marked > 0, err, queryPgx(ctx, tx), func() error { return tx.Commit(ctx) })
		})
	})
}

// HandlerSQL is [Inbox.Handler] for database/sql. The handler runs in a transaction
// on db, which must reach the inbox's database, and should not draw on its pool.
func (in *Inbox) HandlerSQL(db *sql.DB, handler evtoutbox.Handler[*sql.Tx]) evtoutbox.Transport {
	return in.transport(func(ctx context.Context, msg evtoutbox.ClaimedMessage, token string) error {
		return rerunConflicts(ctx, func() error {
			tx, err := db.BeginTx(ctx, nil)
			if err != nil {
				return storekit.HandlerNotBegun(err)
			}
			defer tx.Rollback()
			if _, err := tx.ExecContext(ctx, deadlineSQL(ctx)); err != nil {
				return storekit.HandlerNotBegun(err)
			}
			if err := handler(ctx, tx, msg); err != nil {
				return handlerFailed(ctx, err, tx.Rollback())
			}
			var marked int64
			result, err := tx.ExecContext(ctx, beforeMarkSQL)
			if err == nil {
				result, err = tx.ExecContext(ctx, in.names.sql(markDoneSQL), token, []byte(msg.ID), fmt.Sprintf("%d microseconds", in.retention.Microseconds()))
			}
			if err == nil {
				marked, err = result.RowsAffected()
			}
			return in.commitIfMarked(ctx, marked > 0, err, querySQL(ctx, tx), tx.Commit)
		})
	})
}

// transport refuses a message that was not claimed from this inbox.
func (in *Inbox) transport(handle func(ctx context.Context, msg evtoutbox.ClaimedMessage, token string) error) evtoutbox.Transport {
	return evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		from, ok := msg.Handle.(*claim)
		if !ok || from.names.qualified("") != in.names.qualified("") || from.names.kind != in.names.kind {
			return storekit.ForeignMessage(in.names.qualified(""))
		}
		return handle(ctx, msg, from.token)
	})
}

// rerunConflicts repeats a transaction after a serialization failure or a deadlock, which is not the
// message's fault. After maxRuns, the error counts as an ordinary failure.
func rerunConflicts(ctx context.Context, transaction func() error) error {
	const (
		maxRuns      = 100
		longestPause = 50 * time.Millisecond
	)
	for run := 1; ; run++ {
		err := transaction()
		lost := sqlState(err) == "40001" || sqlState(err) == "40P01" // serialization_failure, deadlock_detected
		if !lost || run == maxRuns || errors.Is(err, evtoutbox.ErrPermanent) {
			return err
		}
		// Without a random pause, the same transactions would meet again.
		if !storekit.Sleep(ctx, rand.N(min(time.Duration(run*run)*time.Millisecond, longestPause))) { //nolint:gosec // It need not be unpredictable.
			return err
		}
	}
}

// borrow takes a connection for a handler. If the handler still holds the connection a second after
// its context ended, the socket is closed and the slot is freed. Otherwise a few hung handlers would
// block all others for good.
func (in *Inbox) borrow(ctx context.Context) (conn *pgx.Conn, release func(), err error) {
	select {
	case in.handlerSlots <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	pooled, err := in.connections.acquire(ctx)
	if err != nil {
		<-in.handlerSlots
		return nil, nil, err
	}
	conn = pooled.Conn.Conn()
	socket := conn.PgConn().Conn()
	var once sync.Once
	cut := func() {
		pooled.keep()
		_ = socket.Close() // Unlike the connection, this is safe from any goroutine.
		<-in.handlerSlots
	}
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, func() { once.Do(cut) }) })
	return conn, func() {
		stop()
		once.Do(func() {
			pooled.release()
			<-in.handlerSlots
		})
	}, nil
}

// deadlineSQL makes the server end the transaction of a frozen process, whose locks would keep the
// message's next handler waiting.
func deadlineSQL(ctx context.Context) string {
	deadline, ok := ctx.Deadline()
	if !ok {
		return ";"
	}
	// The timeout is a little late, so that a live handler sees its context end first.
	milliseconds := min(max(time.Until(deadline).Milliseconds(), 0)+500, math.MaxInt32)
	return fmt.Sprintf("SET LOCAL statement_timeout = %[1]d; SET LOCAL idle_in_transaction_session_timeout = %[1]d", milliseconds)
}

// handlerFailed returns what to report of a handler's error, given the rollback's.
func handlerFailed(ctx context.Context, err, rollbackErr error) error {
	if endedByHandler(ctx, rollbackErr) {
		return errors.Join(storekit.HandlerEndedTransaction(), err)
	}
	return classifyHandlerError(ctx, err)
}

func endedByHandler(ctx context.Context, err error) bool {
	return ctx.Err() == nil && (errors.Is(err, pgx.ErrTxClosed) || errors.Is(err, sql.ErrTxDone))
}

func (in *Inbox) commitIfMarked(ctx context.Context, marked bool, err error, query queryFunc, commit func() error) error {
	switch {
	case endedByHandler(ctx, err):
		return storekit.HandlerEndedTransaction()
	case err != nil:
		return classifyHandlerError(ctx, fmt.Errorf("mark the message as done: %w", err))
	case !marked:
		// The handler's role may not be the relay's.
		if hidden, _ := query(in.names.sql(findRowSecuritySQL)); len(hidden) > 0 {
			return evtoutbox.Unavailable(fmt.Errorf("%w: mark the message as done: %s", evtoutbox.ErrSetup, rowSecurityRemedy))
		}
		return fmt.Errorf("%w: the handler's work was rolled back", evtoutbox.ErrClaimLost)
	}
	return classifyHandlerError(ctx, during("commit the handler's work", commit()))
}

// classifyHandlerError reports a server shutdown as an outage, which uses none of the message's
// retries. A broken connection is not treated so, since the handler or another service may have caused
// it. If the database is down, the next attempt fails to begin.
func classifyHandlerError(ctx context.Context, err error) error {
	if ctx.Err() == nil && strings.HasPrefix(sqlState(err), "57P0") { // shutdown, crash, starting up
		return evtoutbox.Unavailable(err)
	}
	return err
}
