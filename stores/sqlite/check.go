package sqlite

import (
	"context"
	"errors"
	"fmt"
	"strings"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/storekit"
)

// Check reports whether a relay can use the table: that the database's settings
// are safe, the tables exist in a format that this release knows, and the file
// can be written. It implements [evtoutbox.Checker].
func (s *table) Check(ctx context.Context) error {
	err := s.read(ctx, func(db *session) error {
		if err := s.checkSettings(db); err != nil {
			return err
		}
		format, err := s.inspect(db)
		if err != nil {
			return err
		}
		return format.CheckUsable(s.names.quoted(""), s.names.kind, formatVersion)
	})
	if err != nil {
		return err
	}
	return s.write(ctx, func(db *session) error {
		_, err := db.exec(takeLockSQL)
		return err
	})
}

const settingsSQL = `
SELECT (SELECT file FROM pragma_database_list WHERE name = 'main'),
       (SELECT timeout FROM pragma_busy_timeout),
       (SELECT journal_mode FROM pragma_journal_mode),
       (SELECT encoding FROM pragma_encoding),
       EXISTS (SELECT 1 FROM pragma_function_list WHERE name = 'octet_length')`

// checkSettings refuses a database that was opened in a way that would break a
// rule, or make the caller's own writes fail.
func (s *table) checkSettings(db *session) error {
	var (
		file, journal, encoding string
		busyTimeout             int
		recent                  bool
	)
	if err := db.query(settingsSQL, nil, []any{&file, &busyTimeout, &journal, &encoding, &recent}, nil); err != nil {
		return err
	}
	var fault string
	switch pooled := s.db.Stats().MaxOpenConnections != 1; {
	case !recent:
		fault = "the driver's SQLite is older than 3.43; open the database with sqlite.Open"
	case file == "" && pooled:
		fault = "the database is in memory, where each connection may get one of its own; use a file, or call SetMaxOpenConns(1)"
	case busyTimeout == 0 && pooled:
		fault = "the database has no busy timeout, so your writes would fail whenever a relay wrote; open it with sqlite.Open, or add _pragma=busy_timeout(10000) to its DSN"
	case journal == "off" || journal == "memory" && file != "":
		fault = "with journal_mode " + journal + " a transaction is not atomic; open the database with sqlite.Open, or use journal_mode WAL"
	case encoding != "UTF-8":
		fault = "the database's encoding is " + encoding + ", which would alter text payloads; use a UTF-8 database"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", evtoutbox.ErrSetup, fault)
}

// explain adds the remedy to an error that comes from a mistake in set-up.
func (n *names) explain(err error) error {
	if err != nil && strings.Contains(err.Error(), "no such table") {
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
		remedy = "open the database for writing, as a user who may write the file and its directory"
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

// isLocked also goes by the text, which is the same under every driver.
func isLocked(err error) bool {
	return resultCode(err) == sqlite3.SQLITE_BUSY || err != nil && strings.Contains(err.Error(), "database is locked")
}
