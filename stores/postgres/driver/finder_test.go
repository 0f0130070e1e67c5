//go:build unix

package driver

import (
	"context"
	"fmt"
	"testing"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

func request(t *testing.T, clients *driverkit.Clients, address string, flags map[string]string) driverkit.StoreRequest {
	url, err := driverkit.ParseURL(address, driverkit.OptionalHost)
	require.NoError(t, err)
	return driverkit.StoreRequest{Request: driverkit.Request{URL: url, Flags: flags, Hide: func(...string) {}}, Table: "outbox", Clients: clients}
}

func migrate(t *testing.T, req driverkit.StoreRequest) {
	store, err := open(req)
	require.NoError(t, err)
	defer store.Close()
	migrator, _ := store.Store.(driverkit.Migrator)
	require.NoError(t, migrator.Migrate(t.Context()))
}

func finderOf(t *testing.T, req driverkit.StoreRequest) func() []driverkit.Tenant {
	require.True(t, hasPattern(req))
	finder, err := newFinder(req)
	require.NoError(t, err)
	t.Cleanup(finder.Close)
	return func() []driverkit.Tenant {
		tenants, err := finder.Find(t.Context())
		require.NoError(t, err)
		return tenants
	}
}

func TestSchemasAreFoundOnThePoolThatTheirStoresShare(t *testing.T) {
	t.Parallel()
	address, clients := pgtest.Database(t), &driverkit.Clients{}
	find := finderOf(t, request(t, clients, address, map[string]string{"schema": "t_*"}))
	assert.Empty(t, find())
	one := request(t, clients, address, map[string]string{"schema": "t_1"})
	assert.False(t, hasPattern(one))
	migrate(t, one)
	pool, release, err := connect(one, "URL", address)
	require.NoError(t, err)
	defer release()
	assert.Equal(t, []int32{1, poolSize}, []int32{pool.Stat().TotalConns(), pool.Stat().MaxConns()})
	_, err = pool.Exec(t.Context(), `CREATE SCHEMA t_2; CREATE SCHEMA "t_*"`)
	require.NoError(t, err)
	assert.Equal(t, []driverkit.Tenant{
		{Name: "t_1", Flags: map[string]string{"schema": "t_1"}},
		{Name: "t_2", Flags: map[string]string{"schema": "t_2"}, Missing: true},
	}, find())
}

func TestDatabasesAreFoundAsTheyComeAndGo(t *testing.T) {
	t.Parallel()
	address, clients, prefix := pgtest.Database(t), &driverkit.Clients{}, "test_"+uuid.NewString()[:8]
	admin, name := poolAt(t, address), prefix+" é/?@%+"
	run := func(sql string) {
		_, err := admin.Exec(context.WithoutCancel(t.Context()), fmt.Sprintf(sql, pgx.Identifier{name}.Sanitize()))
		require.NoError(t, err)
	}
	find := finderOf(t, request(t, clients, inDatabase(address, prefix+"*"), map[string]string{"wake-url": "postgres://direct/*?sslmode=disable"}))
	assert.Empty(t, find())

	run("CREATE DATABASE %s")
	t.Cleanup(func() { run("DROP DATABASE IF EXISTS %s WITH (FORCE)") })
	want := driverkit.Tenant{Name: name, URL: inDatabase(address, name), Missing: true, Flags: map[string]string{
		"wake-url": "postgres://direct/" + prefix + "%20%C3%A9%2F%3F%40%25%2B?sslmode=disable",
	}}
	assert.Equal(t, []driverkit.Tenant{want}, find())
	migrate(t, request(t, clients, want.URL, nil))
	want.Missing = false
	assert.Equal(t, []driverkit.Tenant{want}, find())
	run("DROP DATABASE %s") // The finder has kept no connection there.
	assert.Empty(t, find())
}
