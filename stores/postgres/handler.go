package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/storekit"
)

const (
	// The mark comes last, so a handler that hangs has no lock on its message, which
	// can be recovered as usual. The mark then finds it gone.
	markDoneSQL = markPublishedSQL + " WHERE id = $2::text AND claim = $1::uuid"

	// The handler's own statements are over by now, and do not feel this.
	markByIndexSQL = "SET LOCAL enable_seqscan = off"
)

// Handler makes a transport of a handler, for a relay on this inbox. The handler
// runs in a transaction on the inbox's pool. For a stricter isolation level, let its
// first statement be SET TRANSACTION.
func (in *Inbox) Handler(handler evtoutbox.Handler[pgx.Tx]) evtoutbox.Transport {
	return evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		token, err := in.tokenOf(msg)
		if err != nil {
			return err
		}
		select {
		case in.connections <- struct{}{}:
			defer func() { <-in.connections }()
		case <-ctx.Done():
			return storekit.HandlerNotBegun(ctx.Err())
		}
		tx, err := in.pool.BeginTx(ctx, pgx.TxOptions{BeginQuery: "BEGIN;" + deadlineSQL(ctx)})
		if err != nil {
			return storekit.HandlerNotBegun(err)
		}
		defer tx.Rollback(ctx) //nolint:errcheck // If this fails, pgx closes the connection.
		if err := handler(ctx, tx, msg); err != nil {
			return classifyHandlerError(ctx, err)
		}
		var (
			batch  pgx.Batch
			marked int64
		)
		batch.Queue(markByIndexSQL)
		batch.Queue(in.names.sql(markDoneSQL), token, msg.ID, in.retention).Exec(countInto(&marked))
		err = tx.SendBatch(ctx, &batch).Close()
		return commitIfMarked(ctx, marked, err, func() error { return tx.Commit(ctx) })
	})
}

// HandlerSQL is [Inbox.Handler] for database/sql. The handler runs in a transaction
// on db, which must reach the inbox's database, and should not draw on its pool.
func (in *Inbox) HandlerSQL(db *sql.DB, handler evtoutbox.Handler[*sql.Tx]) evtoutbox.Transport {
	retention := fmt.Sprintf("%d microseconds", in.retention.Microseconds())
	return evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		token, err := in.tokenOf(msg)
		if err != nil {
			return err
		}
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return storekit.HandlerNotBegun(err)
		}
		defer tx.Rollback() //nolint:errcheck // If this fails, database/sql drops the connection.
		if _, err := tx.ExecContext(ctx, deadlineSQL(ctx)); err != nil {
			return storekit.HandlerNotBegun(err)
		}
		if err := handler(ctx, tx, msg); err != nil {
			return classifyHandlerError(ctx, err)
		}
		var marked int64
		result, err := tx.ExecContext(ctx, markByIndexSQL)
		if err == nil {
			result, err = tx.ExecContext(ctx, in.names.sql(markDoneSQL), token, msg.ID, retention)
		}
		if err == nil {
			marked, err = result.RowsAffected()
		}
		return commitIfMarked(ctx, marked, err, tx.Commit)
	})
}

func (in *Inbox) tokenOf(msg evtoutbox.ClaimedMessage) (string, error) {
	claim, ok := msg.Handle.(*batch)
	if !ok || claim.store.names.qualified("") != in.names.qualified("") || claim.store.names.kind != in.names.kind {
		return "", storekit.ForeignMessage(in.names.qualified(""))
	}
	return claim.token, nil
}

// deadlineSQL has the server end the transaction of a process that froze, whose
// locks would keep the message's next handler waiting.
func deadlineSQL(ctx context.Context) string {
	deadline, ok := ctx.Deadline()
	if !ok {
		return ";"
	}
	// A little late, so that a live handler hears of it from its context first.
	milliseconds := min(max(time.Until(deadline).Milliseconds(), 0)+500, math.MaxInt32)
	return fmt.Sprintf("SET LOCAL statement_timeout = %[1]d; SET LOCAL idle_in_transaction_session_timeout = %[1]d", milliseconds)
}

func commitIfMarked(ctx context.Context, marked int64, err error, commit func() error) error {
	switch {
	case ctx.Err() == nil && (errors.Is(err, pgx.ErrTxClosed) || errors.Is(err, sql.ErrTxDone)):
		return storekit.HandlerEndedTransaction()
	case err != nil:
		return classifyHandlerError(ctx, fmt.Errorf("mark the message as done: %w", err))
	case marked == 0:
		return fmt.Errorf("%w: the handler's work was rolled back", evtoutbox.ErrClaimLost)
	}
	if err := commit(); err != nil {
		return classifyHandlerError(ctx, fmt.Errorf("commit the handler's work: %w", err))
	}
	return nil
}

// classifyHandlerError spares a message's retry budget when the server went away.
// A broken connection alone could be the handler's doing, or another service's. If
// the database is down, the next attempt will not begin.
func classifyHandlerError(ctx context.Context, err error) error {
	var pgErr *pgconn.PgError
	if ctx.Err() == nil && errors.As(err, &pgErr) && strings.HasPrefix(pgErr.Code, "57P0") { // shutdown, crash, starting up
		return evtoutbox.Unavailable(err)
	}
	return err
}
