package sqlite

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"

	_ "modernc.org/sqlite" // The driver.

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sqlitefile"
)

// Open opens the database file at path, creating it if need be, for a service
// and its outbox to share. The path is taken literally, not as a URI. The caller
// closes the database.
//
// The file is put in WAL mode, so that readers do not wait for the writer. On
// each connection a commit is flushed to disk before it returns, a writer waits
// up to ten seconds for another, and a transaction that is not read-only takes
// the write lock when it begins.
func Open(path string) (*sql.DB, error) {
	if path == "" || path == ":memory:" {
		return nil, fmt.Errorf("%w: %q is not the path of a file; for an outbox in memory, use package memory", evtoutbox.ErrSetup, path)
	}
	uri, err := sqlitefile.URI(path, url.Values{
		"_txlock": {"immediate"},
		// On macOS only fullfsync reaches the disk. Elsewhere it does nothing.
		"_pragma": {fmt.Sprintf("busy_timeout(%d)", lockTimeout.Milliseconds()), "synchronous(FULL)", "fullfsync(ON)"},
	})
	if err != nil {
		return nil, fmt.Errorf("open %q: %w", path, err)
	}
	db, err := sql.Open("sqlite", uri)
	if err != nil {
		return nil, fmt.Errorf("open %q: %w", path, err)
	}
	// The mode is stored in the file. When two processes set it at once, one is
	// refused without the busy timeout being applied.
	ctx := context.Background()
	err = whileLocked(ctx, func() error {
		_, err := db.ExecContext(ctx, "PRAGMA journal_mode = WAL")
		return err
	})
	if err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("open %q: %w", path, explainFile(err))
	}
	return db, nil
}
