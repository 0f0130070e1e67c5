package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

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
	return names.migrations(cfg.Schema != "", !cfg.NoNotify), nil
}

// Migrate creates the tables, or brings them up to this release's format. It also
// mends an outbox that was copied from another database, or whose schema was
// renamed. Any number of processes may call it at once, while producers and relays
// run. When there is nothing to do, it needs no more privileges than a relay.
func (s *table) Migrate(ctx context.Context) error {
	err := s.migrationStep(ctx, func(tx pgx.Tx) error { return s.upgrade(ctx, tx) })
	if err == nil {
		err = s.mendAfterCopy(ctx)
	}
	if err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	return nil
}

// migrationStep runs a transaction while no other process runs one.
func (s *table) migrationStep(ctx context.Context, step func(pgx.Tx) error) error {
	return s.converse(ctx, migratePinsSQL, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, lockMigrationsSQL); err != nil {
			return err
		}
		return step(tx)
	})
}

func (s *table) upgrade(ctx context.Context, tx pgx.Tx) error {
	found, err := s.inspect(ctx, tx)
	if err != nil {
		return err
	}
	if err := found.format.CheckMigratable(s.names.qualified(""), s.names.kind, formatVersion); err != nil {
		return err
	}
	// CREATE SCHEMA IF NOT EXISTS needs a privilege even when it does exist.
	scripts := s.names.migrations(s.names.schema != "" && !found.hasSchema, !s.noNotify)
	scripts = scripts[min(found.format.Version, len(scripts)):]
	if found.schemaRenamed && found.mayAlter {
		scripts = append(scripts, s.names.sql(inOwnSchema(rebindEnqueueSQL)))
	}
	if s.noNotify && found.hasTrigger {
		scripts = append(scripts, s.names.sql(exclusively("DROP TRIGGER evtoutbox_notify ON {outbox}")))
	}
	for _, script := range scripts {
		if _, err := tx.Exec(ctx, script); err != nil {
			return err
		}
	}
	return nil
}
