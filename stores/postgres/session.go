package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// A server, a database, a role and a URL can each set defaults. This file overrides
// those that would change what the store does. Each lasts for one transaction, so
// it holds through a pooler, and the pool's other users never feel it.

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

// Unless it is named, pg_catalog comes first, and nothing can stand in for now().
const catalogFirstSQL = `,
    CASE WHEN strpos(current_setting('search_path'), 'pg_catalog') > 0
         THEN set_config('search_path', 'pg_catalog,' || current_setting('search_path'), true) END`

// An outbox swings between empty and huge faster than its statistics follow, and
// a plan made for an empty table reads all of a full one. A relay's statements are
// written so that one index can serve each, and these settings rule out the rest.
const relayPinsSQL = pinsSQL + catalogFirstSQL + `,
    set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
    set_config('enable_indexscan', 'on', true), set_config('enable_tidscan', 'on', true),
    set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true)`

// An operator's questions are put together for one use, and planned for their arguments.
const questionPinsSQL = pinsSQL + catalogFirstSQL + ", set_config('plan_cache_mode', 'force_custom_plan', true)"

// queueTransaction adds a whole transaction to the batch. Since its COMMIT is
// sent with its BEGIN, a client that freezes holds no lock, provided that the
// statements return little enough to fit in the socket's buffer.
func (s *table) queueTransaction(batch *pgx.Batch, queueStatements func()) {
	batch.Queue(beginSQL)
	batch.Queue(s.names.sql(relayPinsSQL))
	queueStatements()
	batch.Queue("COMMIT")
}

// transact runs one transaction in one round trip.
func (s *table) transact(ctx context.Context, queueStatements func(*pgx.Batch)) error {
	var batch pgx.Batch
	s.queueTransaction(&batch, func() { queueStatements(&batch) })
	return s.send(ctx, &batch)
}

// transactLocally is transact for what no message's safety depends on. It waits for
// no standby, so it works while one is absent.
func (s *table) transactLocally(ctx context.Context, queueStatements func(*pgx.Batch)) error {
	return s.transact(ctx, func(batch *pgx.Batch) {
		batch.Queue("SET LOCAL synchronous_commit = local")
		queueStatements(batch)
	})
}

func (s *table) send(ctx context.Context, batch *pgx.Batch) error {
	return s.use(ctx, func(conn connection) error { return conn.SendBatch(ctx, batch).Close() })
}

// ask runs a statement that is put together for one use.
func (s *table) ask(ctx context.Context, sql string, q query, read func(pgx.Rows) error) error {
	return s.converse(ctx, questionPinsSQL, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, s.names.expand(sql), append([]any{pgx.QueryExecModeExec}, q.args...)...)
		return read(rows)
	})
}

// askAll is ask for a statement whose rows are all wanted.
func askAll[Row any](ctx context.Context, s *table, sql string, q query, scan pgx.RowToFunc[Row]) (all []Row, err error) {
	err = s.ask(ctx, sql, q, func(rows pgx.Rows) (err error) {
		all, err = pgx.CollectRows(rows, scan)
		return err
	})
	return all, err
}

// converse runs a transaction whose statements depend on each other's results.
func (s *table) converse(ctx context.Context, pins string, work func(pgx.Tx) error) error {
	return s.use(ctx, func(conn connection) error {
		return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: beginSQL + ";" + s.names.sql(pins)}, work)
	})
}

func (s *table) use(ctx context.Context, work func(connection) error) error {
	conn, err := s.connections.acquire(ctx)
	if err != nil {
		return s.names.explain(err)
	}
	defer conn.release()
	err = work(conn)
	if hasCode(err, "25006") { // read_only_sql_transaction
		// After a failover, the same address may lead a new connection to the new primary.
		err = explainReadOnly(err, conn.Conn.Conn().PgConn().ParameterStatus("in_hot_standby") == "on")
		_ = conn.Conn.Conn().Close(ctx)
	}
	return s.names.explain(err)
}
