package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"strings"
	"time"
)

// session runs statements on one connection. After an error its methods do nothing.
type session struct {
	names

	ctx  context.Context
	conn interface {
		ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
		QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	}
	err error

	// floor is where scans begin, once it has been loaded.
	floor floor
	// scanTime is what the server has spent in scanFront.
	scanTime time.Duration
}

func (s *session) fail(err error) { s.err = cmp.Or(s.err, err) }

// ignoreError clears the session's error if it has this number, and reports whether it did.
func (s *session) ignoreError(number uint16) bool {
	if errorNumber(s.err) != number {
		return false
	}
	s.err = nil
	return true
}

// exec returns the number of rows affected. With clientFoundRows that is the number
// matched, so rely on it only where the two cannot differ.
func (s *session) exec(statement string, args ...any) (affected int) {
	if s.err != nil {
		return 0
	}
	result, err := s.conn.ExecContext(s.ctx, statement, args...)
	if s.err = err; err != nil {
		return 0
	}
	count, _ := result.RowsAffected()
	return int(count)
}

// collect scans each row into the fields of a value, and returns the values.
func collect[T any](s *session, fields func(*T) []any, statement string, args ...any) (found []T) {
	if s.err != nil {
		return nil
	}
	rows, err := s.conn.QueryContext(s.ctx, statement, args...)
	if s.err = err; err != nil {
		return nil
	}
	defer rows.Close()
	var value T
	for into := fields(&value); s.err == nil && rows.Next(); found = append(found, value) {
		s.err = rows.Scan(into...)
	}
	if s.fail(rows.Err()); s.err != nil {
		return nil
	}
	return found
}

// column returns the results of a query that has one column.
func column[T any](s *session, statement string) []T {
	return collect(s, func(value *T) []any { return []any{value} }, statement)
}

// pairs returns a query's two columns as a map from the first to the second.
func (s *session) pairs(statement string) map[string]string {
	found := map[string]string{}
	for _, pair := range collect(s, func(pair *[2]string) []any { return []any{&pair[0], &pair[1]} }, statement) {
		found[pair[0]] = pair[1]
	}
	return found
}

// scan reads a query's one row, and reports whether there was one.
func (s *session) scan(statement string, into ...any) bool {
	return len(collect(s, func(*struct{}) []any { return into }, statement)) > 0
}

// Each server runs only one of these comments.
const isolation = "/*!80000 @@SESSION.transaction_isolation */ /*M! @@SESSION.tx_isolation */"

// The pool is the user's, so the store restores the settings that it changes. The short wait_timeout
// makes the server end the session of a process that has frozen, and release its locks.
const (
	pinSQL = `SET @evtoutbox_autocommit = @@autocommit, @evtoutbox_isolation = ` + isolation + `, @evtoutbox_mode = @@sql_mode,
@evtoutbox_limit = @@sql_select_limit, @evtoutbox_big = @@sql_big_selects, @evtoutbox_idle = @@wait_timeout,
autocommit = 1, ` + isolation + ` = 'READ-COMMITTED', sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION',
sql_select_limit = 18446744073709551615, sql_big_selects = 1, wait_timeout = 5`

	unpinSQL = `SET autocommit = @evtoutbox_autocommit, ` + isolation + ` = @evtoutbox_isolation, sql_mode = @evtoutbox_mode,
sql_select_limit = @evtoutbox_limit, sql_big_selects = @evtoutbox_big, wait_timeout = @evtoutbox_idle`

	// The driver's own Commit takes no context, and completion_type would change a bare one.
	commitSQL   = "COMMIT AND NO CHAIN NO RELEASE"
	rollbackSQL = "ROLLBACK AND NO CHAIN NO RELEASE"
)

// use runs work on a connection whose settings are pinned.
func (t *table) use(ctx context.Context, call string, work func(*session)) error {
	answered := time.AfterFunc(time.Second, t.dropSilentConnections)
	defer answered.Stop()
	conn, err := t.connect(ctx)
	if err != nil {
		return t.explain(call, err)
	}
	s := &session{names: t.names, ctx: ctx, conn: conn}
	s.exec(pinSQL)
	answered.Stop()
	defer release(ctx, conn, unpinSQL)
	work(s)
	return t.explain(call, s.err)
}

// read returns the result of work, unless that failed.
func read[T any](ctx context.Context, t *table, call string, work func(*session) T) (none T, _ error) {
	var result T
	if err := t.use(ctx, call, func(s *session) { result = work(s) }); err != nil {
		return none, err
	}
	return result, nil
}

// release gives a connection back to the pool if it can be restored, and otherwise closes it.
func release(ctx context.Context, conn *sql.Conn, restore string) {
	if _, err := conn.ExecContext(ctx, restore); err != nil {
		discard(conn)
	}
	_ = conn.Close()
}

func discard(conn *sql.Conn) { _ = conn.Raw(func(any) error { return driver.ErrBadConn }) }

// dropSilentConnections pings the idle connections when a call gets no answer. After a link has gone silent,
// each idle connection would otherwise cost a call its whole timeout.
func (t *table) dropSilentConnections() {
	for range t.db.Stats().Idle {
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			_ = t.db.PingContext(ctx)
		}()
	}
}

// transact runs work in a transaction, and reports whether it sent the commit.
func (s *session) transact(work func()) (sent bool) {
	if s.exec("START TRANSACTION"); s.err != nil {
		return false
	}
	work()
	sent = s.err == nil && s.ctx.Err() == nil
	if s.exec(commitSQL); s.err != nil {
		if _, err := s.conn.ExecContext(s.ctx, rollbackSQL); err != nil {
			discard(s.conn.(*sql.Conn))
		}
	}
	return sent
}

// poll reads some numbers, in one round trip where the pool's settings allow.
func (t *table) poll(ctx context.Context, call string, numbers []string) ([]sql.NullInt64, error) {
	found := make([]sql.NullInt64, len(numbers))
	into := make([]any, len(numbers), len(numbers)+1)
	for i := range found {
		into[i] = &found[i]
	}
	var autocommits bool
	statement, into := "SELECT "+noPushdown+strings.Join(numbers, ",\n"), append(into, &autocommits)
	defer func() { t.autocommits.Store(autocommits) }()

	if t.autocommits.Load() {
		defer time.AfterFunc(time.Second, t.dropSilentConnections).Stop()
		conn, err := t.connect(ctx)
		if err != nil {
			return nil, t.explain(call, err)
		}
		s := &session{ctx: ctx, conn: conn}
		if s.scan(statement+", @@autocommit AND "+isolation+" <> 'READ-UNCOMMITTED' LIMIT 1", into...); autocommits {
			return found, conn.Close()
		}
		discard(conn) // It may have begun a transaction.
	}
	return found, t.use(ctx, call, func(s *session) {
		s.scan(statement+", @evtoutbox_autocommit AND @evtoutbox_isolation <> 'READ-UNCOMMITTED'", into...)
	})
}
