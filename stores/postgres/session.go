package postgres

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A server, a database, a role and a URL can each set defaults. This file overrides those that would
// change what the store does. Each override lasts for one transaction, so it works through a pooler
// and does not affect the pool's other users.

// The statements count on a fresh snapshot each.
const beginSQL = "BEGIN ISOLATION LEVEL READ COMMITTED"

const pinsSQL = `
SELECT
    -- A claim that is on disk, and on any synchronous standby, proves that its messages are too.
    CASE WHEN current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN set_config('synchronous_commit', 'on', true) END,
    -- An error, in place of a table that looks empty.
    set_config('row_security', 'off', true),
    set_config('client_encoding', {encoding}, true),
    -- For results that come as text.
    set_config('DateStyle', 'ISO', true), set_config('bytea_output', 'hex', true),
    set_config('array_nulls', 'on', true),
    -- The caller's context is the limit.
    set_config('statement_timeout', '0', true), set_config('lock_timeout', '0', true)`

// pg_catalog is searched first unless search_path names it. This puts it first in that case too, so
// that no other schema can replace now().
const catalogFirstSQL = `,
    CASE WHEN strpos(current_setting('search_path'), 'pg_catalog') > 0
         THEN set_config('search_path', 'pg_catalog,' || current_setting('search_path'), true) END`

// An outbox swings between empty and huge faster than its statistics follow, and
// a plan made for an empty table reads all of a full one. A relay's statements are
// written so that one index can serve each, and these settings rule out the rest.
const relayPinsSQL = pinsSQL + catalogFirstSQL + `,
    set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
    set_config('enable_indexscan', 'on', true), set_config('enable_tidscan', 'on', true),
    set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true),
    -- An outbox that has adopted Debezium's table refuses the claims of a release that does not say this.
    set_config('evtoutbox.converts', 'on', true)`

// An operator's questions are put together for one use, and planned for their arguments.
const questionPinsSQL = pinsSQL + catalogFirstSQL + ", set_config('plan_cache_mode', 'force_custom_plan', true)"

// trip is one or more transactions that go to the server in one round trip. Each COMMIT is sent with
// its BEGIN, so a client that freezes holds no lock, provided that the results fit in the socket's
// buffer.
type trip struct {
	pgx.Batch

	names *names
	floor *floor
}

func (t *trip) queue(template string, args ...any) *pgx.QueuedQuery {
	template, args = t.floor.fill(template, args)
	return t.Queue(t.names.sql(template), args...)
}

func (t *trip) begin() {
	t.Queue(beginSQL)
	t.queue(relayPinsSQL)
}

func (t *trip) commitAndBegin() {
	t.Queue("COMMIT")
	t.begin()
}

// skipStandby lets the transaction commit while the synchronous standby is absent. Use it only where
// no message's safety depends on the commit.
func (t *trip) skipStandby() { t.Queue("SET LOCAL synchronous_commit = local") }

// transact sends a trip. It calls queue only once it has a connection to send it on.
func (s *table) transact(ctx context.Context, queue func(*trip)) error {
	if s.connections.tables.Load() > 1 {
		// A table that is busy, or locked, leaves most of the pool to the others.
		if err := s.share.enter(ctx); err != nil {
			return err
		}
		defer s.share.leave()
	}
	return s.use(ctx, func(conn connection) error {
		t := trip{names: s.names, floor: s.floors.current.Load()}
		t.begin()
		queue(&t)
		t.Queue("COMMIT")
		if !s.prepares() {
			return sendUnprepared(ctx, conn.Conn.Conn(), &t.Batch)
		}
		return conn.SendBatch(ctx, &t.Batch).Close()
	})
}

// session is a transaction whose statements depend on each other's results. After an
// error its methods do nothing, and it rolls back.
type session struct {
	ctx   context.Context
	tx    pgx.Tx
	names *names
	err   error
	// mode goes before each statement's arguments.
	mode []any
}

var unprepared = []any{pgx.QueryExecModeExec}

func (s *session) fail(err error) { s.err = cmp.Or(s.err, err) }

func (s *session) exec(template string, args ...any) {
	if s.err == nil {
		_, s.err = s.tx.Exec(s.ctx, s.names.sql(template), slices.Concat(s.mode, args)...)
	}
}

func (s *session) read(read reader, template string, args ...any) {
	if s.err == nil {
		rows, _ := s.tx.Query(s.ctx, s.names.sql(template), slices.Concat(s.mode, args)...)
		s.err = read(rows)
	}
}

func (s *table) inSession(ctx context.Context, pins string, work func(*session)) error {
	return s.use(ctx, func(conn connection) error {
		return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: beginSQL + ";" + s.names.sql(pins)}, func(tx pgx.Tx) error {
			session := session{ctx: ctx, tx: tx, names: s.names}
			if !s.prepares() {
				session.mode = unprepared
			}
			work(&session)
			return session.err
		})
	})
}

// ask runs a statement that is put together for one use, so nothing of it is cached.
func (s *table) ask(ctx context.Context, read reader, template string, args ...any) error {
	return s.inSession(ctx, questionPinsSQL, func(tx *session) {
		tx.mode = unprepared
		tx.read(read, template, args...)
	})
}

func (s *table) use(ctx context.Context, work func(connection) error) error {
	conn, err := s.connections.acquire(ctx)
	if err != nil {
		return s.names.explain(err)
	}
	defer conn.release()
	if err = work(conn); sqlState(err) == "25006" { // read_only_sql_transaction
		err = explainReadOnly(err, conn.onStandby())
		// After a failover, the same address may lead a new connection to the new primary.
		_ = conn.Conn.Conn().Close(ctx)
	} else if conn.Conn.Conn().PgConn().TxStatus() == 'E' {
		// The pool would close it, and every other table would have to prepare its statements again.
		_, _ = conn.Exec(ctx, "ROLLBACK")
	}
	return s.names.explain(err)
}

// reader takes a statement's result, and returns its error.
type reader = func(pgx.Rows) error

// into reads the row, if there is one.
func into(targets ...any) reader {
	return func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, targets, func() error { return nil })
		return err
	}
}

func allInto[Row any](all *[]Row, scan pgx.RowToFunc[Row]) reader {
	return func(rows pgx.Rows) (err error) {
		*all, err = pgx.CollectRows(rows, scan)
		return err
	}
}

func countInto(count *int) func(pgconn.CommandTag) error {
	return func(tag pgconn.CommandTag) error {
		*count = int(tag.RowsAffected())
		return nil
	}
}
