package postgres

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/storekit"
)

var (
	//go:embed migrations/1.sql
	version1SQL string
	//go:embed migrations/guard.sql
	guardSQL string
	//go:embed migrations/enqueue.sql
	enqueueFunctionSQL string
	//go:embed migrations/notify.sql
	notifySQL string
)

// formatVersion is the number of migrations that this release knows.
const formatVersion = 1

const (
	createSchemaSQL = "CREATE SCHEMA IF NOT EXISTS {schema};\n\n"
	dropNotifySQL   = "DROP TRIGGER evtoutbox_notify ON {outbox}"

	// One lock for all outboxes, since two may have to create the same schema.
	lockMigrationsSQL = "SELECT pg_advisory_xact_lock(1702261870, 0)"
)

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

func (n *names) migrations(createSchema, notify bool) []string {
	first := version1SQL + "\n" + guardSQL
	if n.kind == storekit.KindOutbox {
		first += "\n" + enqueueFunctionSQL
	}
	if createSchema {
		first = createSchemaSQL + first
	}
	if notify {
		first += "\n" + notifySQL
	}
	return []string{n.sql(first)}
}

// Migrate creates the tables, or brings them up to this release's format. Any
// number of processes may call it at once. When there is nothing to do, it needs
// no more privileges than a relay.
func (s *table) Migrate(ctx context.Context) error {
	err := s.converse(ctx, pinsSQL, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, lockMigrationsSQL); err != nil {
			return err
		}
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
		if s.noNotify && found.hasTrigger {
			scripts = append(scripts, s.names.sql(dropNotifySQL))
		}
		for _, script := range scripts {
			if _, err := tx.Exec(ctx, script); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	return nil
}

// installation is what the database holds under the outbox's names.
type installation struct {
	format                storekit.Format
	hasSchema, hasTrigger bool
}

const (
	// Reading pg_class first makes this session catch up with tables that another
	// created while it waited for the lock; to_regclass alone may answer from a
	// stale cache.
	inspectSQL = `
SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1::text),
       EXISTS (SELECT FROM pg_class WHERE oid = to_regclass($2::text)),
       EXISTS (SELECT FROM pg_class WHERE oid = to_regclass($3::text)),
       EXISTS (SELECT FROM pg_trigger WHERE tgrelid = to_regclass($2::text) AND tgname = 'evtoutbox_notify')`

	readFormatSQL = "SELECT kind, version, oldest_compatible FROM {format}"
)

func (s *table) inspect(ctx context.Context, tx pgx.Tx) (installation, error) {
	var (
		found               installation
		hasTable, hasFormat bool
	)
	table, format := s.names.qualified(""), s.names.qualified("_format")
	err := tx.QueryRow(ctx, inspectSQL, s.names.schema, table, format).Scan(&found.hasSchema, &hasTable, &hasFormat, &found.hasTrigger)
	switch {
	case err != nil || !hasTable && !hasFormat:
		return found, err
	case !hasFormat:
		return found, fmt.Errorf("%w: the table %s exists but was not made by evtoutbox; choose another table name", evtoutbox.ErrSetup, table)
	case !hasTable:
		return found, fmt.Errorf("%w: %s exists but %s does not; restore it, or drop %s, %s and %s and migrate again",
			evtoutbox.ErrSetup, format, table, format, s.names.qualified("_claims"), s.names.qualified("_paused"))
	}
	rows, _ := tx.Query(ctx, s.names.sql(readFormatSQL))
	formats, err := pgx.CollectRows(rows, pgx.RowToStructByPos[storekit.Format])
	if err != nil {
		return found, err
	}
	if len(formats) != 1 {
		return found, fmt.Errorf("%w: %s has %d rows, as after a schema-only restore; give it the one row that `evtoutbox migrate --print` shows",
			evtoutbox.ErrSetup, format, len(formats))
	}
	found.format = formats[0]
	return found, nil
}
