package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// database is the plain operations on one table.
type database struct {
	db          *sql.DB
	table, kind string
}

var _ storekit.Database[*sql.Tx] = database{}

func (d database) sql(statement string) string {
	return strings.ReplaceAll(statement, "{table}", d.table)
}

func (d database) Transact(ctx context.Context, work func(*sql.Tx) error) error {
	return Transact(ctx, d.db, work)
}

const durableSQL = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') <> 'remote_apply'"

// Transact runs work at READ COMMITTED and commits durably, whatever the server's defaults are.
func Transact(ctx context.Context, db *sql.DB, work func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := tx.ExecContext(ctx, durableSQL); err != nil {
		return err
	}
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// The timeout ends a frozen relay's transaction, which frees its lock.
const lockSQL = `
SELECT set_config('idle_in_transaction_session_timeout', '10s', true), pg_advisory_xact_lock('{table}'::regclass::oid::bigint)`

func (d database) Lock(ctx context.Context, tx *sql.Tx) error {
	_, err := d.exec(ctx, tx, lockSQL)
	return err
}

func (d database) Now(ctx context.Context, tx *sql.Tx) (now time.Time, err error) {
	err = d.query(ctx, tx, func(rows *sql.Rows) error { return rows.Scan(&now) }, "SELECT clock_timestamp()")
	return now, err
}

const stateColumns = `owner, lease_until, started, finished, failed, cleared, replays,
    retry_at, last_error, reason, frees_key, published_at, expires_at`

// stateFields can be both written and scanned into.
func stateFields(s *storekit.State) []any {
	return []any{
		&s.Owner, nullTime{&s.LeaseUntil}, &s.Attempts.Started, &s.Attempts.Finished, &s.Attempts.Failed, &s.Cleared, &s.Replays,
		nullTime{&s.RetryAt}, &s.LastError, (*string)(&s.Reason), &s.FreesKey, nullTime{&s.PublishedAt}, nullTime{&s.ExpiresAt},
	}
}

// A duplicate must not raise an error, since that would abort the caller's transaction.
const insertSQL = `
INSERT INTO {table} (` + stateColumns + `, id, topic, ordering_key, headers, priority, deliver_after, payload)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20)
ON CONFLICT (id) DO NOTHING`

func (d database) Insert(ctx context.Context, tx *sql.Tx, rows []storekit.Row) (stored []string, err error) {
	for _, r := range rows {
		inserted, err := d.exec(ctx, tx, insertSQL, append(stateFields(&r.State),
			r.ID, r.Topic, r.Key, storekit.EncodeHeaders(r.Headers), r.Priority, nullTime{&r.DeliverAfter}, r.Payload)...)
		if err != nil {
			return nil, err
		}
		if inserted == 0 {
			stored = append(stored, r.ID)
		}
	}
	return stored, nil
}

const updateSQL = "UPDATE {table} SET (" + stateColumns + ") = ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) WHERE id = $14"

func (d database) Update(ctx context.Context, tx *sql.Tx, rows []storekit.Row) error {
	for _, r := range rows {
		if _, err := d.exec(ctx, tx, updateSQL, append(stateFields(&r.State), r.ID)...); err != nil {
			return err
		}
	}
	return nil
}

func (d database) Delete(ctx context.Context, tx *sql.Tx, rows []storekit.Row) error {
	ids := make([]string, len(rows))
	for i, r := range rows {
		ids[i] = r.ID
	}
	_, err := d.exec(ctx, tx, "DELETE FROM {table} WHERE id = ANY ($1)", ids)
	return err
}

const headsSQL = `
owner = '' AND reason = '' AND published_at IS NULL AND coalesce(retry_at, $1) <= $1 AND coalesce(deliver_after, $1) <= $1
AND (-priority::integer, seq) > ($2, $3)
AND NOT (in_line AND EXISTS (
    SELECT FROM {table} AS earlier WHERE earlier.in_line AND earlier.ordering_key = m.ordering_key AND earlier.seq < m.seq))
ORDER BY -priority::integer, seq`

// where returns a query's condition and order, and their arguments.
func where(q storekit.Query) (string, []any, error) {
	after := storekit.Row{Message: evtoutbox.Message{Priority: 1 << 15}}
	if q.After != nil {
		after = *q.After
	}
	values := storable(q.Values)
	switch q.Kind {
	case storekit.ByID:
		return "id = ANY ($1)", []any{values}, nil
	case storekit.ByOwner:
		return "owner <> '' AND owner = ANY ($1)", []any{values}, nil
	case storekit.Heads:
		return headsSQL, []any{q.Now, -after.Priority, after.Seq}, nil
	case storekit.Lines:
		return "in_line AND ordering_key = ANY ($1) ORDER BY seq", []any{values}, nil
	case storekit.LeaseOver:
		return "owner <> '' AND lease_until <= $1", []any{q.Now}, nil
	case storekit.Expired:
		return "expires_at <= $1", []any{q.Now}, nil
	case storekit.Written:
		if len(q.Filter.IDs) > 0 { // A hint: a repair by ID need not read the whole table.
			return "seq > $1 AND id = ANY ($2) ORDER BY seq", []any{after.Seq, storable(q.Filter.IDs)}, nil
		}
		if prefix := q.Filter.IDPrefix; prefix != "" && storekit.Storable(prefix) {
			return "seq > $1 AND starts_with(id, $2) ORDER BY seq", []any{after.Seq, prefix}, nil
		}
		return "seq > $1 ORDER BY seq", []any{after.Seq}, nil
	}
	return "", nil, fmt.Errorf("unknown kind of query: %d", q.Kind)
}

// storable leaves out text that PostgreSQL would refuse, and that no row can have.
func storable(values []string) []string {
	return slices.DeleteFunc(slices.Clone(values), func(value string) bool { return !storekit.Storable(value) })
}

const selectSQL = "SELECT " + stateColumns + `,
    seq, created_at, id, topic, ordering_key, headers, priority, deliver_after, octet_length(payload), %s
FROM {table} AS m WHERE %s LIMIT %d`

func (d database) Select(ctx context.Context, tx *sql.Tx, q storekit.Query) (found []storekit.Row, err error) {
	condition, args, err := where(q)
	if err != nil {
		return nil, err
	}
	payload := "NULL::bytea"
	if q.Kind == storekit.ByID {
		payload = "payload"
	}
	err = d.query(ctx, tx, func(rows *sql.Rows) error {
		var r storekit.Row
		var headers []byte
		err := rows.Scan(append(stateFields(&r.State),
			&r.Seq, &r.CreatedAt, &r.ID, &r.Topic, &r.Key, &headers, &r.Priority, nullTime{&r.DeliverAfter}, &r.PayloadSize, &r.Payload)...)
		r.Headers, r.Invalid = storekit.DecodeHeaders(headers)
		found = append(found, r)
		return err
	}, fmt.Sprintf(selectSQL, payload, condition, q.Limit), args...)
	return found, err
}

func (d database) SetPaused(ctx context.Context, tx *sql.Tx, topic string, paused bool) error {
	statement := "DELETE FROM {table}_paused WHERE topic = $1"
	if paused {
		statement = "INSERT INTO {table}_paused VALUES ($1) ON CONFLICT DO NOTHING"
	}
	_, err := d.exec(ctx, tx, statement, topic)
	return err
}

func (d database) PausedTopics(ctx context.Context, tx *sql.Tx) (topics []string, err error) {
	err = d.query(ctx, tx, func(rows *sql.Rows) error {
		topics = append(topics, "")
		return rows.Scan(&topics[len(topics)-1])
	}, "SELECT topic FROM {table}_paused")
	return topics, err
}

func (d database) exec(ctx context.Context, tx *sql.Tx, statement string, args ...any) (changed int64, _ error) {
	if tx == nil {
		return 0, evtoutbox.ErrNoTransaction
	}
	result, err := tx.ExecContext(ctx, d.sql(statement), args...)
	if err != nil {
		return 0, explain(err)
	}
	return result.RowsAffected()
}

func (d database) query(ctx context.Context, tx *sql.Tx, scan func(*sql.Rows) error, statement string, args ...any) error {
	if tx == nil {
		return evtoutbox.ErrNoTransaction
	}
	rows, err := tx.QueryContext(ctx, d.sql(statement), args...)
	if err != nil {
		return explain(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

func explain(err error) error {
	if errors.Is(err, sql.ErrTxDone) {
		return fmt.Errorf("%w: %w", evtoutbox.ErrNoTransaction, err)
	}
	return err
}

// nullTime stores the zero time as NULL.
type nullTime struct{ time *time.Time }

func (n nullTime) Value() (driver.Value, error) {
	return sql.NullTime{Time: *n.time, Valid: !n.time.IsZero()}.Value()
}

func (n nullTime) Scan(value any) error {
	var read sql.NullTime
	err := read.Scan(value)
	*n.time = read.Time
	return err
}
