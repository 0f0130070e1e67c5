package driver

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func request(t *testing.T, clients *driverkit.Clients, address, schema, table string) driverkit.StoreRequest {
	url, err := driverkit.ParseURL(address, driverkit.HostAndPath)
	require.NoError(t, err)
	return driverkit.StoreRequest{
		Request: driverkit.Request{URL: url, Flags: map[string]string{"schema": schema}, Hide: func(...string) {}}, Table: table, Clients: clients,
	}
}

func migrate(t *testing.T, req driverkit.StoreRequest) *driverkit.Store {
	store, err := open(req)
	require.NoError(t, err)
	t.Cleanup(store.Close)
	require.NoError(t, store.Store.(driverkit.Migrator).Migrate(t.Context()))
	return store
}

func find(t *testing.T, req driverkit.StoreRequest) []driverkit.Tenant {
	require.True(t, hasPattern(req))
	finder, err := newFinder(req)
	require.NoError(t, err)
	defer finder.Close()
	tenants, err := finder.Find(t.Context())
	require.NoError(t, err)
	return tenants
}

func TestTenantsAreFoundAsTheyComeAndGo(t *testing.T) {
	if testing.Short() {
		t.Skip("starting a server takes seconds")
	}
	for _, flavor := range mysqltest.Flavors() {
		t.Run(flavor.Name, func(t *testing.T) {
			address, clients := flavor.Database(t), &driverkit.Clients{}
			plain := request(t, clients, address, "", "t_1")
			assert.False(t, hasPattern(plain))
			store := migrate(t, plain)
			require.NoError(t, store.Store.(evtoutbox.SubscriptionStore).Subscribe(t.Context(), evtoutbox.Subscription{Name: "a", Topic: "*"}))
			migrate(t, request(t, clients, address, "", "tx2"))
			inbox := request(t, clients, address, "", "t_in")
			inbox.Inbox = true
			migrate(t, inbox)
			assert.Equal(t, []driverkit.Tenant{{Name: "t_1", URL: address, Table: "t_1"}}, find(t, request(t, clients, address, "", "t_*")))
			inbox.Table = "*"
			assert.Equal(t, []driverkit.Tenant{{Name: "t_in", URL: address, Table: "t_in"}}, find(t, inbox))
			require.NoError(t, store.Drop(t.Context(), "t_"))
			assert.Equal(t, []driverkit.Tenant{{Name: "tx2", URL: address, Table: "tx2"}}, find(t, request(t, clients, address, "", "*")))

			database := plain.URL.Path
			server, pattern := strings.Replace(address, database, "", 1), strings.Replace(address, database, database+"*", 1)
			want := driverkit.Tenant{Name: database, URL: server, Flags: map[string]string{"schema": database}, Missing: true}
			assert.Equal(t, []driverkit.Tenant{want}, find(t, request(t, clients, pattern, "", "outbox")))
			migrate(t, request(t, clients, server, database, "outbox"))
			want.Missing = false
			assert.Equal(t, []driverkit.Tenant{want}, find(t, request(t, clients, pattern, "", "outbox")))
			assert.Equal(t, []driverkit.Tenant{want}, find(t, request(t, clients, server, database+"*", "outbox")))

			pool, release, err := connect(plain, server)
			require.NoError(t, err)
			defer release()
			assert.Equal(t, 1, pool.Stats().OpenConnections, "the store and both finders used one connection")
		})
	}
}

func TestFilesAreThoseOfTLS(t *testing.T) {
	req := request(t, nil, "mysql://host/db?ssl-ca=/a&sslcert=/b&ssl_key=/c&ssl-mode=REQUIRED", "", "outbox")
	assert.Equal(t, map[string]string{"/a": "ssl-ca", "/b": "sslcert", "/c": "ssl_key"}, files(req.URL))
}

func TestAURLWithNoDatabaseIsRefused(t *testing.T) {
	_, err := open(request(t, nil, "mysql://host", "", "outbox"))
	assert.ErrorContains(t, err, "names no database")
}
