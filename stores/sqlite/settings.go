package sqlite

import (
	"context"
	"database/sql/driver"
	"fmt"
	"runtime"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// The levels of PRAGMA synchronous.
const (
	synchronousOff = iota
	synchronousNormal
	synchronousFull
	synchronousExtra
)

// pin changes one of the connection's settings until the session is closed.
func (db *session) pin(name string, change func(int) int) error {
	undo, err := db.setPragma(name, change)
	db.undo = append(db.undo, undo)
	return err
}

// setPragma changes one of the connection's settings until undo is called.
func (db *session) setPragma(name string, change func(int) int) (undo func(), err error) {
	var old int
	if err := db.query("PRAGMA "+name, nil, []any{&old}, nil); err != nil || change(old) == old {
		return func() {}, err
	}
	set := func(value int) string { return fmt.Sprintf("PRAGMA %s = %d", name, value) }
	return func() { db.restore(set(old)) }, db.run(set(change(old)))
}

// restore puts the connection back as its owner had it, or else has the pool
// drop it.
func (db *session) restore(sql string) {
	if _, err := db.conn.ExecContext(context.WithoutCancel(db.ctx), sql); err != nil {
		db.closeStatements()
		_ = db.conn.Raw(func(any) error { return driver.ErrBadConn })
	}
}

// pinDurability makes the session's commit reach the disk before it returns. That flushes
// the whole log, so a claim also makes durable the transactions whose messages it took.
func (db *session) pinDurability() error {
	var journal string
	if err := db.query("PRAGMA main.journal_mode", nil, []any{&journal}, nil); err != nil {
		return err
	}
	if err := checkJournal(journal, db.file.path); err != nil {
		return err
	}
	// Without WAL, the commit is the removal of the journal, which only EXTRA flushes.
	wanted := synchronousExtra
	if journal == "wal" {
		wanted = synchronousFull
	}
	err := db.pin("main.synchronous", func(level int) int { return max(level, wanted) })
	if err == nil && runtime.GOOS == "darwin" { // There, fsync stops at the disk's cache.
		err = db.pin("fullfsync", func(int) int { return 1 })
	}
	return err
}

func checkJournal(mode, path string) error {
	if mode == "off" || mode == "memory" && path != "" {
		return fmt.Errorf("%w: with journal_mode %s a transaction is not atomic; open the database with sqlite.Open, or use journal_mode WAL", evtoutbox.ErrSetup, mode)
	}
	return nil
}

const settingsSQL = `
SELECT (SELECT timeout FROM pragma_busy_timeout),
       (SELECT journal_mode FROM pragma_journal_mode),
       (SELECT locking_mode FROM pragma_locking_mode),
       (SELECT encoding FROM pragma_encoding),
       EXISTS (SELECT 1 FROM pragma_function_list WHERE name = 'octet_length')`

// checkSettings refuses a database that was opened in a way that would break a
// rule, or make the caller's own writes fail.
func (s *table) checkSettings(db *session) error {
	var (
		journal, locking, encoding string
		busyTimeout                int
		recent                     bool
	)
	if err := db.query(settingsSQL, nil, []any{&busyTimeout, &journal, &locking, &encoding, &recent}, nil); err != nil {
		return err
	}
	var fault string
	switch pooled := s.db.Stats().MaxOpenConnections != 1; {
	case !recent:
		fault = "the driver's SQLite is older than 3.43; open the database with sqlite.Open"
	case db.file.path == "" && pooled:
		fault = "the database is in memory, where each connection may get one of its own; use a file, or call SetMaxOpenConns(1)"
	case busyTimeout == 0 && pooled:
		fault = "the database has no busy timeout, so your writes would fail whenever a relay wrote; open it with sqlite.Open, or add _pragma=busy_timeout(10000) to its DSN"
	case locking == "exclusive" && pooled:
		fault = "with locking_mode EXCLUSIVE one connection locks the pool's others out for good; use locking_mode NORMAL, or call SetMaxOpenConns(1)"
	case encoding != "UTF-8":
		fault = "the database's encoding is " + encoding + ", which would alter text payloads; use a UTF-8 database"
	case journal != "wal" && pooled && s.locksAreOff(db): // WAL cannot be used without locks.
		fault = "two connections can write at once, as with nolock=1 or vfs=unix-none, which corrupts the file; leave that out of the DSN"
	default:
		return checkJournal(journal, db.file.path)
	}
	return fmt.Errorf("%w: %s", evtoutbox.ErrSetup, fault)
}

// locksAreOff tries to take the write lock twice, since no pragma tells. It says no when
// in doubt, as when the pool is slow to give a second connection.
func (s *table) locksAreOff(first *session) bool {
	ctx, cancel := context.WithTimeout(first.ctx, time.Second)
	defer cancel()
	second, err := s.openSession(ctx)
	if err != nil {
		return false
	}
	defer second.close()
	second.ctx = context.WithoutCancel(ctx)
	for _, db := range []*session{first, second} {
		undo, err := db.setPragma("busy_timeout", func(int) int { return 0 })
		defer undo()
		if err != nil || db.beginImmediate(ctx) != nil {
			return false
		}
		defer db.restore("ROLLBACK")
	}
	return true
}

// Warnings implements [evtoutbox.Warner].
func (s *table) Warnings(ctx context.Context) (warnings []string) {
	_ = s.read(ctx, func(db *session) error {
		warnings = nil
		var level int
		if err := db.query("PRAGMA main.synchronous", nil, []any{&level}, nil); err != nil {
			return err
		}
		switch {
		case db.file.path == "":
			warnings = append(warnings, "the database is in memory, so its messages end with the process; use a file")
		case level == synchronousOff:
			warnings = append(warnings, "with synchronous=OFF, a power cut can undo your own commits and corrupt the file; open the database with sqlite.Open")
		case level == synchronousNormal:
			warnings = append(warnings, "with synchronous=NORMAL, a power cut can undo your own last commits, with their unsent messages and seen IDs; "+
				"open the database with sqlite.Open")
		}
		missing, err := missingObjects(db, s.names.triggers())
		for _, name := range missing {
			warnings = append(warnings, fmt.Sprintf("the trigger %q is missing; create it as `evtoutbox migrate --print` shows", name))
		}
		return err
	})
	return warnings
}
