package sqlite

import (
	"context"
	"errors"
	"fmt"
	"strings"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Check reports whether a relay can use the table: that the database's settings
// are safe, the tables exist in a format that this release knows, and messages
// can be claimed and settled. It implements [evtoutbox.Checker].
func (s *table) Check(ctx context.Context) error {
	err := s.read(ctx, func(db *session) error {
		if err := s.checkSettings(db); err != nil {
			return err
		}
		format, err := s.inspect(db)
		if err != nil {
			return err
		}
		if err := format.CheckUsable(s.names.quoted(""), s.names.kind, formatVersion); err != nil {
			return err
		}
		missing, err := missingObjects(db, s.names.indexes())
		if len(missing) > 0 {
			return fmt.Errorf("%w: %s lacks the index %q, as after CREATE TABLE AS; migrate a new table, and copy the rows into it in order of seq",
				evtoutbox.ErrSetup, s.names.quoted(""), missing[0])
		}
		return err
	})
	if err != nil {
		return err
	}
	// A null matches no row, so this tries what a relay does and changes nothing.
	return s.write(ctx, func(db *session) error {
		for _, template := range []string{takeSQL, retrySQL, abandonSQL, retainSQL, deleteSQL, extendSQL, endClaimSQL, surveySQL} {
			if _, err := db.exec(template, make([]any, 7)...); err != nil {
				return err
			}
		}
		return nil
	})
}

const missingSQL = "SELECT value FROM json_each(?1) WHERE value COLLATE NOCASE NOT IN (SELECT name FROM sqlite_master) ORDER BY key"

// missingObjects returns the names that the schema lacks.
func missingObjects(db *session, names []string) ([]string, error) {
	return values[string](db, missingSQL, jsonList(names))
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
		return fmt.Errorf("%w: %w; check the name %s, and %s", evtoutbox.ErrSetup, err, n.quoted(""), storekit.MigrateRemedy(n.kind))
	}
	return explainFile(err)
}

func explainFile(err error) error {
	var remedy string
	switch resultCode(err) {
	case sqlite3.SQLITE_CANTOPEN:
		remedy = "check that the path names a file in a directory that exists, and that this user may write both"
	case sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM:
		remedy = "open the database for writing, without query_only, as a user who may write the file and its directory"
	case sqlite3.SQLITE_NOTADB:
		remedy = "check the path"
	default:
		return err
	}
	return fmt.Errorf("%w: %w; %s", evtoutbox.ErrSetup, err, remedy)
}

// resultCode returns SQLite's primary code for the error, or zero.
func resultCode(err error) int {
	var coded interface{ Code() int }
	if !errors.As(err, &coded) {
		return 0
	}
	return coded.Code() & 0xff
}

// isLocked goes by the text, which is the same under every driver. The second is a
// shared cache's.
func isLocked(err error) bool {
	if err == nil || errors.Is(err, evtoutbox.ErrSetup) {
		return false
	}
	text := fmt.Sprint(err)
	return strings.Contains(text, "database is locked") || strings.Contains(text, "database table is locked")
}
