package postgres

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

const rowSecurityRemedy = "row-level security would hide rows from this role; give it BYPASSRLS, or turn row-level security off on the outbox's tables"

// outcomeOf returns the result of a call, unless that failed.
func outcomeOf[T any](call string, result T, err error) (none T, _ error) {
	if err != nil {
		return none, during(call, err)
	}
	return result, nil
}

func during(call string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", call, err)
}

// sqlState reads the code of pgx's and lib/pq's errors. It is empty for any other.
func sqlState(err error) string {
	var coded interface{ SQLState() string }
	if !errors.As(err, &coded) {
		return ""
	}
	return coded.SQLState()
}

// explain adds the remedy to an error that comes from a mistake in set-up.
func (n *names) explain(err error) error {
	if err == nil || errors.Is(err, evtoutbox.ErrSetup) {
		return err
	}
	if sqlState(err) == "OB001" { // From the trigger evtoutbox_subscribed.
		return storekit.ErrSubscribed
	}
	if remedy := n.remedy(err); remedy != "" {
		return evtoutbox.BadSetup(err, "%s", remedy)
	}
	// This does not wrap ErrSetup, which would stop a relay, because the server's certificate may be
	// fixed while the relay waits.
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("%w; use the host's name from its certificate and give its authority as sslrootcert, or check nothing with sslmode=require", err)
	}
	return err
}

func (n *names) remedy(err error) string {
	detail := &pgconn.PgError{}
	errors.As(err, &detail)
	_, atLogin := errors.AsType[*pgconn.ConnectError](err)
	switch code := sqlState(err); {
	case code == "28000" || code == "28P01": // invalid_authorization_specification, invalid_password
		return "check the user and password in the URL, and pg_hba.conf"
	case code == "3D000": // invalid_catalog_name
		return "create the database, or correct its name in the URL"
	case code == "42P01" || code == "3F000" || code == "42883": // undefined_table, invalid_schema_name, undefined_function
		return "check the name " + n.qualified("") + ", and " + n.missingRemedy()
	case code == "42704" && atLogin: // undefined_object
		return "take that parameter out of the URL"
	case code == "42501" && detail.Routine == "check_enable_rls":
		return rowSecurityRemedy
	case code == "42501": // insufficient_privilege
		return "grant the privilege, or use a role that has it"
	case code == "42P05" || code == "26000": // duplicate_prepared_statement, invalid_sql_statement_name
		return "behind a pooler without prepared statements, make the pool with postgres.Connect, or add default_query_exec_mode=exec to the URL"
	// PgBouncer uses this code for temporary and permanent errors alike, so only the text tells them
	// apart.
	case code == "08P01" && (strings.Contains(detail.Message, "authentication failed") || strings.HasPrefix(detail.Message, "no such ")):
		return "check the user, password and database in the URL against the pooler's configuration"
	case code == "08P01" && strings.HasPrefix(detail.Message, "unsupported startup parameter"):
		return "take that parameter out of the URL"
	}
	return ""
}

func (n *names) missingRemedy() string {
	if n.kind == storekit.KindQueue {
		return subscribeRemedy
	}
	return storekit.MigrateRemedy(n.kind)
}

// explainReadOnly adds a remedy but does not wrap ErrSetup, which would stop a relay. A failover
// passes through both states, and hosting providers make a database read-only while its disk is full.
func explainReadOnly(err error, standby bool) error {
	if standby {
		return fmt.Errorf("%w; this server is a standby, so connect to the primary, or list every host in the URL", err)
	}
	return fmt.Errorf("%w; the database is read-only, so turn default_transaction_read_only off for the server, the database, the role and the URL", err)
}
