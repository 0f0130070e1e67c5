package sqlite

import (
	"context"
	"database/sql"
	"errors"

	modernc "modernc.org/sqlite"

	"github.com/evtoutbox/outbox/stores/sqlite/internal/sqlitefile"
)

// file is what a table learns about its database from its first connection.
type file struct {
	path             string // Empty if it is in memory.
	watch            *sqlitefile.Watch
	readsUncommitted bool
}

// checkFile fails once the database's file has been replaced. It needs no connection,
// and must come before one is opened: that would create a file that is missing, or join
// the new file to the old log.
func (s *table) checkFile() error {
	if watch := s.watch(); watch != nil {
		return watch.Check()
	}
	return nil
}

// watch is nil before the first use of a database that did not come from Open.
func (s *table) watch() *sqlitefile.Watch {
	if file := s.file.Load(); file != nil {
		return file.watch
	}
	opened, _ := watches.Load(s.db)
	watch, _ := opened.(*sqlitefile.Watch)
	return watch
}

func (s *table) learnFile(db *session) (*file, error) {
	if known := s.file.Load(); known != nil {
		return known, nil
	}
	path, err := pathOf(db.ctx, db.conn)
	if err != nil {
		return nil, err
	}
	learnt := &file{path: path, watch: s.watch()}
	if err := db.query("PRAGMA read_uncommitted", nil, []any{&learnt.readsUncommitted}, nil); err != nil {
		return nil, err
	}
	if learnt.watch == nil {
		_, isOurs := s.db.Driver().(*modernc.Driver)
		learnt.watch = sqlitefile.NewWatch(path, isOurs)
	}
	s.file.CompareAndSwap(nil, learnt)
	return s.file.Load(), nil
}

type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// pathOf returns the path of the main database, which is listed first.
func pathOf(ctx context.Context, db querier) (path string, err error) {
	rows, err := db.QueryContext(ctx, "PRAGMA database_list")
	if err != nil {
		return "", err
	}
	defer rows.Close()
	if rows.Next() {
		err = rows.Scan(new(any), new(any), &path)
	}
	return path, errors.Join(err, rows.Err())
}

// txGuard checks the transactions that callers bring.
type txGuard struct {
	table *table // Nil in a producer that has no database.
	paths sqlitefile.Paths
}

// check refuses a transaction that is over, or whose commit nobody would ever read.
func (g *txGuard) check(ctx context.Context, tx SQLTx) error {
	if err := checkOpen(ctx, tx); err != nil {
		return err
	}
	if g.table != nil && g.table.watch() != nil {
		return g.table.checkFile()
	}
	path, err := pathOf(ctx, tx)
	if err != nil {
		return err
	}
	return g.paths.Check(path)
}
