package postgres

import (
	"context"

	"github.com/evtoutbox/outbox/storekit"
)

// formatVersion is the number of migrations that this release knows.
const formatVersion = 2

// One lock for all outboxes, since two may have to create the same schema.
const lockMigrationsSQL = "SELECT pg_advisory_xact_lock(1702261870, 0)"

// Format 1's script has backslashes in its patterns.
const migratePinsSQL = pinsSQL + ", set_config('standard_conforming_strings', 'on', true)"

// Migrations returns the SQL that [Store.Migrate] runs, for use with another
// migration tool. The first script makes format version 1, and each later one
// the next version. Run each once, in a transaction. A release only ever adds
// scripts.
func Migrations(cfg Config) ([]string, error) {
	return printableMigrations(storekit.KindOutbox, cfg)
}

// InboxMigrations is [Migrations] for an inbox.
func InboxMigrations(cfg InboxConfig) ([]string, error) {
	return printableMigrations(storekit.KindInbox, cfg.tableConfig())
}

func printableMigrations(kind string, cfg Config) ([]string, error) {
	names, err := newNames(kind, cfg)
	if err != nil {
		return nil, err
	}
	return column(migrations(kind, cfg.Schema != "", !cfg.NoNotify), names.sql), nil
}

// Migrate creates the tables, or brings them up to this release's format. It also
// mends an outbox that was copied from another database, or whose schema was
// renamed. Any number of processes may call it at once, while producers and relays
// run. When there is nothing to do, it needs no more privileges than a relay.
func (s *table) Migrate(ctx context.Context) error {
	err := s.migrationStep(ctx, s.upgrade)
	if err == nil {
		err = s.mendAfterCopy(ctx)
	}
	return during("migrate", err)
}

// migrationStep runs a transaction while no other process runs one.
func (s *table) migrationStep(ctx context.Context, step func(*session)) error {
	return s.converse(ctx, migratePinsSQL, func(tx *session) {
		tx.exec(lockMigrationsSQL)
		step(tx)
	})
}

func (s *table) upgrade(tx *session) {
	found := s.inspect(tx)
	tx.fail(found.format.CheckMigratable(s.names.qualified(""), s.names.kind, formatVersion))
	// CREATE SCHEMA IF NOT EXISTS needs a privilege even when it does exist.
	scripts := migrations(s.names.kind, s.names.schema != "" && !found.hasSchema, !s.noNotify)
	for _, script := range scripts[min(found.format.Version, len(scripts)):] {
		tx.exec(script)
	}
	if found.schemaRenamed && found.mayAlter {
		tx.exec(inOwnSchema(rebindEnqueueSQL))
	}
	if s.noNotify && found.hasTrigger {
		tx.exec(exclusively("DROP TRIGGER evtoutbox_notify ON {outbox}"))
	}
}
