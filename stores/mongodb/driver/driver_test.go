//go:build unix

package driver

import (
	"context"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// behindProxy returns a URL of a new database, with the options added.
func behindProxy(t *testing.T, options string) (string, *testkit.Proxy) {
	address, err := url.Parse(mongotest.Database(t) + options)
	require.NoError(t, err)
	proxy := testkit.NewProxy(t, address.Host)
	address.Host = proxy.Addr()
	return address.String(), proxy
}

func databaseAt(t *testing.T, address string) database {
	parsed, err := driverkit.ParseURL(address, Driver().Syntax)
	require.NoError(t, err)
	db, err := connect(driverkit.StoreRequest{Request: driverkit.Request{URL: parsed}})
	require.NoError(t, err)
	t.Cleanup(db.close)
	return db
}

func answers(t *testing.T, db database, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	return db.Client().Ping(ctx, nil) == nil
}

func TestResilientSwallowedDialIsGivenUp(t *testing.T) {
	t.Parallel()
	address, proxy := behindProxy(t, "&maxPoolSize=1")
	proxy.Swallow()
	db := databaseAt(t, address)
	require.False(t, answers(t, db, time.Second))
	proxy.Restore()
	// The client's own settings would take 30 seconds or more.
	require.Eventually(t, func() bool { return answers(t, db, time.Second) }, 25*time.Second, 50*time.Millisecond)
}

func TestResilientToAPoolFullOfSilentConnections(t *testing.T) {
	t.Parallel()
	const pooled = 12
	address, proxy := behindProxy(t, "")
	db := databaseAt(t, address)

	// A hello that waits for news keeps its connection busy.
	hello, err := db.RunCommand(t.Context(), bson.M{"hello": 1}).Raw()
	require.NoError(t, err)
	var calls errgroup.Group
	for range pooled {
		calls.Go(func() error {
			return db.RunCommand(t.Context(), bson.D{
				{Key: "hello", Value: 1}, {Key: "topologyVersion", Value: hello.Lookup("topologyVersion")}, {Key: "maxAwaitTimeMS", Value: 1000},
			}).Err()
		})
	}
	require.NoError(t, calls.Wait())
	proxy.Swallow()
	proxy.Restore()

	unanswered := 0
	for unanswered < pooled && !answers(t, db, 2*time.Second) { // As long as a relay waits.
		unanswered++
	}
	assert.Less(t, unanswered, pooled/2, "each connection had to be found dead by a call")
}
