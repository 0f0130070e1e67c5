package adopt

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/driverkit"
)

// tableInfo describes the outbox and the table to adopt.
type tableInfo struct {
	schema, table, source string
	owner, sourceOwner    string // Quoted.

	partitioned, hasChildren, notifies bool

	// function is the function that the table's trigger runs, or the name to give it if there
	// is none yet.
	function, functionSchema string
	// inherited says that this table is a partition, and has the trigger from its parent.
	hasTrigger, inherited bool
}

const tableInfoSQL = `
SELECT home.nspname, outbox.relowner::regrole::text, source.relowner::regrole::text, source.relkind = 'p',
       source.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = source.oid),
       EXISTS (SELECT FROM pg_trigger WHERE tgrelid = outbox.oid AND tgname = 'evtoutbox_notify'),
       tgname IS NOT NULL, (tgparentid <> 0) IS TRUE, coalesce(proname, $3::text), coalesce(theirs.nspname, home.nspname)
FROM pg_class AS outbox JOIN pg_namespace AS home ON home.oid = outbox.relnamespace, pg_class AS source
LEFT JOIN pg_trigger ON tgrelid = source.oid AND tgname = 'evtoutbox_forward'
LEFT JOIN pg_proc ON pg_proc.oid = tgfoid LEFT JOIN pg_namespace AS theirs ON theirs.oid = pronamespace
WHERE outbox.oid = $1::text::regclass AND source.oid = $2::text::regclass`

func (a adopter) readTableInfo(ctx context.Context, table driverkit.Table) (tableInfo, error) {
	source, prefix := quote(table.Schema, table.Name), a.table+"_from_"
	found, err := query(ctx, a, func(s *tableInfo) []any {
		return []any{&s.schema, &s.owner, &s.sourceOwner, &s.partitioned, &s.hasChildren, &s.notifies, &s.hasTrigger, &s.inherited, &s.function, &s.functionSchema}
	}, tableInfoSQL, quote(a.schema, a.table), source, fmt.Sprintf("%s%.4x", prefix, sha256.Sum256([]byte(source))))
	if err != nil {
		return tableInfo{}, err
	}
	s := found[0]
	s.table, s.source = a.table, source
	switch {
	case s.functionSchema != s.schema || !strings.HasPrefix(s.function, prefix):
		return s, fmt.Errorf("%s is forwarded to another outbox, by the function %s; run adopt --undo with that outbox first", source, quote(s.functionSchema, s.function))
	case s.inherited:
		return s, fmt.Errorf("%s is forwarded as a partition of %q; name that table instead", source, table.Root)
	}
	return s, nil
}

// sibling is the quoted name of the outbox, or of something that has its name and a suffix.
func (s tableInfo) sibling(suffix string) string { return quote(s.schema, s.table+suffix) }

// $3 is the privilege needed to mark a forwarded row: UPDATE, DELETE or none.
const lackingSQL = `
SELECT lack FROM pg_class AS outbox, pg_class AS source, LATERAL (VALUES
    (pg_has_role(outbox.relowner, 'USAGE'), format('membership of %s, which owns the outbox', outbox.relowner::regrole)),
    (pg_has_role(source.relowner, 'USAGE'), format('membership of %s, which owns %s', source.relowner::regrole, $2::text)),
    (has_schema_privilege(outbox.relnamespace, 'CREATE'), format('CREATE on the schema %s', outbox.relnamespace::regnamespace)),
    (CASE WHEN $3::text = '' THEN true
          ELSE has_table_privilege(outbox.relowner, source.oid, 'SELECT') AND has_table_privilege(outbox.relowner, source.oid, $3::text) END,
     format('GRANT SELECT, %s ON %s TO %s', $3::text, $2::text, outbox.relowner::regrole)),
    ($3::text = '' OR has_schema_privilege(outbox.relowner, source.relnamespace, 'USAGE'),
     format('GRANT USAGE ON SCHEMA %s TO %s', source.relnamespace::regnamespace, outbox.relowner::regrole))
) AS need (met, lack)
WHERE outbox.oid = $1::text::regclass AND source.oid = $2::text::regclass AND NOT met`

func (a adopter) checkPrivileges(ctx context.Context, s tableInfo, marking string) error {
	lacking, err := a.texts(ctx, lackingSQL, s.sibling(""), s.source, marking)
	if err == nil && len(lacking) > 0 {
		return errors.New("this role cannot adopt the table; it needs " + strings.Join(lacking, ", and "))
	}
	return err
}

func (a adopter) Plan(ctx context.Context, adoption driverkit.Adoption) (*driverkit.Change, error) {
	s, err := a.readTableInfo(ctx, adoption.Table)
	if err != nil {
		return nil, err
	}
	f := forwarding{s, adoption}
	if err := a.check(ctx, f); err != nil {
		return nil, err
	}
	return &driverkit.Change{
		Script: f.functionsSQL() + f.handOverSQL(),
		Apply:  func(ctx context.Context) (driverkit.Applied, error) { return a.apply(ctx, f) },
	}, nil
}

func (a adopter) check(ctx context.Context, f forwarding) error {
	switch {
	case f.hasChildren:
		return fmt.Errorf("other tables inherit from %s, and would not get its trigger; adopt each of them", f.source)
	case strings.Contains(f.source+f.owner+f.sourceOwner+f.schema, "$body") || slices.ContainsFunc(f.Columns, func(c driverkit.Column) bool { return strings.Contains(c.Name, "$body") }):
		return fmt.Errorf("a name in %s contains $body, which quotes the functions that would name it", f.source)
	case f.HandMade != nil && f.Payload.Type == "oid":
		return fmt.Errorf("the column %q holds large objects, which adopt cannot read", f.Payload.Name)
	}
	if !f.OnlyScript {
		if err := a.checkPrivileges(ctx, f.tableInfo, f.marking()); err != nil {
			return err
		}
	}
	if f.HandMade == nil {
		return nil
	}
	// This also shows that the columns can be sorted and compared, and that no policy hides a row.
	if _, err := a.texts(ctx, "SELECT '' FROM "+f.source+" AS source WHERE "+f.backlog()+" ORDER BY "+f.order()+" LIMIT 0"); err != nil || len(f.HandMade.SentValues) == 0 {
		return err
	}
	sent := "source." + quote("", f.HandMade.Sent.Name)
	others, err := a.texts(ctx, fmt.Sprintf("SELECT DISTINCT %s::text FROM %s AS source WHERE %[1]s NOT IN (%[3]s) LIMIT 5",
		sent, f.source, joined(slices.Concat(f.HandMade.SentValues, f.HandMade.UnsentValues), ", ", literal)))
	if err == nil && len(others) > 0 {
		return fmt.Errorf("the column %q also holds %.64q; name each as --sent-value or --unsent-value", f.HandMade.Sent.Name, others)
	}
	return err
}

const batchRows = 2000

func (a adopter) apply(ctx context.Context, f forwarding) (applied driverkit.Applied, err error) {
	run := func(script string) (copied int, _ error) {
		err := a.transact(ctx, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, oneAtATimeSQL+"SET LOCAL evtoutbox.copied = 0;\n"+script); err != nil {
				return err
			}
			return tx.QueryRow(ctx, "SELECT current_setting('evtoutbox.copied')::integer", pgx.QueryExecModeExec).Scan(&copied)
		})
		applied.Copied += copied
		return copied, err
	}
	// Most of a backlog is copied before writers are held up.
	for copied := batchRows; f.HandMade != nil && copied == batchRows; {
		if copied, err = run(f.functionsSQL() + f.copyBatchSQL()); err != nil {
			return applied, err
		}
	}
	if _, err := run(f.functionsSQL() + f.handOverSQL()); err != nil {
		return applied, err
	}
	err = a.pool.QueryRow(ctx, "SELECT pg_current_wal_lsn()::text", pgx.QueryExecModeExec).Scan(&applied.Position)
	return applied, err
}

func (a adopter) PlanUndo(ctx context.Context, table driverkit.Table) (*driverkit.Change, error) {
	s, err := a.readTableInfo(ctx, table)
	if err != nil || !s.hasTrigger {
		return nil, err
	}
	return &driverkit.Change{Script: s.undoSQL(), Apply: func(ctx context.Context) (none driverkit.Applied, _ error) {
		if err := a.checkPrivileges(ctx, s, ""); err != nil {
			return none, err
		}
		return none, a.transact(ctx, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, oneAtATimeSQL+s.undoSQL())
			return err
		})
	}}, nil
}
