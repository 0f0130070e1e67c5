package postgres_test

import (
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/storekit"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func TestMigrateFromManyConnectionsAtOnce(t *testing.T) {
	pool := connect(t, pgtest.Database(t), func(cfg *pgxpool.Config) {
		cfg.ConnConfig.RuntimeParams["default_transaction_isolation"] = "serializable"
	})
	var migrations sync.WaitGroup
	for i := range 16 {
		store, err := postgres.New(pool, postgres.Config{Schema: "shared", Table: fmt.Sprint("outbox", i%2)})
		require.NoError(t, err)
		migrations.Go(func() {
			_ = store.Check(t.Context()) // Has the session remember that there is no table.
			assert.NoError(t, store.Migrate(t.Context()))
			assert.NoError(t, store.Check(t.Context()))
		})
	}
	migrations.Wait()
}

func TestPrintedMigrationsMakeAWorkingOutbox(t *testing.T) {
	pool := connect(t, pgtest.Database(t))
	cfg := postgres.Config{Schema: "mine", Table: "events"}
	scripts, err := postgres.Migrations(cfg)
	require.NoError(t, err)
	for _, script := range scripts {
		exec(t, pool, script)
	}
	exec(t, pool, "INSERT INTO mine.events (topic, payload) VALUES ('t', '')")
	assert.Len(t, drain(t, migrated(t, pool, cfg)), 1)
}

func TestOutboxesWithAwkwardNamesNeverMeet(t *testing.T) {
	pool := connect(t, pgtest.Database(t), inMode(pgx.QueryExecModeSimpleProtocol))
	configs := []postgres.Config{
		{Schema: "Billing-EU"}, {Schema: "order"}, {Table: `a"; DROP $1 $$ {claims} '`}, {Table: strings.Repeat("é", 24)},
	}
	var stores []*postgres.Store
	for i, cfg := range configs {
		store := migrated(t, pool, cfg)
		stores = append(stores, store)
		tx := begin(t, pool)
		_, err := store.Enqueue(t.Context(), tx, message{ID: "same", Topic: fmt.Sprint(i)})
		require.NoError(t, err)
		require.NoError(t, tx.Commit(t.Context()))
	}
	for i, store := range stores {
		require.NoError(t, store.Check(t.Context()))
		assert.Equal(t, []message{{ID: "same", Topic: fmt.Sprint(i), Payload: []byte{}}}, drain(t, store))
	}

	for want, cfg := range map[string]postgres.Config{
		"Table is 49 bytes":     {Table: strings.Repeat("x", 49)},
		"no control characters": {Schema: "a\x00b"},
		"Retention is -1ns":     {Retention: -1},
	} {
		_, err := postgres.New(pool, cfg)
		var setting *evtoutbox.SettingError
		require.ErrorAs(t, err, &setting)
		require.ErrorContains(t, err, want)
	}
}

func TestFormatIsWhatTheTableRecords(t *testing.T) {
	pool := connect(t, pgtest.Database(t))
	outbox, err := postgres.New(pool, postgres.Config{Table: "inbox"})
	require.NoError(t, err)
	format, err := outbox.Format(t.Context())
	require.NoError(t, err)
	assert.Zero(t, format)

	inbox, err := postgres.NewInbox(pool, postgres.InboxConfig{})
	require.NoError(t, err)
	require.NoError(t, inbox.Migrate(t.Context()))
	format, err = outbox.Format(t.Context())
	require.NoError(t, err)
	assert.Equal(t, storekit.Format{Kind: storekit.KindInbox, Version: inbox.LatestFormat(), OldestCompatible: 1}, format)
}

func TestResilientCheckTellsAMistakeFromAnOutage(t *testing.T) {
	direct := pgtest.Database(t)
	pool := connect(t, direct)
	check := func(pool *pgxpool.Pool, table string) error {
		store, err := postgres.New(pool, postgres.Config{Table: table})
		require.NoError(t, err)
		return store.Check(t.Context())
	}
	altered := func(table, sql string) error {
		migrated(t, pool, postgres.Config{Table: table})
		exec(t, pool, sql)
		return check(pool, table)
	}
	at := func(base string, change func(*url.URL)) *pgxpool.Pool {
		address, err := url.Parse(base)
		require.NoError(t, err)
		change(address)
		return connect(t, address.String())
	}
	wrongPassword := func(u *url.URL) { u.User = url.UserPassword(u.User.Username(), "hunter2") }
	exec(t, pool, "CREATE TABLE homemade (id int)")

	for remedy, err := range map[string]error{
		"run `evtoutbox migrate`":       check(pool, "missing"),
		"choose another table name":     check(pool, "homemade"),
		`is of kind "inbox"`:            altered("a", "UPDATE a_format SET kind = 'inbox'"),
		"upgrade evtoutbox":             altered("b", "UPDATE b_format SET version = 9, oldest_compatible = 8"),
		"schema-only restore":           altered("c", "DELETE FROM c_format"),
		"restore it, or drop":           altered("d", "DROP TABLE d"),
		"check the user and password":   check(at(direct, wrongPassword), "a"),
		"create the database":           check(at(direct, func(u *url.URL) { u.Path = "/nowhere" }), "a"),
		"against the pooler's configur": check(at(pgtest.PgBouncer(t, direct), wrongPassword), "a"),
	} {
		require.ErrorIs(t, err, evtoutbox.ErrSetup, remedy)
		require.ErrorContains(t, err, remedy)
		assert.NotContains(t, err.Error(), "hunter2")
	}

	require.NoError(t, altered("newer", "UPDATE newer_format SET version = 9"), "a rollback of the binary still works")
	migrated(t, pool, postgres.Config{Table: "newer"})

	err := check(at(direct, func(u *url.URL) {
		proxy := testkit.NewProxy(t, u.Host)
		proxy.Cut()
		u.Host = proxy.Addr()
	}), "newer")
	require.Error(t, err)
	require.NotErrorIs(t, err, evtoutbox.ErrSetup)
}
