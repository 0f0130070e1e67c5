package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"slices"
)

// executor is a connection, or a transaction on one.
type executor interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// session runs a table's SQL templates. It keeps its first error, after which it runs
// nothing and its queries have no rows. So check err before you conclude that a row is missing.
type session struct {
	ctx   context.Context
	on    executor
	names *names
	err   error

	// The rest is unset in somebody else's transaction.
	conn     *sql.Conn
	prepared map[string]*sql.Stmt
	file     *file
	lockUse  lockUse
	undo     []func() // Puts back the settings that were pinned.

	// expendable says that a write need not outlast a power cut.
	expendable bool

	// onFailedCommit, unless nil, is called before the next write of the table can begin.
	onFailedCommit func()
}

func (s *table) openSession(ctx context.Context) (*session, error) {
	if err := s.checkFile(); err != nil {
		return nil, err
	}
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	db := &session{ctx: ctx, on: conn, names: s.names, conn: conn, prepared: map[string]*sql.Stmt{}}
	if db.file = s.learnFile(db); db.err == nil && db.file.watch.CachesAreStale() {
		db.run("PRAGMA shrink_memory")
	}
	if db.err != nil {
		db.close()
		return nil, db.err
	}
	return db, nil
}

func (s *table) withSession(ctx context.Context, work func(*session)) error {
	db, err := s.openSession(ctx)
	if err == nil {
		defer db.close()
		work(db)
		err = db.err
	}
	return s.names.explain(err)
}

func (db *session) close() {
	for _, undo := range slices.Backward(db.undo) {
		undo()
	}
	db.closeStatements()
	_ = db.conn.Close()
}

// closeStatements must come before the connection is dropped. Afterwards the driver
// would crash on them.
func (db *session) closeStatements() {
	if stillOpen := db.conn.Raw(func(any) error { return nil }) == nil; stillOpen {
		for _, stmt := range db.prepared {
			_ = stmt.Close()
		}
	}
	clear(db.prepared)
}

// fail keeps the error, which may be nil, unless there is an earlier one.
func (db *session) fail(err error) {
	if db.err == nil {
		db.err = err
	}
}

// prepare compiles a statement once for the session, which makes running it for each of
// many rows about as cheap as one statement for them all. It returns nil in somebody
// else's transaction, and after an error.
func (db *session) prepare(template string) *sql.Stmt {
	if db.err != nil || db.conn == nil {
		return nil
	}
	query := db.names.sql(template)
	if db.prepared[query] == nil {
		stmt, err := db.conn.PrepareContext(db.ctx, query)
		if db.err = err; err == nil {
			db.prepared[query] = stmt
		}
	}
	return db.prepared[query]
}

// in runs work on another table, in the same transaction.
func (db *session) in(other *names, work func()) {
	defer func(own *names) { db.names = own }(db.names)
	db.names = other
	work()
}

// exec returns the number of rows changed.
func (db *session) exec(template string, args ...any) int {
	var result sql.Result
	if stmt := db.prepare(template); stmt != nil {
		result, db.err = stmt.ExecContext(db.ctx, args...)
	} else if db.err == nil {
		result, db.err = db.on.ExecContext(db.ctx, db.names.sql(template), args...)
	}
	var changed int64
	if db.err == nil {
		changed, db.err = result.RowsAffected()
	}
	return int(changed)
}

// execEach runs a statement once with each value, and returns the number of rows changed.
func execEach[T any](db *session, template string, values []T) (changed int) {
	for _, value := range values {
		changed += db.exec(template, value)
	}
	return changed
}

// run executes SQL that is not a template.
func (db *session) run(sql string) {
	if db.err == nil {
		_, db.err = db.on.ExecContext(db.ctx, sql)
	}
}

// rows is a loop that scans each row of a query into the targets.
func (db *session) rows(template string, args []any, targets ...any) func(yield func() bool) {
	return func(yield func() bool) {
		var rows *sql.Rows
		if stmt := db.prepare(template); stmt != nil {
			rows, db.err = stmt.QueryContext(db.ctx, args...)
		} else if db.err == nil {
			rows, db.err = db.on.QueryContext(db.ctx, db.names.sql(template), args...)
		}
		if db.err != nil {
			return
		}
		defer rows.Close()
		for db.err == nil && rows.Next() {
			if db.err = rows.Scan(targets...); db.err != nil || !yield() {
				return
			}
		}
		db.fail(rows.Err())
	}
}

// scan is for a query that should have one row at most. It returns how many it had.
func (db *session) scan(template string, args []any, targets ...any) (count int) {
	for range db.rows(template, args, targets...) {
		count++
	}
	return count
}

// values runs a query that has one column.
func values[T any](db *session, template string, args ...any) (all []T) {
	var value T
	for range db.rows(template, args, &value) {
		all = append(all, value)
	}
	return all
}

// setPragma changes one of the connection's settings until undo is called.
func (db *session) setPragma(name string, change func(int) int) (undo func()) {
	var old int
	if db.scan("PRAGMA "+name, nil, &old); db.err != nil || change(old) == old {
		return func() {}
	}
	set := func(value int) string { return fmt.Sprintf("PRAGMA %s = %d", name, value) }
	db.run(set(change(old)))
	return func() { db.restore(set(old)) }
}

// pin is setPragma until the session is closed.
func (db *session) pin(name string, change func(int) int) {
	db.undo = append(db.undo, db.setPragma(name, change))
}

func off(int) int { return 0 }

// restore puts the connection back as its owner had it, after an error too, or else has
// the pool drop it.
func (db *session) restore(sql string) {
	if _, err := db.conn.ExecContext(context.WithoutCancel(db.ctx), sql); err != nil {
		db.closeStatements()
		_ = db.conn.Raw(func(any) error { return driver.ErrBadConn })
	}
}
