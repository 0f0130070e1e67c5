package sqlite

import (
	"errors"
	"fmt"
	"strings"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// during puts the name of the call before an error, which may be nil.
func during(call string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", call, err)
}

// refuse fails the session with a mistake in set-up.
func (db *session) refuse(format string, args ...any) {
	db.fail(fmt.Errorf("%w: %s", evtoutbox.ErrSetup, fmt.Sprintf(format, args...)))
}

// explain adds the remedy to an error that comes from a mistake in set-up.
func (n *names) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case strings.HasSuffix(err.Error(), "sql: database is closed"): // The error is not exported.
		return evtoutbox.ClientUnusable(fmt.Errorf("%w; stop the relay before you close its database, or make a new store on an open one", err))
	case strings.Contains(err.Error(), "no such table"),
		strings.Contains(err.Error(), "no such column: cleared"), strings.Contains(err.Error(), "no such column: repairs"):
		return evtoutbox.BadSetup(err, "check the name %s, and %s", n.quoted(""), storekit.MigrateRemedy(n.kind))
	}
	return explainFile(err)
}

func explainFile(err error) error {
	var coded interface{ Code() int }
	if !errors.As(err, &coded) {
		return err
	}
	switch primary := coded.Code() & 0xff; primary {
	case sqlite3.SQLITE_CANTOPEN:
		return evtoutbox.BadSetup(err, "check that the path names a file in a directory that exists, and that this user may write both")
	case sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM:
		return evtoutbox.BadSetup(err, "open the database for writing, without query_only, as a user who may write the file and its directory")
	case sqlite3.SQLITE_NOTADB:
		return evtoutbox.BadSetup(err, "check the path")
	}
	return err
}

// isLocked goes by the text, which is the same under every driver. The second is a
// shared cache's.
func isLocked(err error) bool {
	return err != nil && !errors.Is(err, evtoutbox.ErrSetup) &&
		(strings.Contains(err.Error(), "database is locked") || strings.Contains(err.Error(), "database table is locked"))
}
