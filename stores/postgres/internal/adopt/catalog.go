package adopt

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/driverkit"
)

type adopter struct {
	pool          *pgxpool.Pool
	schema, table string
}

// New returns the adopter for an outbox. An empty schema means the search path.
func New(pool *pgxpool.Pool, schema, table string) driverkit.Adopter {
	return adopter{pool, schema, table}
}

// The lock is shared with migrations, and keeps two adoptions from copying the same rows.
const (
	beginSQL = `BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL client_encoding = 'UTF8'; SET LOCAL row_security = off; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '1min';
SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') <> 'remote_apply'`

	oneAtATimeSQL = "SELECT pg_advisory_xact_lock(1702261870, 0);\n"
)

func (a adopter) transact(ctx context.Context, work func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, a.pool, pgx.TxOptions{BeginQuery: beginSQL}, work)
}

// query scans each row into a value, whose scan targets fields returns.
func query[T any](ctx context.Context, a adopter, fields func(*T) []any, sql string, args ...any) (found []T, _ error) {
	err := a.transact(ctx, func(tx pgx.Tx) (err error) {
		rows, _ := tx.Query(ctx, sql, append([]any{pgx.QueryExecModeExec}, args...)...)
		found, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (value T, _ error) {
			err := row.Scan(fields(&value)...)
			return value, err
		})
		return err
	})
	return found, err
}

func (a adopter) texts(ctx context.Context, sql string, args ...any) ([]string, error) {
	return query(ctx, a, func(text *string) []any { return []any{text} }, sql, args...)
}

const tablesSQL = `
SELECT current_database(), nspname, t.relname, pg_table_is_visible(t.oid),
       EXISTS (SELECT FROM pg_class AS format JOIN pg_attribute ON attrelid = format.oid AND attname = 'oldest_compatible'
               WHERE format.relnamespace = t.relnamespace AND format.relname IN (
                   (t.relname || '_format')::name, regexp_replace(t.relname, '_(claims|copied|format|paused|relays|subscriptions)$', '_format')::name)),
       (t.oid = to_regclass($1::text)) IS TRUE,
       coalesce((SELECT home.nspname || '.' || root.relname FROM pg_class AS root JOIN pg_namespace AS home ON home.oid = root.relnamespace
                 WHERE t.relispartition AND root.oid = pg_partition_root(t.oid)), '')
FROM pg_class AS t JOIN pg_namespace ON pg_namespace.oid = t.relnamespace
WHERE t.relkind IN ('r', 'p') AND nspname !~ '^pg_' AND nspname <> 'information_schema'
ORDER BY 2, 3`

func (a adopter) Tables(ctx context.Context) ([]driverkit.Table, error) {
	return query(ctx, a, func(t *driverkit.Table) []any {
		return []any{&t.Database, &t.Schema, &t.Name, &t.Default, &t.Ours, &t.IsOutbox, &t.Root}
	}, tablesSQL, quote(a.schema, a.table))
}

// The numbers are those of [driverkit.ColumnKind].
const columnsSQL = `
SELECT attname, CASE typtype WHEN 'e' THEN 'enum' ELSE format_type(atttypid, atttypmod) END,
       CASE WHEN 'bytea'::regtype IN (atttypid, typbasetype) THEN 1 ELSE CASE typcategory WHEN 'B' THEN 2 WHEN 'N' THEN 3 WHEN 'D' THEN 4 ELSE 0 END END,
       NOT attnotnull, attgenerated <> '', EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisprimary AND attnum = ANY (indkey)),
       pg_get_expr(adbin, adrelid)
FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped
ORDER BY attnum`

func (a adopter) Columns(ctx context.Context, table driverkit.Table) ([]driverkit.Column, error) {
	return query(ctx, a, func(c *driverkit.Column) []any {
		return []any{&c.Name, &c.Type, &c.Kind, &c.Nullable, &c.Generated, &c.InPrimaryKey, &c.Default}
	}, columnsSQL, quote(table.Schema, table.Name))
}

// quote leaves out an empty schema.
func quote(schema, name string) string {
	if schema == "" {
		return pgx.Identifier{name}.Sanitize()
	}
	return pgx.Identifier{schema, name}.Sanitize()
}

// literal quotes text in a way that no setting changes, and that cannot end a function's body.
func literal(text string) string {
	if !strings.ContainsAny(text, `\$`) {
		return "'" + strings.ReplaceAll(text, "'", "''") + "'"
	}
	return "E'" + strings.NewReplacer(`\`, `\\`, "'", "''", "$", `\x24`).Replace(text) + "'"
}

func joined[T any](values []T, separator string, write func(T) string) string {
	parts := make([]string, len(values))
	for i, value := range values {
		parts[i] = write(value)
	}
	return strings.Join(parts, separator)
}
