package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Handler makes a transport of a handler, for a relay on this inbox. The handler runs in a
// transaction on the inbox's pool, at that pool's isolation level. If it returns the error of a
// deadlock, it is run again at once, which counts as no failure.
func (in *Inbox) Handler(handler evtoutbox.Handler[*sql.Tx]) evtoutbox.Transport {
	return evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		c, ok := msg.Handle.(*claim)
		if !ok || c.table.names != in.names {
			return storekit.ForeignMessage(in.rows)
		}
		conn, err := in.db.Conn(ctx)
		if err != nil {
			return storekit.HandlerNotBegun(err)
		}
		// A handler that hangs past its context must not keep the connection.
		defer context.AfterFunc(ctx, func() { discard(conn) })()
		defer release(ctx, conn, "SET wait_timeout = @evtoutbox_idle")

		// The server ends the transaction of a process that froze, a little after a live one's context would.
		idle := "@@wait_timeout"
		if deadline, ok := ctx.Deadline(); ok {
			idle = fmt.Sprint(min(int(max(time.Until(deadline), 0).Seconds())+2, 2_000_000))
		}
		if _, err := conn.ExecContext(ctx, "SET @evtoutbox_idle = @@wait_timeout, wait_timeout = "+idle); err != nil {
			return storekit.HandlerNotBegun(err)
		}
		err = rerunConflicts(ctx, func() error { return in.handle(ctx, conn, c, msg, handler) })
		if ctx.Err() == nil && errorNumber(err) == errShuttingDown {
			return evtoutbox.Unavailable(err)
		}
		return err
	})
}

// handle marks the message last, so a handler that hangs has no lock on it, and it can be recovered as usual.
func (in *Inbox) handle(ctx context.Context, conn *sql.Conn, c *claim, msg evtoutbox.ClaimedMessage, handler evtoutbox.Handler[*sql.Tx]) error {
	tx, err := conn.BeginTx(ctx, nil)
	if err != nil {
		return storekit.HandlerNotBegun(err)
	}
	defer tx.Rollback()
	if err := handler(ctx, tx, msg); err != nil {
		if errors.Is(tx.Rollback(), sql.ErrTxDone) && ctx.Err() == nil {
			return errors.Join(storekit.HandlerEndedTransaction(), err)
		}
		return err
	}
	s := in.join(ctx, tx)
	if ctx.Err() == nil && (errors.Is(s.err, sql.ErrTxDone) || errors.Is(s.err, evtoutbox.ErrNoTransaction)) {
		return fmt.Errorf("%w, run no DDL, and pass on the error of a deadlock", storekit.HandlerEndedTransaction())
	}
	if s.exec(fmt.Sprintf("UPDATE %s SET %s WHERE id = %s AND claim = %d", s.by("PRIMARY"), in.publishSQL(), literal(msg.ID), c.token)) == 0 {
		s.fail(fmt.Errorf("%w: the handler's work was rolled back", evtoutbox.ErrClaimLost))
	}
	s.exec(commitSQL)
	return s.explain("mark the message as done", s.err)
}
