package postgres

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// For each prepared statement the server keeps a plan, of about 150 KiB in each connection,
// and pgx keeps the last 512. Hundreds of idle tenants would fill that, and push out the plans
// of the busy ones. So among many tables, only the busy ones prepare their statements.

const (
	// manyTables is about as many as pgx's cache has room for.
	manyTables = 32
	// A table counts as busy for this long after it has had messages twice within this time.
	busyFor = 10 * time.Second
)

// activity has times in nanoseconds.
type activity struct{ last, busyUntil atomic.Int64 }

func (a *activity) note() {
	if now := time.Now().UnixNano(); now-a.last.Swap(now) < int64(busyFor) {
		a.busyUntil.Store(now + int64(busyFor))
	}
}

func (s *table) prepares() bool {
	return s.connections.tables.Load() <= manyTables || time.Now().UnixNano() < s.activity.busyUntil.Load()
}

// sendUnprepared is SendBatch in [pgx.QueryExecModeExec], which pgx offers only for a whole connection.
func sendUnprepared(ctx context.Context, conn *pgx.Conn, batch *pgx.Batch) error {
	var wire pgconn.Batch
	var builder pgx.ExtendedQueryBuilder
	for _, query := range batch.QueuedQueries {
		if err := builder.Build(conn.TypeMap(), nil, query.Arguments); err != nil {
			return err
		}
		wire.ExecParams(query.SQL, builder.ParamValues, nil, builder.ParamFormats, builder.ResultFormats)
	}
	results := conn.PgConn().ExecBatch(ctx, &wire)
	var err error
	for i := 0; err == nil && i < len(batch.QueuedQueries) && results.NextResult(); i++ {
		reader := results.ResultReader()
		if read := batch.QueuedQueries[i].Fn; read != nil {
			err = read(oneResult{rows: pgx.RowsFromResultReader(conn.TypeMap(), reader)})
		}
		_, _ = reader.Close() // The whole result has its error too.
	}
	return cmp.Or(results.Close(), err)
}

// oneResult is a [pgx.BatchResults] and a [pgx.Row] for one statement.
type oneResult struct{ rows pgx.Rows }

func (r oneResult) Query() (pgx.Rows, error) { return r.rows, nil }
func (r oneResult) QueryRow() pgx.Row        { return r }
func (r oneResult) Tx() pgx.Tx               { return nil }

func (r oneResult) Close() error {
	r.rows.Close()
	return r.rows.Err()
}

func (r oneResult) Exec() (pgconn.CommandTag, error) {
	err := r.Close()
	return r.rows.CommandTag(), err
}

func (r oneResult) Scan(targets ...any) error {
	_, err := pgx.CollectOneRow(r.rows, func(row pgx.CollectableRow) (struct{}, error) { return struct{}{}, row.Scan(targets...) })
	return err
}
