package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// registry has the records of an outbox's or an inbox's relays. A queue uses its outbox's.
type registry struct{ of *table }

var _ = []evtoutbox.RelayRegistry{(*Store)(nil), (*Inbox)(nil)}

const (
	saveRelaySQL = `
INSERT INTO {relays} (id, saved_at, record) VALUES ($1::text, clock_timestamp(), $2::bytea)
ON CONFLICT (id) DO UPDATE SET saved_at = excluded.saved_at, record = excluded.record`

	// Two relays that each found the other's record too old would deadlock if this waited.
	forgetRelaysSQL = `
DELETE FROM {relays} WHERE id = ANY (ARRAY(
    SELECT id FROM {relays} WHERE saved_at < now() - $1::bigint * interval '1 microsecond' FOR UPDATE SKIP LOCKED
))`

	listRelaysSQL = `
SELECT record, (extract(epoch FROM clock_timestamp() - saved_at) * 1000000)::bigint
FROM {relays} WHERE isfinite(saved_at) ORDER BY saved_at DESC LIMIT $1::integer`
)

// SaveRelay implements [evtoutbox.RelayRegistry], in one round trip that waits for no disk or standby.
func (r registry) SaveRelay(ctx context.Context, id string, record []byte, keep time.Duration) error {
	err := r.of.transact(ctx, func(t *trip) {
		t.Queue("SET LOCAL synchronous_commit = off")
		t.queue(saveRelaySQL, id, record)
		t.queue(forgetRelaysSQL, keep.Microseconds())
	})
	return during("save the relay's record", r.nameGrant(ctx, err, "SELECT, INSERT, UPDATE, DELETE"))
}

// Relays implements [evtoutbox.RelayRegistry].
func (r registry) Relays(ctx context.Context) (stored evtoutbox.StoredRelays, _ error) {
	err := r.of.inSession(ctx, questionPinsSQL, func(tx *session) {
		tx.mode = unprepared
		tx.read(allInto(&stored.Relays, scanRelay), listRelaysSQL, evtoutbox.MaxPerRequest)
		stored.ReadOnly = whyReadOnly(tx)
	})
	return outcomeOf("list the relays", stored, r.nameGrant(ctx, err, "SELECT"))
}

func scanRelay(row pgx.CollectableRow) (relay evtoutbox.StoredRelay, _ error) {
	var microseconds int64
	err := row.Scan(&relay.Record, &microseconds)
	relay.Age = time.Duration(microseconds) * time.Microsecond
	return relay, err
}

const grantSQL = `
SELECT format('GRANT %s ON %s.%I TO %I', $1::text, relnamespace::regnamespace, relname, current_user)
FROM pg_class WHERE oid = {relays text}::regclass`

// nameGrant adds to a permission error the GRANT statement that fixes it.
func (r registry) nameGrant(ctx context.Context, err error, privileges string) error {
	refusal, _ := errors.AsType[*pgconn.PgError](err)
	if refusal == nil || refusal.Code != "42501" || refusal.Routine == "check_enable_rls" { // insufficient_privilege
		return err
	}
	var grant string
	if r.of.ask(ctx, into(&grant), grantSQL, privileges) != nil {
		return err
	}
	return evtoutbox.BadSetup(refusal, "as the table's owner, run `%s`", grant)
}

// readOnlySQL says what makes the database read-only for every role. It prefers the catalog to the
// session's setting, which dates from when the session connected.
const readOnlySQL = `
SELECT quote_ident(current_database()), CASE WHEN pg_is_in_recovery() THEN 'standby' ELSE coalesce(
    (SELECT CASE WHEN split_part(setting, '=', 2)::boolean THEN 'database' ELSE '' END
     FROM pg_db_role_setting, unnest(setconfig) AS setting
     WHERE setrole = 0 AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
       AND starts_with(setting, 'default_transaction_read_only=')
     ORDER BY setdatabase DESC LIMIT 1),
    (SELECT source FROM pg_settings
     WHERE current_setting('default_transaction_read_only')::boolean AND name = 'default_transaction_read_only'),
    '') END`

func whyReadOnly(tx *session) string {
	const setting = "default_transaction_read_only"
	var database, source string
	tx.read(into(&database, &source), readOnlySQL)
	switch source {
	case "standby":
		return "this server is a standby, which is read-only; connect the relays to the primary, or list every host in the URL"
	case "configuration file":
		return fmt.Sprintf("the server is read-only, since %[1]s is on; unless its host has set that for a full disk or a switchover, "+
			"run `ALTER SYSTEM SET %[1]s = off` and then `SELECT pg_reload_conf()`", setting)
	case "database", "command line":
		// The session that runs the remedy is read-only too.
		return fmt.Sprintf("the database is read-only, since %[1]s is on; unless its host has set that for a full disk or a switchover, "+
			"run `BEGIN READ WRITE; ALTER DATABASE %[2]s SET %[1]s = off; COMMIT`", setting, database)
	}
	return ""
}
