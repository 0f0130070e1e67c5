package postgres

import (
	"context"
	"fmt"

	"github.com/evtoutbox/outbox/evtoutbox"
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
//
// It does the same for the subscriptions' queues, and passes the outbox's grants on to them and
// to the table of relays.
func (s *Store) Migrate(ctx context.Context) error {
	if err := s.table.Migrate(ctx); err != nil {
		return err
	}
	return during("migrate the queues", s.migrateQueues(ctx))
}

// Migrate is as [Store.Migrate] describes.
func (s *table) Migrate(ctx context.Context) error {
	err := s.migrationStep(ctx, func(tx *session) { s.upgrade(tx) })
	if err == nil {
		err = s.mendAfterCopy(ctx)
	}
	return during("migrate", err)
}

// migrationStep runs a transaction while no other process runs one.
func (s *table) migrationStep(ctx context.Context, step func(*session)) error {
	if err := s.connections.migrating.enter(ctx); err != nil {
		return err
	}
	defer s.connections.migrating.leave()
	return s.inSession(ctx, migratePinsSQL, func(tx *session) {
		tx.exec(lockMigrationsSQL)
		step(tx)
	})
}

// upgrade returns what was there before.
func (s *table) upgrade(tx *session) installation {
	found := s.inspect(tx)
	tx.fail(found.format.CheckMigratable(s.names.qualified(""), s.names.kind, formatVersion))
	// CREATE SCHEMA IF NOT EXISTS needs a privilege even when it does exist.
	scripts := migrations(s.names.kind, s.names.schema != "" && !found.hasSchema, !s.noNotify)
	for _, script := range scripts[min(found.format.Version, len(scripts)):] {
		tx.exec(script)
	}
	if found.format.Version == formatVersion && found.mayAlter && s.names.kind != storekit.KindQueue {
		tx.exec(inOwnSchema(script("2/relays")))
	}
	if found.schemaRenamed && found.mayAlter {
		tx.exec(inOwnSchema(rebindFunctionsSQL))
	}
	if s.noNotify && found.hasTrigger {
		tx.exec(exclusively("DROP TRIGGER evtoutbox_notify ON {outbox}"))
	}
	return found
}

// installation is what the database holds under the outbox's names.
type installation struct {
	format                                     storekit.Format
	hasSchema, hasTable, hasFormat, hasTrigger bool
	// schemaRenamed says that the enqueue function looks for the table in another schema.
	schemaRenamed bool
	mayAlter      bool
}

const (
	// Reading pg_class first makes this session catch up with tables that another
	// created while it waited for the lock; to_regclass alone may answer from a
	// stale cache.
	inspectSQL = `
SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1::text),
       EXISTS (SELECT FROM pg_class WHERE oid = to_regclass({outbox text})),
       EXISTS (SELECT FROM pg_class WHERE oid = to_regclass({format text})),
       EXISTS (SELECT FROM pg_trigger WHERE tgrelid = to_regclass({outbox text}) AND tgname = 'evtoutbox_notify'),
       EXISTS (SELECT FROM pg_class WHERE oid = to_regclass({outbox text}) AND pg_has_role(relowner, 'USAGE')),
       ` + schemaRenamedSQL

	schemaRenamedSQL = `EXISTS (
    SELECT FROM pg_class JOIN pg_proc ON pronamespace = relnamespace AND proname = (relname || '_enqueue')::name,
         substring(proconfig[1] FROM '^search_path=(.*), pg_temp$') AS bound_to
    WHERE pg_class.oid = to_regclass({outbox text}) AND pronargs = 7
      AND replace(bound_to, '"', '') <> replace(relnamespace::regnamespace::text, '"', '')
)`
)

func (s *table) inspect(tx *session) (found installation) {
	tx.read(into(&found.hasSchema, &found.hasTable, &found.hasFormat, &found.hasTrigger, &found.mayAlter, &found.schemaRenamed), inspectSQL, s.names.schema)
	switch table, format := s.names.qualified(""), s.names.qualified("_format"); {
	case found.hasTable && found.hasFormat:
		found.format = s.readFormat(tx)
	case found.hasTable:
		tx.fail(fmt.Errorf("%w: the table %s exists but was not made by evtoutbox; choose another table name", evtoutbox.ErrSetup, table))
	case found.hasFormat:
		tx.fail(fmt.Errorf("%w: %s exists but %s does not; restore it, or drop %s, %s and %s and migrate again",
			evtoutbox.ErrSetup, format, table, format, s.names.qualified("_claims"), s.names.qualified("_paused")))
	}
	return found
}

func (s *table) readFormat(tx *session) (format storekit.Format) {
	var rows int
	tx.read(into(&rows, &format.Kind, &format.Version, &format.OldestCompatible), "SELECT count(*) OVER (), kind, version, oldest_compatible FROM {format}")
	if rows != 1 {
		tx.fail(fmt.Errorf("%w: %s has %d rows, as after a schema-only restore; give it the one row that `evtoutbox migrate --print` shows",
			evtoutbox.ErrSetup, s.names.qualified("_format"), rows))
	}
	return format
}

var _ storekit.Formatted = (*table)(nil)

// Format implements [storekit.Formatted].
func (s *table) Format(ctx context.Context) (format storekit.Format, _ error) {
	err := s.inSession(ctx, questionPinsSQL, func(tx *session) {
		var exists bool
		if tx.read(into(&exists), "SELECT to_regclass({format text}) IS NOT NULL"); exists {
			format = s.readFormat(tx)
		}
	})
	return format, err
}

// LatestFormat implements [storekit.Formatted].
func (s *table) LatestFormat() int { return formatVersion }
