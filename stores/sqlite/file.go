package sqlite

import (
	modernc "modernc.org/sqlite"

	"github.com/evtoutbox/outbox/stores/sqlite/internal/sqlitefile"
)

// file is what the stores learn about their database from its first connection.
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
	return sqlitefile.WatchOf(s.db)
}

// learnFile returns nil after an error.
func (s *table) learnFile(db *session) *file {
	if known := s.file.Load(); known != nil {
		return known
	}
	learnt := &file{path: db.path(), watch: s.watch()}
	if db.scan("PRAGMA read_uncommitted", nil, &learnt.readsUncommitted); db.err != nil {
		return nil
	}
	if learnt.watch == nil {
		_, isOurs := s.db.Driver().(*modernc.Driver)
		learnt.watch = sqlitefile.NewWatch(learnt.path, isOurs)
	}
	s.file.CompareAndSwap(nil, learnt)
	return s.file.Load()
}

// path returns that of the main database, which is listed first.
func (db *session) path() (path string) {
	for range db.rows("PRAGMA database_list", nil, new(any), new(any), &path) {
		break
	}
	return path
}

// commit calls send, unless the file has been replaced since the session was opened.
func (f *file) commit(send func() error) error {
	err := f.watch.Check()
	if err == nil {
		err = send()
		_ = f.watch.Check() // The commit may have started the log again.
	}
	return err
}
