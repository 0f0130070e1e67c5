//go:build unix

package driver

import (
	"context"
	"net/url"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func poolAt(t *testing.T, address string) *pgxpool.Pool {
	pool, release, err := connect(driverkit.StoreRequest{Request: driverkit.Request{Hide: func(...string) {}}}, "URL", address)
	require.NoError(t, err)
	t.Cleanup(release)
	return pool
}

func TestResilientListOfHostsLeadsToThePrimary(t *testing.T) {
	t.Parallel()
	cluster := pgtest.WithStandby(t)
	require.NoError(t, cluster.FailOver()) // The first host is now the standby.
	for query, wantStandby := range map[string]bool{"": false, "&target_session_attrs=any": true} {
		pool := poolAt(t, cluster.URL()+query)
		var isStandby bool
		require.Eventually(t, func() bool {
			return pool.QueryRow(t.Context(), "SELECT pg_is_in_recovery()").Scan(&isStandby) == nil
		}, time.Minute, 50*time.Millisecond)
		assert.Equal(t, wantStandby, isStandby, query)
	}
}

func TestResilientSwallowedDialIsGivenUp(t *testing.T) {
	t.Parallel()
	address, err := url.Parse(pgtest.Database(t))
	require.NoError(t, err)
	proxy, query := testkit.NewProxy(t, address.Host), address.Query()
	query.Set("pool_max_conns", "1")
	address.Host, address.RawQuery = proxy.Addr(), query.Encode()
	proxy.Swallow()
	pool := poolAt(t, address.String())
	answers := func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		return pool.Ping(ctx) == nil
	}
	require.False(t, answers())
	proxy.Restore()
	// The client's own settings would take 30 seconds or more.
	require.Eventually(t, answers, 25*time.Second, 50*time.Millisecond)
}
