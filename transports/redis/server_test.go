//go:build unix

package redis_test

import (
	"context"
	"math"
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/redistest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/redis"
)

const topic = "orders"

func TestMain(m *testing.M) { testkit.Main(m) }

// onBoth runs a test on Redis and on Valkey, beside the other tests, since they mostly wait.
func onBoth(t *testing.T, test func(*testing.T, redistest.Flavor)) {
	t.Parallel()
	tests := map[string]func(*testing.T){}
	for _, flavor := range redistest.Flavors {
		tests[flavor.Name] = func(t *testing.T) { test(t, flavor) }
	}
	transporttest.AtOnce(t, tests)
}

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for timeouts")
	}
}

func connect(t testing.TB, url string, options ...func(*goredis.Options)) *redis.Dialer {
	dialer, err := redis.Connect(url, options...)
	require.NoError(t, err)
	return dialer
}

func newTransport(t testing.TB, url string, cfg redis.Config) *redis.Transport {
	transport, err := redis.New(connect(t, url), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, transport.Close()) })
	return transport
}

func do(t testing.TB, server *redistest.Server, args ...any) any {
	t.Helper()
	reply, err := server.Do(t.Context(), args...).Result()
	require.NoError(t, err)
	return reply
}

// login makes a user with the rules, and returns its URL.
func login(t *testing.T, server *redistest.Server, rules ...any) string {
	name := testkit.UniqueName()
	do(t, server, append([]any{"acl", "setuser", name, "on", ">secret"}, rules...)...)
	return "redis://" + name + ":secret@" + server.Addr()
}

func received(server *redistest.Server, stream string) func(context.Context) ([]conformance.WireMessage, error) {
	return func(ctx context.Context) (held []conformance.WireMessage, err error) {
		entries, err := server.Entries(ctx, stream, "0", math.MaxInt32)
		for _, entry := range entries {
			headers := map[string]string{}
			for name, value := range entry.Values {
				headers[name] = value.(string)
			}
			body := []byte(headers["payload"])
			delete(headers, "payload")
			held = append(held, conformance.WireMessage{Headers: headers, Body: body})
		}
		return held, err
	}
}

func ids(t *testing.T, server *redistest.Server) []string {
	return transporttest.IDs(t, received(server, topic))()
}
