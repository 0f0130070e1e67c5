package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// installation is what the database holds under the outbox's names.
type installation struct {
	format                storekit.Format
	hasSchema, hasTrigger bool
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
       EXISTS (SELECT FROM pg_class WHERE oid = to_regclass($2::text)),
       EXISTS (SELECT FROM pg_class WHERE oid = to_regclass($3::text)),
       EXISTS (SELECT FROM pg_trigger WHERE tgrelid = to_regclass($2::text) AND tgname = 'evtoutbox_notify'),
       EXISTS (SELECT FROM pg_class WHERE oid = to_regclass($2::text) AND pg_has_role(relowner, 'USAGE')),
       ` + schemaRenamedSQL

	schemaRenamedSQL = `EXISTS (
    SELECT FROM pg_class JOIN pg_proc ON pronamespace = relnamespace AND proname = (relname || '_enqueue')::name,
         substring(proconfig[1] FROM '^search_path=(.*), pg_temp$') AS bound_to
    WHERE pg_class.oid = to_regclass({outbox text}) AND pronargs = 7
      AND replace(bound_to, '"', '') <> replace(relnamespace::regnamespace::text, '"', '')
)`

	readFormatSQL = "SELECT kind, version, oldest_compatible FROM {format}"
)

func (s *table) inspect(ctx context.Context, tx pgx.Tx) (installation, error) {
	var (
		found               installation
		hasTable, hasFormat bool
	)
	table, format := s.names.qualified(""), s.names.qualified("_format")
	err := tx.QueryRow(ctx, s.names.sql(inspectSQL), s.names.schema, table, format).
		Scan(&found.hasSchema, &hasTable, &hasFormat, &found.hasTrigger, &found.mayAlter, &found.schemaRenamed)
	switch {
	case err != nil || !hasTable && !hasFormat:
		return found, err
	case !hasFormat:
		return found, fmt.Errorf("%w: the table %s exists but was not made by evtoutbox; choose another table name", evtoutbox.ErrSetup, table)
	case !hasTable:
		return found, fmt.Errorf("%w: %s exists but %s does not; restore it, or drop %s, %s and %s and migrate again",
			evtoutbox.ErrSetup, format, table, format, s.names.qualified("_claims"), s.names.qualified("_paused"))
	}
	found.format, err = s.readFormat(ctx, tx)
	return found, err
}

func (s *table) readFormat(ctx context.Context, tx pgx.Tx) (storekit.Format, error) {
	rows, _ := tx.Query(ctx, s.names.sql(readFormatSQL))
	formats, err := pgx.CollectRows(rows, pgx.RowToStructByPos[storekit.Format])
	if err != nil {
		return storekit.Format{}, err
	}
	if len(formats) != 1 {
		return storekit.Format{}, fmt.Errorf("%w: %s has %d rows, as after a schema-only restore; give it the one row that `evtoutbox migrate --print` shows",
			evtoutbox.ErrSetup, s.names.qualified("_format"), len(formats))
	}
	return formats[0], nil
}

var _ storekit.Formatted = (*table)(nil)

// Format implements [storekit.Formatted].
func (s *table) Format(ctx context.Context) (format storekit.Format, err error) {
	err = s.converse(ctx, questionPinsSQL, func(tx pgx.Tx) (err error) {
		var exists bool
		if err = tx.QueryRow(ctx, "SELECT to_regclass($1::text) IS NOT NULL", s.names.qualified("_format")).Scan(&exists); exists {
			format, err = s.readFormat(ctx, tx)
		}
		return err
	})
	return format, err
}

// LatestFormat implements [storekit.Formatted].
func (s *table) LatestFormat() int { return formatVersion }
