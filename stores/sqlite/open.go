package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"net/url"
	"path/filepath"
	"sync/atomic"

	modernc "modernc.org/sqlite"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite/internal/sqlitefile"
)

// Open opens the database file at path, creating it if need be, for a service
// and its outbox to share. The path is taken literally, not as a URI. The caller
// closes the database.
//
// The file is put in WAL mode, so that readers do not wait for the writer. On
// each connection a commit is flushed to disk before it returns, a writer waits
// up to ten seconds for another, and a transaction that is not read-only takes
// the write lock when it begins. What is deleted is overwritten with zeros.
//
// If the file is replaced, as by a restore, the database makes no connection to the
// new one. Close it and call Open again.
func Open(path string) (*sql.DB, error) {
	if path == "" || path == ":memory:" {
		return nil, fmt.Errorf("%w: %q is not the path of a file; for an outbox in memory, use package memory", evtoutbox.ErrSetup, path)
	}
	db, err := openFile(path)
	return db, during(fmt.Sprintf("open %q", path), explainFile(err))
}

func openFile(path string) (*sql.DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	uri, err := sqlitefile.URI(path, url.Values{
		"_txlock": {"immediate"},
		// On macOS only fullfsync reaches the disk. Elsewhere it does nothing.
		"_pragma": {fmt.Sprintf("busy_timeout(%d)", lockTimeout.Milliseconds()), "fullfsync(ON)", "secure_delete(ON)"},
	})
	if err != nil {
		return nil, err
	}
	c := &connector{}
	if c.Connector, err = modernc.NewConnector(uri); err != nil {
		return nil, err
	}
	c.watch.Store(&sqlitefile.Watch{})
	c.db = sql.OpenDB(c)
	c.db.SetMaxIdleConns(maxConnections) // A new one has to parse the whole schema.

	// The mode is stored in the file. When two processes set it at once, one is
	// refused without the busy timeout being applied. The read opens the log, for the
	// watch to find.
	db := &session{ctx: context.Background(), on: c.db}
	if db.whileLocked(db.ctx, func() { db.run("PRAGMA journal_mode = WAL; PRAGMA schema_version") }); db.err != nil {
		_ = c.db.Close()
		return nil, db.err
	}
	c.watch.Store(sqlitefile.NewWatch(path, true))
	sqlitefile.Register(c.db, c.watch.Load())
	return c.db, nil
}

// connector keeps a pool to the one file. Its connections are the driver's own.
type connector struct {
	driver.Connector

	db    *sql.DB
	watch atomic.Pointer[sqlitefile.Watch]
}

// Connect reads nothing until it knows which file it has opened, since a read would join
// a new file to the old log. Setting synchronous is a read.
func (c *connector) Connect(ctx context.Context) (driver.Conn, error) {
	watch := c.watch.Load()
	if err := watch.Check(); err != nil {
		return nil, err
	}
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	if err = watch.Check(); err == nil {
		_, err = conn.(driver.ExecerContext).ExecContext(context.WithoutCancel(ctx), "PRAGMA synchronous = FULL", nil)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// Close takes a last look, since SQLite leaves the log of a replaced file behind.
func (c *connector) Close() error {
	_ = c.watch.Load().Check()
	sqlitefile.Unregister(c.db)
	return nil
}
