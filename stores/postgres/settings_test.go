package postgres_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

// uniqueName is for databases and roles, which belong to the whole server.
func uniqueName(prefix string) string { return prefix + "_" + uuid.NewString()[:8] }

// databaseWith makes a database with the options of CREATE DATABASE and the defaults.
func databaseWith(t *testing.T, options string, defaults ...string) string {
	t.Helper()
	address, err := url.Parse(pgtest.Database(t))
	require.NoError(t, err)
	admin, name := connect(t, address.String()), uniqueName("test")
	exec(t, admin, "CREATE DATABASE "+name+" TEMPLATE template0 "+options)
	t.Cleanup(func() { _, _ = admin.Exec(context.Background(), "DROP DATABASE "+name+" WITH (FORCE)") })
	for _, setting := range defaults {
		exec(t, admin, "ALTER DATABASE "+name+" SET "+setting)
	}
	address.Path = "/" + name
	return address.String()
}

// newRole returns a role with no privileges, and a pool that logs in as it.
func newRole(t *testing.T, admin *pgxpool.Pool) (string, *pgxpool.Pool) {
	t.Helper()
	role := uniqueName("role")
	exec(t, admin, "CREATE ROLE "+role+" LOGIN PASSWORD 'test'")
	t.Cleanup(func() { _, _ = admin.Exec(context.Background(), "DROP OWNED BY "+role+" CASCADE; DROP ROLE "+role) })
	return role, connect(t, admin.Config().ConnString(), func(cfg *pgxpool.Config) {
		cfg.ConnConfig.User, cfg.ConnConfig.Password = role, "test"
	})
}

func wrongDefaults(t *testing.T) string {
	t.Helper()
	return databaseWith(t, "ENCODING 'LATIN1' LOCALE 'C' LOCALE_PROVIDER icu ICU_LOCALE 'en-u-kn-kf-upper'",
		"default_transaction_isolation = serializable", "default_transaction_deferrable = on", "synchronous_commit = off",
		"DateStyle = 'SQL, DMY'", "IntervalStyle = sql_standard", "TimeZone = 'Pacific/Chatham'", "extra_float_digits = -15",
		"standard_conforming_strings = off", "backslash_quote = off", "bytea_output = escape", "quote_all_identifiers = on",
		"array_nulls = off", "transform_null_equals = on", "plpgsql.variable_conflict = use_column",
		"search_path = public, pg_catalog", "enable_indexscan = off", "enable_tidscan = off")
}

func TestFaithfulWhateverTheEncodings(t *testing.T) {
	t.Parallel()
	for encoding, clientEncoding := range map[string]string{"LATIN1": "LATIN1", "WIN1252": "WIN1252", "SQL_ASCII": "LATIN1", "UTF8": "LATIN1"} {
		t.Run(encoding, func(t *testing.T) {
			t.Parallel()
			address := databaseWith(t, "LOCALE 'C' ENCODING '"+encoding+"'")
			speaking := func(encoding string) *pgxpool.Pool {
				return connect(t, address, func(cfg *pgxpool.Config) { cfg.ConnConfig.RuntimeParams["client_encoding"] = encoding })
			}
			narrow := speaking(clientEncoding)
			// Most other languages' drivers ask for UTF-8, and pgx asks for nothing.
			plain, foreign := connect(t, address), speaking("UTF8")
			store := migrated(t, plain, postgres.Config{})
			sample := func(id, text string) message {
				return message{ID: id + text, Topic: text, Key: text, Payload: []byte(text), Headers: map[string]string{"h": text}}
			}
			want := []message{sample("insert", "müller"), sample("function", "müller"), sample("go", "müller €東"), sample("go", "é")}
			exec(t, foreign, `INSERT INTO outbox (id, topic, ordering_key, payload, headers) VALUES ('insertmüller', 'müller', 'müller', $1, '{"h": "müller"}')`, want[0].Payload)
			exec(t, foreign, `SELECT outbox_enqueue('müller', 'müller', 'müller', '{"h": "müller"}', id => 'functionmüller')`)
			for i, pool := range []*pgxpool.Pool{plain, narrow} {
				tx := begin(t, pool)
				receipts, err := store.Enqueue(t.Context(), tx, want[0], want[2+i])
				require.NoError(t, err)
				assert.Equal(t, []evtoutbox.Receipt{{ID: want[0].ID, Duplicate: true}, {ID: want[2+i].ID}}, receipts)
				require.NoError(t, tx.Commit(t.Context()))
			}

			assert.Equal(t, want, drain(t, migrated(t, narrow, postgres.Config{})))
		})
	}
}

func TestFaithfulToTheTableBesideTheFunction(t *testing.T) {
	t.Parallel()
	admin := connect(t, pgtest.Database(t))
	tenant, asTenant := newRole(t, admin)
	other, asOther := newRole(t, admin)
	exec(t, admin, "CREATE SCHEMA AUTHORIZATION "+tenant)
	own := migrated(t, asTenant, postgres.Config{})
	public := migrated(t, admin, postgres.Config{})
	exec(t, admin, fmt.Sprintf("GRANT ALL ON outbox TO %[1]s; GRANT USAGE ON SCHEMA %[1]s TO %[2]s; GRANT ALL ON %[1]s.outbox TO %[2]s", tenant, other))

	exec(t, asTenant, "SELECT public.outbox_enqueue('public', 'x'::text, id => '1')")
	exec(t, asOther, "SELECT "+tenant+".outbox_enqueue('own', '{}'::jsonb, id => '2')")
	assert.Equal(t, []message{{ID: "1", Topic: "public", Payload: []byte("x")}}, drain(t, public))
	assert.Equal(t, []message{{ID: "2", Topic: "own", Payload: []byte("{}")}}, drain(t, own))

	exec(t, admin, "ALTER SCHEMA "+tenant+` RENAME TO "New name"`)
	renamed := migrated(t, asTenant, postgres.Config{Schema: "New name"})
	exec(t, asOther, `SELECT "New name".outbox_enqueue('own', '[]'::json, priority => 0::bigint, id => '3')`)
	assert.Equal(t, []message{{ID: "3", Topic: "own", Payload: []byte("[]")}}, drain(t, renamed))
}

func TestResilientToAFunctionThatShadowsTheCatalogs(t *testing.T) {
	t.Parallel()
	pool := connect(t, databaseWith(t, "", "search_path = public, pg_catalog"))
	store := migrated(t, pool, postgres.Config{})
	// Test suites freeze time like this, and it finds its way to shared databases.
	for _, clock := range []string{"now", "clock_timestamp", "statement_timestamp"} {
		exec(t, pool, "CREATE FUNCTION public."+clock+"() RETURNS timestamptz LANGUAGE sql RETURN timestamptz '2200-01-01'")
	}
	exec(t, pool, "INSERT INTO outbox (id, topic, payload, deliver_after) VALUES ('now', 't', '', NULL), ('later', 't', '', '2100-01-01')")
	assert.Equal(t, []message{{ID: "now", Topic: "t", Payload: []byte{}}}, drain(t, store))
}

func TestResilientNamesRowSecurityThatHidesRows(t *testing.T) {
	t.Parallel()
	admin := connect(t, pgtest.Database(t))
	migrated(t, admin, postgres.Config{})
	exec(t, admin, "INSERT INTO outbox (topic, payload) VALUES ('t', '')")
	role, pool := newRole(t, admin)
	exec(t, admin, "GRANT ALL ON ALL TABLES IN SCHEMA public TO "+role)
	store := migrated(t, pool, postgres.Config{})

	for _, table := range []string{"outbox", "outbox_claims", "outbox_paused"} {
		exec(t, admin, "ALTER TABLE "+table+" ENABLE ROW LEVEL SECURITY")
		_, claimErr := store.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1})
		errs := []error{store.Check(t.Context()), claimErr}
		if table == "outbox" {
			_, countErr := store.Count(t.Context())
			_, lookupErr := store.Lookup(t.Context(), "any")
			errs = append(errs, countErr, lookupErr)
		}
		for _, err := range errs {
			require.ErrorIs(t, err, evtoutbox.ErrSetup, table)
			require.ErrorContains(t, err, "BYPASSRLS", table)
		}
		exec(t, admin, "ALTER TABLE "+table+" DISABLE ROW LEVEL SECURITY")
	}

	exec(t, admin, "ALTER TABLE outbox ENABLE ROW LEVEL SECURITY; ALTER ROLE "+role+" BYPASSRLS")
	require.NoError(t, store.Check(t.Context()))
	assert.Len(t, drain(t, store), 1)
}

func TestResilientHandlersThatConflictAreRunAgainUncounted(t *testing.T) {
	t.Parallel()
	pool := connect(t, databaseWith(t, "", "default_transaction_isolation = serializable"))
	inbox := migratedInbox(t, pool, postgres.InboxConfig{})
	exec(t, pool, "CREATE TABLE total AS SELECT 0 AS n")
	msgs := make([]message, 100)
	for i := range msgs {
		msgs[i] = message{ID: fmt.Sprint(i), Topic: "t"}
	}
	_, err := inbox.Receive(t.Context(), msgs...)
	require.NoError(t, err)

	var deadlocked atomic.Bool
	relay, err := evtoutbox.NewRelay(inbox, inbox.Handler(func(ctx context.Context, tx pgx.Tx, msg evtoutbox.ClaimedMessage) (err error) {
		if !deadlocked.Swap(true) {
			_, err = tx.Exec(ctx, "DO $$ BEGIN RAISE deadlock_detected; END $$")
		} else if strings.HasSuffix(msg.ID, "0") {
			_, err = tx.Exec(ctx, "UPDATE total SET n = n + 1")
		}
		return err
	}), evtoutbox.Config{BatchSize: len(msgs), Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	sum, err := relay.PublishOnce(t.Context())
	require.NoError(t, err)
	assert.Equal(t, evtoutbox.Outcomes{Published: len(msgs)}, sum)
	assert.Equal(t, 1, count(t, pool, "total WHERE n = 10"))
}
