package sqlite

import (
	"context"
	"fmt"
	"runtime"
	"time"
)

// Check reports whether a relay can use the table: that the database's settings
// are safe, the tables exist in a format that this release knows, and messages
// can be claimed and settled. It implements [evtoutbox.Checker].
func (s *table) Check(ctx context.Context) error {
	err := s.read(ctx, func(db *session) {
		s.checkSettings(db)
		db.fail(db.inspect().CheckUsable(s.names.quoted(""), s.names.kind, formatVersion))
		if missing := db.missing(indexes); len(missing) > 0 {
			db.refuse("%s lacks the index %q, as after CREATE TABLE AS; migrate a new table, and copy the rows into it in order of seq", s.names.quoted(""), missing[0])
		}
	})
	if err != nil {
		return err
	}
	// A null matches no row, so this tries what a relay does and changes nothing.
	return s.write(ctx, func(db *session) {
		for _, template := range []string{takeSQL, retrySQL, abandonSQL, retainSQL, deleteSQL, extendSQL, endClaimSQL, surveySQL} {
			db.exec(template, make([]any, 7)...)
		}
	})
}

const missingSQL = `
SELECT ?1 || '_' || value FROM json_each(?2)
WHERE (?1 || '_' || value) COLLATE NOCASE NOT IN (SELECT name FROM sqlite_master) ORDER BY key`

// missing returns the names, with these suffixes, that the schema lacks.
func (db *session) missing(suffixes []string) []string {
	return values[string](db, missingSQL, db.names.table, jsonList(suffixes))
}

const settingsSQL = `
SELECT (SELECT timeout FROM pragma_busy_timeout),
       (SELECT journal_mode FROM pragma_journal_mode),
       (SELECT locking_mode FROM pragma_locking_mode),
       (SELECT encoding FROM pragma_encoding),
       EXISTS (SELECT 1 FROM pragma_function_list WHERE name = 'octet_length')`

// checkSettings refuses a database that was opened in a way that would break a
// rule, or make the caller's own writes fail.
func (s *table) checkSettings(db *session) {
	var (
		journal, locking, encoding string
		busyTimeout                int
		recent                     bool
	)
	db.scan(settingsSQL, nil, &busyTimeout, &journal, &locking, &encoding, &recent)
	switch pooled := s.db.Stats().MaxOpenConnections != 1; {
	case db.err != nil:
	case !recent:
		db.refuse("the driver's SQLite is older than 3.43; open the database with sqlite.Open")
	case db.file.path == "" && pooled:
		db.refuse("the database is in memory, where each connection may get one of its own; use a file, or call SetMaxOpenConns(1)")
	case busyTimeout == 0 && pooled:
		db.refuse("the database has no busy timeout, so your writes would fail whenever a relay wrote; open it with sqlite.Open, or add _pragma=busy_timeout(10000) to its DSN")
	case locking == "exclusive" && pooled:
		db.refuse("with locking_mode EXCLUSIVE one connection locks the pool's others out for good; use locking_mode NORMAL, or call SetMaxOpenConns(1)")
	case encoding != "UTF-8":
		db.refuse("the database's encoding is %s, which would alter text payloads; use a UTF-8 database", encoding)
	case journal != "wal" && pooled && s.locksAreOff(db): // WAL cannot be used without locks.
		db.refuse("two connections can write at once, as with nolock=1 or vfs=unix-none, which corrupts the file; leave that out of the DSN")
	default:
		db.checkJournal(journal)
	}
}

func (db *session) checkJournal(mode string) {
	if mode == "off" || mode == "memory" && db.file.path != "" {
		db.refuse("with journal_mode %s a transaction is not atomic; open the database with sqlite.Open, or use journal_mode WAL", mode)
	}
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
	defer func() { first.err = nil }() // A refusal is an answer.
	second.ctx = context.WithoutCancel(ctx)
	for _, db := range []*session{first, second} {
		defer db.setPragma("busy_timeout", off)()
		if db.err == nil {
			db.beginImmediate(ctx)
		}
		if db.err != nil {
			return false
		}
		defer db.restore("ROLLBACK")
	}
	return true
}

// The levels of PRAGMA synchronous.
const (
	synchronousOff = iota
	synchronousNormal
	synchronousFull
	synchronousExtra
)

// pinDurability makes the session's commit reach the disk before it returns. That flushes
// the whole log, so a claim also makes durable the transactions whose messages it took.
func (db *session) pinDurability() {
	var journal string
	db.scan("PRAGMA main.journal_mode", nil, &journal)
	if db.checkJournal(journal); db.expendable && journal == "wal" {
		db.pinExpendable()
		return
	}
	// Without WAL, the commit is the removal of the journal, which only EXTRA flushes.
	wanted := synchronousExtra
	if journal == "wal" {
		wanted = synchronousFull
	}
	db.pin("main.synchronous", func(level int) int { return max(level, wanted) })
	if runtime.GOOS == "darwin" { // There, fsync stops at the disk's cache.
		db.pin("fullfsync", func(int) int { return 1 })
	}
}

// Warnings implements [evtoutbox.Warner].
func (s *table) Warnings(ctx context.Context) []string {
	warnings, _ := ask(ctx, s, "warn", func(db *session) (warnings []string) {
		var level int
		switch db.scan("PRAGMA main.synchronous", nil, &level); {
		case db.file.path == "":
			warnings = append(warnings, "the database is in memory, so its messages end with the process; use a file")
		case level == synchronousOff:
			warnings = append(warnings, "with synchronous=OFF, a power cut can undo your own commits and corrupt the file; open the database with sqlite.Open")
		case level == synchronousNormal:
			warnings = append(warnings, "with synchronous=NORMAL, a power cut can undo your own last commits, with their unsent messages and seen IDs; "+
				"open the database with sqlite.Open")
		}
		for _, name := range db.missing(triggers[s.names.kind]) {
			warnings = append(warnings, fmt.Sprintf("the trigger %q is missing; create it as `evtoutbox migrate --print` shows", name))
		}
		return warnings
	})
	return warnings
}
