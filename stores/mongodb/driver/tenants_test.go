//go:build unix

package driver

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
)

func TestTenantsShareAClientUnlessEachHasItsOwnLogin(t *testing.T) {
	t.Parallel()
	ctx, clients, address := t.Context(), new(driverkit.Clients), mongotest.WithAuth(t)
	request := func(address string) driverkit.StoreRequest {
		parsed, err := driverkit.ParseURL(address, Driver().Syntax)
		require.NoError(t, err)
		return driverkit.StoreRequest{Request: driverkit.Request{URL: parsed}, Table: "outbox", Clients: clients}
	}
	connected := func(address string) database {
		db, err := connect(request(address))
		require.NoError(t, err)
		t.Cleanup(db.close)
		return db
	}
	name := request(address).URL.Path
	named := func(address, suffix string) string { return strings.Replace(address, name, name+suffix, 1) }
	first, second := connected(named(address, "_a")), connected(named(address, "_b%2B"))
	assert.Same(t, first.Client(), second.Client())
	for _, db := range []database{first, second} {
		require.NoError(t, db.CreateCollection(ctx, "orders"))
		t.Cleanup(func() { assert.NoError(t, db.Drop(context.Background())) })
	}

	noSource := strings.Replace(address, "&authSource=admin", "", 1)
	require.NotEqual(t, address, noSource)
	assert.NotSame(t, connected(named(noSource, "_a")).Client(), connected(named(noSource, "_b")).Client())

	assert.False(t, hasPattern(request(address)))
	pattern := request(named(noSource, "_*"))
	require.True(t, hasPattern(pattern))
	finder, err := newFinder(pattern)
	require.NoError(t, err)
	defer finder.Close()
	tenants, err := finder.Find(ctx)
	require.NoError(t, err)
	require.Len(t, tenants, 2)
	assert.Equal(t, driverkit.Tenant{Name: name + "_b+", URL: named(address, "_b%2B"), Table: "outbox", Missing: true}, tenants[1])

	store, err := open(request(tenants[1].URL))
	require.NoError(t, err)
	require.NoError(t, store.Store.(driverkit.Migrator).Migrate(ctx))
	require.NoError(t, store.Store.(evtoutbox.Checker).Check(ctx))
	store.Close()
	tenants, err = finder.Find(ctx)
	require.NoError(t, err)
	assert.False(t, tenants[1].Missing)
}
