package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/storekit"
)

const missingPrivilegesSQL = `
SELECT privilege || ' ON ' || name
FROM (VALUES ($1::text, '{SELECT,UPDATE,DELETE}'::text[]), ($2::text, '{SELECT,INSERT,UPDATE,DELETE}'), ($3::text, '{SELECT}'))
         AS need (name, privileges),
     unnest(privileges) AS privilege
WHERE NOT has_table_privilege(name, privilege)`

// Check reports whether a relay can use the table: that the login works, the
// tables exist in a format that this release knows, and the role may change
// them. It implements [evtoutbox.Checker].
func (s *table) Check(ctx context.Context) error {
	return s.converse(ctx, pinsSQL, func(tx pgx.Tx) error {
		found, err := s.inspect(ctx, tx)
		if err != nil {
			return err
		}
		table := s.names.qualified("")
		if err := found.format.CheckUsable(table, s.names.kind, formatVersion); err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, missingPrivilegesSQL, table, s.names.qualified("_claims"), s.names.qualified("_paused"))
		missing, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if len(missing) > 0 {
			return fmt.Errorf("%w: this role cannot relay; grant it %s", evtoutbox.ErrSetup, strings.Join(missing, ", "))
		}
		return err
	})
}

// explain adds the remedy to an error that comes from a mistake in set-up.
func (n *names) explain(err error) error {
	var coded interface{ SQLState() string } // pgx's and lib/pq's errors both have it
	if !errors.As(err, &coded) || errors.Is(err, evtoutbox.ErrSetup) {
		return err
	}
	var remedy string
	switch coded.SQLState() {
	case "28000", "28P01": // invalid_authorization_specification, invalid_password
		remedy = "check the user and password in the URL, and pg_hba.conf"
	case "3D000": // invalid_catalog_name
		remedy = "create the database, or correct its name in the URL"
	case "42P01", "3F000": // undefined_table, invalid_schema_name
		remedy = "check the name " + n.qualified("") + ", and " + storekit.MigrateRemedy(n.kind)
	case "42704": // undefined_object, as for the ?schema= in Prisma's URLs
		if _, atLogin := errors.AsType[*pgconn.ConnectError](err); !atLogin {
			return err
		}
		remedy = "take that parameter out of the URL; to choose a schema, set Schema (--schema)"
	case "42501": // insufficient_privilege
		remedy = "grant the privilege, or use a role that has it"
	case "42P05", "26000": // duplicate_prepared_statement, invalid_sql_statement_name
		remedy = "behind a pooler without prepared statements, add default_query_exec_mode=exec to the URL"
	default:
		if !isPoolerLoginRefusal(err) {
			return err
		}
		remedy = "check the user, password and database in the URL against the pooler's configuration"
	}
	return fmt.Errorf("%w: %w; %s", evtoutbox.ErrSetup, err, remedy)
}

// PgBouncer gives every error one code, passing or not, so only its text tells.
func isPoolerLoginRefusal(err error) bool {
	var pgErr *pgconn.PgError
	return errors.As(err, &pgErr) && pgErr.Code == "08P01" &&
		(strings.Contains(pgErr.Message, "authentication failed") || strings.HasPrefix(pgErr.Message, "no such "))
}
