package postgres

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

const rowSecurityRemedy = "row-level security would hide rows from this role; give it BYPASSRLS, or turn row-level security off on the outbox's tables"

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
		if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Routine == "check_enable_rls" {
			remedy = rowSecurityRemedy
		}
	case "42P05", "26000": // duplicate_prepared_statement, invalid_sql_statement_name
		remedy = "behind a pooler without prepared statements, make the pool with postgres.Connect, or add default_query_exec_mode=exec to the URL"
	default:
		if remedy = poolerRemedy(err); remedy == "" {
			return err
		}
	}
	return fmt.Errorf("%w: %w; %s", evtoutbox.ErrSetup, err, remedy)
}

// explainReadOnly makes no mistake in set-up of it, which would stop a relay. A failover
// passes through both states, and hosts make a database read-only while its disk is full.
func explainReadOnly(err error, standby bool) error {
	if standby {
		return fmt.Errorf("%w; this server is a standby, so connect to the primary, or list every host in the URL", err)
	}
	return fmt.Errorf("%w; the database is read-only, so turn default_transaction_read_only off for the server, the database, the role and the URL", err)
}

func hasCode(err error, code string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Code == code
}

// PgBouncer gives every error one code, passing or not, so only its text tells.
func poolerRemedy(err error) string {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok || pgErr.Code != "08P01":
		return ""
	case strings.Contains(pgErr.Message, "authentication failed") || strings.HasPrefix(pgErr.Message, "no such "):
		return "check the user, password and database in the URL against the pooler's configuration"
	case strings.HasPrefix(pgErr.Message, "unsupported startup parameter"):
		return "take that parameter out of the URL"
	}
	return ""
}
