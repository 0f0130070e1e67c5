//go:build unix

package postgres_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/internal/testkit/registrytest"
	"github.com/evtoutbox/outbox/stores/postgres"
	"github.com/evtoutbox/outbox/stores/postgres/internal/adopt"
)

// releasedRelayGrants are those of the manual before there were records.
const releasedRelayGrants = `
GRANT SELECT, UPDATE, DELETE ON outbox TO %[1]s;
GRANT SELECT, INSERT, UPDATE, DELETE ON outbox_claims TO %[1]s;
GRANT SELECT ON outbox_format, outbox_paused TO %[1]s`

func storeOn(t *testing.T, pool *pgxpool.Pool, cfg postgres.Config) *postgres.Store {
	store, err := postgres.New(pool, cfg)
	require.NoError(t, err)
	return store
}

func inFormat1(t *testing.T, admin *pgxpool.Pool) (upgrade string) {
	scripts, err := postgres.Migrations(postgres.Config{})
	require.NoError(t, err)
	exec(t, admin, scripts[0])
	return scripts[1]
}

func TestRecordedByTheRolesThatAnUpgradeFinds(t *testing.T) {
	t.Parallel()
	admin := connect(t, pgtest.Database(t))
	upgrade := inFormat1(t, admin)
	as := func(grants string) *postgres.Store {
		role, pool := newRole(t, admin)
		exec(t, admin, fmt.Sprintf(grants, role))
		return storeOn(t, pool, postgres.Config{})
	}
	relay, reader := as(releasedRelayGrants), as("GRANT SELECT ON outbox TO %s")
	producer := as("GRANT INSERT, SELECT (id, topic, ordering_key) ON outbox TO %s")
	byDefault := as("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO %s")
	assert.Equal(t, "evtoutbox migrate", registrytest.Remedy(t, registrytest.Save(t, relay, "a")))
	assert.Equal(t, "evtoutbox migrate", registrytest.Remedy(t, registrytest.ReadError(t, reader)))

	exec(t, admin, upgrade)
	require.NoError(t, registrytest.Save(t, relay, "a"))
	assert.Len(t, registrytest.Read(t, reader).Relays, 1)
	require.ErrorIs(t, registrytest.Save(t, reader, "b"), evtoutbox.ErrSetup)
	require.ErrorIs(t, registrytest.ReadError(t, byDefault), evtoutbox.ErrSetup)
	exec(t, admin, registrytest.Remedy(t, registrytest.ReadError(t, producer)))
	assert.Len(t, registrytest.Read(t, producer).Relays, 1)
	require.ErrorIs(t, registrytest.Save(t, producer, "b"), evtoutbox.ErrSetup)
}

func TestRecordedOnceALaterRoleHasTheGrantOrAMigration(t *testing.T) {
	t.Parallel()
	admin := connect(t, pgtest.Database(t))
	owner := migrated(t, admin, postgres.Config{})
	for _, mend := range []func(refusal error){
		func(refusal error) { exec(t, admin, registrytest.Remedy(t, refusal)) },
		func(error) { require.NoError(t, owner.Migrate(t.Context())) },
	} {
		role, pool := newRole(t, admin)
		exec(t, admin, fmt.Sprintf(releasedRelayGrants, role)+"; INSERT INTO outbox (topic, payload) VALUES ('t', '')")
		relay := migrated(t, pool, postgres.Config{})
		mend(registrytest.DeliversUnrecorded(t, relay))
		require.NoError(t, registrytest.Save(t, relay, role))
	}
}

func TestRecordedUnderRowSecurityOrNotAtAll(t *testing.T) {
	t.Parallel()
	admin := connect(t, pgtest.Database(t))
	inFormat1(t, admin)
	role, pool := newRole(t, admin)
	exec(t, admin, fmt.Sprintf(releasedRelayGrants, role)+"; ALTER TABLE outbox ENABLE ROW LEVEL SECURITY")
	require.NoError(t, registrytest.Save(t, migrated(t, admin, postgres.Config{}), "a"))

	confined := storeOn(t, pool, postgres.Config{})
	for _, err := range []error{registrytest.Save(t, confined, "b"), registrytest.ReadError(t, confined)} {
		require.ErrorIs(t, err, evtoutbox.ErrSetup)
		require.ErrorContains(t, err, "BYPASSRLS")
	}
	exec(t, admin, "ALTER ROLE "+role+" BYPASSRLS")
	require.NoError(t, registrytest.Save(t, confined, "b"))
	assert.Len(t, registrytest.Read(t, confined).Relays, 2)
}

func TestMigrateKeepsTheTableOfRelays(t *testing.T) {
	t.Parallel()
	pool, name := connect(t, pgtest.Database(t)), `It's "%s" `+strings.Repeat("x", 38)
	migrated(t, pool, postgres.Config{Schema: "old", Table: name})
	exec(t, pool, `ALTER SCHEMA old RENAME TO "New"`)
	store := storeOn(t, pool, postgres.Config{Schema: "New", Table: name})
	require.NoError(t, store.Subscribe(t.Context(), partner))
	require.NoError(t, registrytest.Save(t, store, "a"))
	assert.Equal(t, 1, count(t, pool, "pg_tables WHERE tablename LIKE '%relays'"), "a queue has none")
	tenants, err := postgres.FindTenants(t.Context(), pool, postgres.Pattern{Schema: "New", Table: "It*"})
	require.NoError(t, err)
	assert.Len(t, tenants, 1)

	store = migrated(t, pool, postgres.Config{})
	exec(t, pool, "DROP TABLE outbox_relays; CREATE TABLE outbox_relays (id integer)")
	require.ErrorContains(t, store.Migrate(t.Context()), "outbox_relays exists but was not made by evtoutbox")
	exec(t, pool, "DROP TABLE outbox_relays")
	require.NoError(t, store.Check(t.Context()))
	assert.Equal(t, "evtoutbox migrate", registrytest.Remedy(t, registrytest.Save(t, store, "a")))
	require.NoError(t, store.Migrate(t.Context()))
	require.NoError(t, registrytest.Save(t, store, "a"))
}

func TestAdoptKnowsEveryTableThatTheStoreMakes(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	require.NoError(t, migrated(t, pool, postgres.Config{}).Subscribe(t.Context(), partner))
	exec(t, pool, "CREATE TABLE mail_relays ()")

	tables, err := adopt.New(pool, "", "outbox").Tables(t.Context())
	require.NoError(t, err)
	var foreign []string
	for _, table := range tables {
		if !table.Ours {
			foreign = append(foreign, table.Name)
		}
	}
	assert.Equal(t, []string{"mail_relays"}, foreign)
}

// A publication refuses updates and deletes on a table with no replica identity.
func TestRecordedUnderAPublicationOfAllTables(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	exec(t, pool, "CREATE PUBLICATION everything FOR ALL TABLES")
	store := migrated(t, pool, postgres.Config{})
	for _, id := range []string{"a", "a", "b"} {
		require.NoError(t, store.SaveRelay(t.Context(), id, []byte("{}"), 0))
	}
	assert.Len(t, registrytest.Read(t, store).Relays, 1)
}

func TestRecordedWithoutTheStandbyAndNamesWhatIsReadOnly(t *testing.T) {
	t.Parallel()
	cluster := pgtest.WithStandby(t)
	defer cluster.Kill()
	only := func(node int) string {
		addrs := cluster.Addrs()
		return strings.Replace(cluster.URL(), strings.Join(addrs, ","), addrs[node], 1)
	}
	pool := connect(t, only(0))
	store, standby := migrated(t, pool, postgres.Config{}), storeOn(t, connect(t, only(1)), postgres.Config{})
	require.NoError(t, registrytest.Save(t, store, "a"))
	exec(t, pool, "CREATE ROLE viewer LOGIN SUPERUSER PASSWORD 'test'; ALTER ROLE viewer SET default_transaction_read_only = on")
	await(t, func() bool { return registrytest.ReadError(t, standby) == nil })
	assert.Contains(t, registrytest.Read(t, standby).ReadOnly, "standby")

	viewer := storeOn(t, connect(t, only(0), func(cfg *pgxpool.Config) { cfg.ConnConfig.User, cfg.ConnConfig.Password = "viewer", "test" }), postgres.Config{})
	assert.Empty(t, registrytest.Read(t, viewer).ReadOnly)
	assert.Empty(t, registrytest.Read(t, storeOn(t, connect(t, only(0), withSetting("default_transaction_read_only", "on")), postgres.Config{})).ReadOnly)

	for _, statements := range [][]string{
		{"ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()"},
		{"ALTER ROLE ALL SET default_transaction_read_only = 1"},
		{"ALTER DATABASE " + pool.Config().ConnConfig.Database + " SET default_transaction_read_only = yes"},
	} {
		for _, statement := range statements {
			exec(t, pool, statement)
		}
		await(t, func() bool { return registrytest.Read(t, store).ReadOnly != "" })
		pool.Reset()
		require.ErrorContains(t, registrytest.Save(t, store, "a"), "read-only")
		for _, remedy := range registrytest.Remedies(t, registrytest.Read(t, store).ReadOnly) {
			exec(t, pool, remedy)
		}
		await(t, func() bool {
			return registrytest.Save(t, store, "a") == nil && registrytest.Read(t, store).ReadOnly == ""
		})
	}

	cluster.CutReplication()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, store.SaveRelay(ctx, "b", []byte("{}"), time.Hour))
	require.NoError(t, ctx.Err(), "it waited for the standby")
}
