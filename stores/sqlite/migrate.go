package sqlite

import (
	"context"
	_ "embed"
	"strings"

	"github.com/evtoutbox/outbox/storekit"
)

//go:embed migrations/1.sql
var version1SQL string

//go:embed migrations/guard.sql
var guardSQL string

//go:embed migrations/2.sql
var version2SQL string

//go:embed migrations/guard2.sql
var guard2SQL string

//go:embed migrations/purge.sql
var inboxPurgeSQL string

//go:embed migrations/relays.sql
var relaysSQL string

// formatVersion is the number of migrations that this release knows.
const formatVersion = 2

// Migrations returns the SQL that [Store.Migrate] runs, for use with another
// migration tool. The first script makes format version 1, and each later one
// the next version. Run each once, in a transaction. A release only ever adds
// scripts.
func Migrations(cfg Config) ([]string, error) {
	return migrations(storekit.KindOutbox, cfg.Table)
}

// InboxMigrations is [Migrations] for an inbox.
func InboxMigrations(cfg InboxConfig) ([]string, error) {
	return migrations(storekit.KindInbox, cfg.Table)
}

func migrations(kind, table string) ([]string, error) {
	names, err := newNames(kind, table)
	if err != nil {
		return nil, err
	}
	return names.migrations(), nil
}

func (n *names) migrations() []string {
	version1, guards := version1SQL+"\n"+guardSQL, guard2SQL+"\n"+relaysSQL
	if n.kind == storekit.KindQueue { // Its rows have passed the outbox's guards, and its relays are the outbox's.
		version1, guards = version1SQL, ""
	}
	version2 := strings.Replace(version2SQL, "{guards}", guards, 1)
	if n.kind == storekit.KindInbox {
		version2 = inboxPurgeSQL + "\n" + version2
	}
	return []string{n.scripts.Replace(version1), n.scripts.Replace(version2)}
}

// Migrate creates the tables, or brings them up to this release's format. Any
// number of processes may call it at once. When there is nothing to do, it waits
// for no writer. It refuses the same settings as [Store.Check].
//
// After an upgrade it reads the whole table, with no lock, and mends the rows that an
// insert had left where no relay would find them.
func (s *table) Migrate(ctx context.Context) error {
	var outdated bool
	err := s.read(ctx, func(db *session) {
		s.checkSettings(db)
		outdated = len(db.missingMigrations()) > 0
	})
	if err == nil && outdated {
		if err = s.write(ctx, (*session).migrate); err == nil {
			err = s.mendAll(ctx)
		}
	}
	return during("migrate", err)
}

// migrate looks under the lock, since another process may have come first.
func (db *session) migrate() {
	for _, script := range db.missingMigrations() {
		db.run(script)
	}
}

func (db *session) missingMigrations() []string {
	format := db.inspect()
	db.fail(format.CheckMigratable(db.names.quoted(""), db.names.kind, formatVersion))
	if lacksRelays := format.Version <= formatVersion && db.lacksRelays(); lacksRelays && format.Version == formatVersion {
		return []string{db.names.replacer.Replace(relaysSQL)}
	}
	if format.Version >= formatVersion {
		return nil
	}
	if hiding := values[string](db, hidingSQL, db.names.table); len(hiding) > 0 {
		db.refuse("the temporary table %q would be migrated in place of the real one; drop it, or migrate on another connection", hiding[0])
	}
	return db.names.migrations()[max(format.Version, 0):]
}

const (
	inspectSQL = `
SELECT EXISTS (SELECT 1 FROM sqlite_master WHERE name = ?1 COLLATE NOCASE),
       EXISTS (SELECT 1 FROM sqlite_master WHERE name = (?1 || '_format') COLLATE NOCASE)`

	hidingSQL = "SELECT name FROM sqlite_temp_master WHERE type IN ('table', 'view') AND name COLLATE NOCASE IN (?1, ?1 || '_format')"

	readFormatSQL = "SELECT kind, version, oldest_compatible FROM {format}"
)

// LatestFormat implements [storekit.Formatted].
func (s *table) LatestFormat() int { return formatVersion }

// Format implements [storekit.Formatted].
func (s *table) Format(ctx context.Context) (format storekit.Format, err error) {
	if err := s.read(ctx, func(db *session) { format, _, _ = db.readFormat() }); err != nil {
		return storekit.Format{}, err
	}
	return format, nil
}

// readFormat returns the zero format if none is recorded.
func (db *session) readFormat() (found storekit.Format, hasTable, hasFormat bool) {
	if db.scan(inspectSQL, []any{db.names.table}, &hasTable, &hasFormat); hasFormat {
		if rows := db.scan(readFormatSQL, nil, &found.Kind, &found.Version, &found.OldestCompatible); rows != 1 {
			db.refuse("%s has %d rows, as after a schema-only restore; give it the one row that `evtoutbox migrate --print` shows", db.names.quoted("_format"), rows)
		}
	}
	return found, hasTable, hasFormat
}

// inspect is readFormat, but refuses either table without the other.
func (db *session) inspect() storekit.Format {
	found, hasTable, hasFormat := db.readFormat()
	switch name := db.names.quoted; {
	case hasTable && !hasFormat:
		db.refuse("the table %s exists but was not made by evtoutbox; choose another table name", name(""))
	case hasFormat && !hasTable:
		db.refuse("%[1]s exists but %s does not; restore it, or drop %[1]s, %[3]s and %s and migrate again", name("_format"), name(""), name("_claims"), name("_paused"))
	}
	return found
}
