package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"slices"
)

// session runs the outbox's SQL templates on one connection.
type session struct {
	ctx      context.Context
	conn     *sql.Conn
	names    *names
	prepared map[string]*sql.Stmt
	lockUse  lockUse
	file     *file
	undo     []func() // Puts back the settings that were pinned.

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
	db := &session{ctx: ctx, conn: conn, names: s.names, prepared: map[string]*sql.Stmt{}}
	if db.file, err = s.learnFile(db); err == nil && db.file.watch.CachesAreStale() {
		err = db.run("PRAGMA shrink_memory")
	}
	if err != nil {
		db.close()
		return nil, err
	}
	return db, nil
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

func (s *table) withSession(ctx context.Context, work func(*session) error) error {
	db, err := s.openSession(ctx)
	if err == nil {
		defer db.close()
		err = work(db)
	}
	return s.names.explain(err)
}

// prepare compiles a statement once for the session, which makes running it for
// each of many rows about as cheap as one statement for them all.
func (db *session) prepare(template string) (*sql.Stmt, error) {
	if stmt := db.prepared[template]; stmt != nil {
		return stmt, nil
	}
	stmt, err := db.conn.PrepareContext(db.ctx, db.names.sql(template))
	if err == nil {
		db.prepared[template] = stmt
	}
	return stmt, err
}

// exec returns the number of rows changed.
func (db *session) exec(template string, args ...any) (int, error) {
	stmt, err := db.prepare(template)
	if err != nil {
		return 0, err
	}
	result, err := stmt.ExecContext(db.ctx, args...)
	if err != nil {
		return 0, err
	}
	changed, err := result.RowsAffected()
	return int(changed), err
}

// errEnough ends a query early without failing it.
var errEnough = errors.New("enough rows")

// query scans each row into the targets, and calls each unless it is nil.
func (db *session) query(template string, args, targets []any, each func() error) error {
	stmt, err := db.prepare(template)
	if err != nil {
		return err
	}
	rows, err := stmt.QueryContext(db.ctx, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err = rows.Scan(targets...); err == nil && each != nil {
			err = each()
		}
		if errors.Is(err, errEnough) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return rows.Err()
}

// values runs a query that has one column.
func values[T any](db *session, template string, args ...any) ([]T, error) {
	var (
		value T
		all   []T
	)
	err := db.query(template, args, []any{&value}, func() error {
		all = append(all, value)
		return nil
	})
	return all, err
}
