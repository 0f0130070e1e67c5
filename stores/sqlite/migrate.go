package sqlite

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

//go:embed migrations/1.sql
var version1SQL string

//go:embed migrations/guard.sql
var guardSQL string

//go:embed migrations/2.sql
var version2SQL string

//go:embed migrations/purge.sql
var inboxPurgeSQL string

// formatVersion is the number of migrations that this release knows.
const formatVersion = 2

// Migrations returns the SQL that [Store.Migrate] runs, for use with another
// migration tool. The first script makes format version 1, and each later one
// the next version. Run each once, in a transaction. A release only ever adds
// scripts.
func Migrations(cfg Config) ([]string, error) {
	return migrations(storekit.KindOutbox, cfg)
}

// InboxMigrations is [Migrations] for an inbox.
func InboxMigrations(cfg InboxConfig) ([]string, error) {
	return migrations(storekit.KindInbox, cfg.tableConfig())
}

func migrations(kind string, cfg Config) ([]string, error) {
	names, err := newNames(kind, cfg)
	if err != nil {
		return nil, err
	}
	return names.migrations(), nil
}

func (n *names) migrations() []string {
	version2 := version2SQL
	if n.kind == storekit.KindInbox {
		version2 = inboxPurgeSQL + "\n" + version2
	}
	return []string{n.scripts.Replace(version1SQL + "\n" + guardSQL), n.scripts.Replace(version2)}
}

// Migrate creates the tables, or brings them up to this release's format. Any
// number of processes may call it at once. When there is nothing to do, it waits
// for no writer. It refuses the same settings as [Store.Check].
//
// After an upgrade it reads the whole table, with no lock, and mends the rows that an
// insert had left where no relay would find them.
func (s *table) Migrate(ctx context.Context) error {
	var scripts []string
	err := s.read(ctx, func(db *session) (err error) {
		if err = s.checkSettings(db); err == nil {
			scripts, err = s.missingMigrations(db)
		}
		return err
	})
	if err == nil && len(scripts) > 0 {
		err = s.write(ctx, func(db *session) error {
			scripts, err := s.missingMigrations(db) // Another process may have come first.
			for i := 0; err == nil && i < len(scripts); i++ {
				err = db.run(scripts[i])
			}
			return err
		})
		if err == nil {
			err = s.mendAll(ctx)
		}
	}
	if err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	return nil
}

func (s *table) missingMigrations(db *session) ([]string, error) {
	format, err := s.inspect(db)
	if err != nil {
		return nil, err
	}
	if err := format.CheckMigratable(s.names.quoted(""), s.names.kind, formatVersion); err != nil {
		return nil, err
	}
	if format.Version >= formatVersion {
		return nil, nil
	}
	hiding, err := values[string](db, hidingSQL, s.names.table)
	if len(hiding) > 0 {
		return nil, fmt.Errorf("%w: the temporary table %q would be migrated in place of the real one; drop it, or migrate on another connection", evtoutbox.ErrSetup, hiding[0])
	}
	return s.names.migrations()[max(format.Version, 0):], err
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
	err = s.read(ctx, func(db *session) (err error) {
		format, _, err = s.readFormat(db)
		return err
	})
	return format, err
}

// readFormat returns the zero format if none is recorded, and says whether the messages' table exists.
func (s *table) readFormat(db *session) (found storekit.Format, hasTable bool, err error) {
	hasFormat, rows := false, 0
	if err := db.query(inspectSQL, []any{s.names.table}, []any{&hasTable, &hasFormat}, nil); err != nil || !hasFormat {
		return found, hasTable, err
	}
	err = db.query(readFormatSQL, nil, []any{&found.Kind, &found.Version, &found.OldestCompatible}, func() error {
		rows++
		return nil
	})
	if err == nil && rows != 1 {
		err = fmt.Errorf("%w: %s has %d rows, as after a schema-only restore; give it the one row that `evtoutbox migrate --print` shows",
			evtoutbox.ErrSetup, s.names.quoted("_format"), rows)
	}
	return found, hasTable, err
}

// inspect is readFormat, but refuses either table without the other.
func (s *table) inspect(db *session) (storekit.Format, error) {
	found, hasTable, err := s.readFormat(db)
	table, format := s.names.quoted(""), s.names.quoted("_format")
	switch hasFormat := found != (storekit.Format{}); {
	case err != nil || hasTable == hasFormat:
		return found, err
	case hasTable:
		return found, fmt.Errorf("%w: the table %s exists but was not made by evtoutbox; choose another table name", evtoutbox.ErrSetup, table)
	}
	return found, fmt.Errorf("%w: %s exists but %s does not; restore it, or drop %s, %s and %s and migrate again",
		evtoutbox.ErrSetup, format, table, format, s.names.quoted("_claims"), s.names.quoted("_paused"))
}
