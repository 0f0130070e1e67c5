//go:build unix

package redis_test

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/redistest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/redis"
)

func publish(t *testing.T, transport evtoutbox.Transport) error {
	return transporttest.Publish(t, transport, transporttest.Message(topic))
}

func publishMany(t *testing.T, transport evtoutbox.Transport, count int) {
	msgs := make([]evtoutbox.ClaimedMessage, count)
	for i := range msgs {
		msgs[i] = transporttest.Message(topic)
	}
	require.NoError(t, transporttest.Concurrently(count, transport.Publish)(t.Context(), msgs))
}

func TestEntry(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor redistest.Flavor) {
		server, msg := flavor.NewServer(t), transporttest.Message("a topic\r\nwith * in it")
		msg.Headers = map[string]string{"payload": "a header"}
		require.NoError(t, transporttest.Publish(t, newTransport(t, server.URL(), redis.Config{StreamPrefix: "shop:"}), msg))
		held, err := received(server, "shop:"+msg.Topic)(t.Context())
		require.NoError(t, err)
		require.Len(t, held, 1)
		want := msg.WireHeaders()
		want["Outbox-Header-payload"] = want["payload"]
		delete(want, "payload")
		assert.Equal(t, want, held[0].Headers)
		assert.Equal(t, msg.Payload, held[0].Body)
	})
}

func TestConcurrentPublishesShareAWait(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor redistest.Flavor) {
		const count = 2000
		server := flavor.NewServer(t)
		publishMany(t, newTransport(t, server.URL(), redis.Config{}), count)
		assert.Len(t, ids(t, server), count, "nothing is trimmed")
		waits, err := strconv.Atoi(regexp.MustCompile(`cmdstat_waitaof:calls=(\d+)`).FindStringSubmatch(do(t, server, "info", "commandstats").(string))[1])
		require.NoError(t, err)
		assert.Less(t, waits, count/4)
	})
}

func TestMaxLen(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor redistest.Flavor) {
		server := flavor.NewServer(t)
		transport := newTransport(t, server.URL(), redis.Config{MaxLen: 100})
		publishMany(t, transport, 500)
		assert.InDelta(t, 150, len(ids(t, server)), 50)
		assert.Contains(t, strings.Join(transport.Warnings(t.Context()), "\n"), "trimmed to about 100")
	})
}

// With CONFIG forbidden, only the wait shows that this server never syncs.
func TestAnEntryThatIsNotSyncedIsNotPublished(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor redistest.Flavor) {
		server := flavor.NewServer(t, "appendfsync no")
		transport := newTransport(t, login(t, server, "~*", "+@all", "-config"), redis.Config{})
		result := make(chan error, 1)
		go func() { result <- publish(t, transport) }()
		// It has been told once that the entry is not synced, if it asks for the third time.
		transporttest.Eventually(t, func() bool {
			require.Empty(t, result)
			return regexp.MustCompile(`cmdstat_waitaof:calls=([3-9]|\d\d)`).MatchString(do(t, server, "info", "commandstats").(string))
		})
		do(t, server, "config", "set", "appendfsync", "always")
		require.NoError(t, <-result)
		assert.Len(t, ids(t, server), 1)
	})
}

// A client that sent the wait again on a new connection would be told that all is well.
func TestALostConnectionIsNotConfirmedByTheNext(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor redistest.Flavor) {
		server := flavor.NewServer(t, "appendfsync no")
		transport := newTransport(t, login(t, server, "~*", "+@all", "-config")+"?max_retries=5", redis.Config{})
		result := make(chan error, 1)
		go func() { result <- publish(t, transport) }()
		transporttest.Eventually(t, func() bool { return len(ids(t, server)) > 0 })
		do(t, server, "client", "kill", "type", "normal")
		transporttest.RequireUnavailable(t, <-result, "")
		assert.Len(t, ids(t, server), 1)
	})
}

func TestOversizeWhereConfigIsForbidden(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor redistest.Flavor) {
		server := flavor.NewServer(t, withSizeLimit, `rename-command CONFIG ""`)
		transport, msg := newTransport(t, server.URL(), redis.Config{}), transporttest.Message(topic)
		msg.Payload = make([]byte, 7<<20)
		transporttest.RequirePermanent(t, transporttest.Publish(t, transport, msg), "proto-max-bulk-len")
		msg.Payload = make([]byte, sizeLimit)
		require.NoError(t, transporttest.Publish(t, transport, msg))
	})
}

func TestRefusalsAreOutages(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor redistest.Flavor) {
		server := flavor.NewServer(t)
		transport := newTransport(t, login(t, server, "~"+topic, "+xadd", "+info", "+wait", "+waitaof"), redis.Config{})
		transporttest.RequireUnavailable(t, transporttest.Publish(t, transport, transporttest.Message("other")), "grant the user")
		do(t, server, "config", "set", "maxmemory", 1)
		transporttest.RequireUnavailable(t, publish(t, transport), "raise maxmemory")
		do(t, server, "config", "set", "maxmemory", 0)
		require.NoError(t, publish(t, transport), "those are all the rights that it needs")

		do(t, server, "replicaof", testkit.Loopback, flavor.NewServer(t).Port)
		transporttest.RequireUnavailable(t, publish(t, transport), "replica")
		assert.NotErrorIs(t, transport.Check(t.Context()), evtoutbox.ErrSetup, "it may be a failover")
		do(t, server, "replicaof", "no", "one")
		transporttest.PublishEventually(t, transport, transporttest.Message(topic))
	})
}

func TestCloseFailsWhatIsWaiting(t *testing.T) {
	t.Parallel()
	server := redistest.Redis.NewServer(t, "appendfsync no")
	transport := newTransport(t, login(t, server, "~*", "+@all", "-config"), redis.Config{})
	result := make(chan error, 1)
	go func() { result <- publish(t, transport) }()
	transporttest.Eventually(t, func() bool { return len(ids(t, server)) > 0 })
	require.NoError(t, transport.Close())
	require.ErrorIs(t, <-result, evtoutbox.ErrClientUnusable)
	require.ErrorIs(t, publish(t, transport), evtoutbox.ErrClientUnusable)
	transporttest.Eventually(t, func() bool {
		return strings.Contains(do(t, server, "info", "clients").(string), "connected_clients:1\r")
	})
}

func TestLinks(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	behindProxy := func(t *testing.T) (*redistest.Server, *testkit.Proxy, *redis.Transport) {
		server := redistest.Redis.NewServer(t)
		proxy := testkit.NewProxy(t, server.Addr())
		transport := newTransport(t, "redis://"+proxy.Addr(), redis.Config{})
		require.NoError(t, publish(t, transport))
		return server, proxy, transport
	}
	transporttest.AtOnce(t, map[string]func(*testing.T){
		"a silent one is replaced": func(t *testing.T) {
			_, proxy, transport := behindProxy(t)
			publishMany(t, transport, 3000)
			transporttest.RequireResumes(t, proxy, func(ctx context.Context) error { return transport.Publish(ctx, transporttest.Message(topic)) })
		},
		"a slow one gets its time": func(t *testing.T) {
			_, proxy, transport := behindProxy(t)
			proxy.Throttle(200 << 10)
			msg := transporttest.Message(topic)
			msg.Payload = make([]byte, 900<<10)
			transporttest.Eventually(t, func() bool { return transporttest.Publish(t, transport, msg) == nil })
		},
		"a stalled server gets no copy": func(t *testing.T) {
			server, _, transport := behindProxy(t)
			require.NoError(t, server.Freeze())
			defer time.AfterFunc(4*time.Second, func() { assert.NoError(t, server.Thaw()) }).Stop()
			require.NoError(t, publish(t, transport))
			assert.Len(t, ids(t, server), 2)
		},
		"one that was closed as idle fails nothing": func(t *testing.T) {
			server, _, transport := behindProxy(t)
			do(t, server, "config", "set", "timeout", 1)
			transporttest.Eventually(t, func() bool {
				return strings.Contains(do(t, server, "info", "clients").(string), "connected_clients:1\r")
			})
			require.NoError(t, publish(t, transport))
		},
	})
}
