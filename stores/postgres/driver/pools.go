package driver

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/stores/postgres"
)

const (
	// poolSize replaces pgx's default, which follows the cores and not the number of tenants.
	poolSize = 12
	// serverConnections leaves most of a default server's 100 to the services.
	serverConnections = 32
)

// connect returns the pool that the process shares for the URL. All those of one server
// share a limit on connections.
func connect(req driverkit.StoreRequest, field, address string) (_ *pgxpool.Pool, release func(), _ error) {
	// pgx says what is wrong with a bad one.
	url, err := driverkit.ParseURL(address, driverkit.OptionalHost)
	if err == nil {
		// What a burst has opened is soon closed again, with the plans that the server keeps for it.
		address = withDefault(url, withDefault(url, address, "pool_max_conns", strconv.Itoa(poolSize)), "pool_max_conn_idle_time", "2m")
	}
	size, _ := strconv.ParseInt(url.Query.Get("pool_max_conns"), 10, 16)
	limit := max(serverConnections, 2*int(size))
	key := fmt.Sprint(url.HostPorts(cmp.Or(url.Query.Get("port"), "5432")), url.Query["host"], limit)
	server, releaseServer, err := driverkit.Share(req.Clients, key, func() (*postgres.Server, func(), error) {
		server, err := postgres.NewServer(limit)
		return server, func() {}, err
	})
	if err != nil {
		return nil, nil, err
	}
	pool, releasePool, err := driverkit.Share(req.Clients, address, func() (*pgxpool.Pool, func(), error) {
		pool, err := server.Connect(address)
		return pool, pool.Close, err
	})
	if err != nil {
		releaseServer()
		return nil, nil, driverkit.BadURL(field, err)
	}
	// The password may have come from a variable or a file that only pgx reads.
	if login := pool.Config().ConnConfig; login.Password != login.User && login.Password != login.Database {
		req.Hide(login.Password)
	}
	return pool, func() {
		releasePool()
		releaseServer()
	}, nil
}

func withDefault(url driverkit.URL, address, name, value string) string {
	switch {
	case url.Query.Has(name):
		return address
	case strings.Contains(address, "?"):
		return strings.TrimSuffix(strings.Replace(address, "?", "?"+name+"="+value+"&", 1), "&")
	}
	return address + "?" + name + "=" + value
}
