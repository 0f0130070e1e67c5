//go:build unix

package redis_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/redistest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
	"github.com/evtoutbox/outbox/transports/redis"
)

func check(t *testing.T, url string, cfg redis.Config) error {
	return newTransport(t, url, cfg).Check(t.Context())
}

func TestAWeakServerIsRefusedUnlessAllowed(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor redistest.Flavor) {
		const noConfig, evicts = `rename-command CONFIG ""`, "maxmemory 100mb\nmaxmemory-policy allkeys-lru"
		for _, c := range []struct {
			lines, remedy, warning string
			allowing               redis.Config
		}{
			{"appendonly no\n" + noConfig, "set appendonly to yes", "a crash can lose", redis.Config{AllowUnsynced: true}},
			{"appendfsync no", "set appendfsync to always", "a crash can lose", redis.Config{AllowUnsynced: true}},
			{`rename-command WAITAOF ""`, "Redis 7.2 or later", "a crash can lose", redis.Config{AllowUnsynced: true}},
			{evicts + "\n" + noConfig, "noeviction", "evict a stream", redis.Config{AllowEviction: true}},
			{`rename-command INFO ""`, "let the user run INFO", "evict a stream", redis.Config{AllowEviction: true, Replicas: redis.NoReplicas}},
		} {
			server := flavor.NewServer(t, c.lines)
			refusing := newTransport(t, server.URL(), redis.Config{})
			transporttest.RequireSetup(t, refusing.Check(t.Context()), c.remedy)
			err := publish(t, refusing)
			transporttest.RequireUnavailable(t, err, c.remedy)
			require.NotErrorIs(t, err, evtoutbox.ErrSetup)
			assert.Empty(t, ids(t, server))

			allowing := newTransport(t, server.URL(), c.allowing)
			require.NoError(t, allowing.Check(t.Context()))
			require.NoError(t, publish(t, allowing))
			assert.Contains(t, strings.Join(allowing.Warnings(t.Context()), "\n"), c.warning)
			server.Stop()
		}
	})
}

func TestAServerThatWeakensIsAnOutage(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor redistest.Flavor) {
		server := flavor.NewServer(t, "maxmemory 100mb", "maxmemory-policy volatile-lru")
		transport := newTransport(t, server.URL(), redis.Config{})
		require.NoError(t, publish(t, transport))
		assert.Empty(t, transport.Warnings(t.Context()))

		do(t, server, "config", "set", "appendonly", "no")
		transporttest.RequireUnavailable(t, publish(t, transport), "set appendonly to yes")
		do(t, server, "config", "set", "appendonly", "yes")
		require.NoError(t, publish(t, transport))

		do(t, server, "config", "set", "maxmemory-policy", "allkeys-random")
		transporttest.Eventually(t, func() bool { return publish(t, transport) != nil })
		transporttest.RequireUnavailable(t, publish(t, transport), "allkeys-random")

		do(t, server, "config", "set", "maxmemory", 0, "appendfsync", "everysec")
		require.NoError(t, publish(t, transport))
		assert.Contains(t, strings.Join(transport.Warnings(t.Context()), "\n"), "one message a second")
	})
}

func TestCheckTellsAMistakeFromAnOutage(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor redistest.Flavor) {
		server, cluster := flavor.NewServer(t, "requirepass right"), flavor.NewServer(t, "cluster-enabled yes", "cluster-port "+port(t))
		right := "redis://:right@" + server.Addr()
		require.NoError(t, check(t, right+"/3", redis.Config{}))
		open := flavor.NewServer(t)
		transporttest.RequireSetup(t, check(t, login(t, open, "+@all", "-select")+"/3", redis.Config{}), "grant the user")
		for url, remedy := range map[string]string{
			server.URL():                                "credentials",
			"redis://:hunter2@" + server.Addr():         "credentials",
			right + "/99":                               "number of the database",
			cluster.URL():                               "Cluster is not supported",
			cluster.URL() + "/1":                        map[string]string{"Redis": "Cluster is not supported", "Valkey": "number of the database"}[flavor.Name],
			cluster.URL() + "?master_name=x":            "must be Sentinels",
			"rediss://" + transporttest.UntrustedTLS(t): "supply its CA",
		} {
			err := check(t, url, redis.Config{})
			transporttest.RequireSetup(t, err, remedy)
			assert.NotContains(t, err.Error(), "hunter2")
			transporttest.RequireSetup(t, newReceiver(t, url, transporttest.NewInbox(t), redis.ReceiverConfig{}).Run(transporttest.Context(t)), remedy)
		}
		server.Kill()
		for _, url := range []string{right, server.URL() + "?master_name=x"} {
			err := check(t, url, redis.Config{})
			require.Error(t, err)
			assert.NotErrorIs(t, err, evtoutbox.ErrSetup)
		}
	})
}

func port(t *testing.T) string { return strings.TrimPrefix(testkit.FreeAddr(t), testkit.Loopback+":") }

func TestBadSettings(t *testing.T) {
	for url, problem := range map[string]string{
		"":                              "does not parse",
		"http://host":                   "does not parse",
		"redis://":                      "does not parse",
		"redis://user:hunter2%@host":    "does not parse",
		"redis://user:1/hunter2@host":   "does not parse",
		"redis://host?hunter2=1":        "does not parse",
		"redis://host/x?master_name=m":  "does not parse",
		"redis://user:hunter2@one,next": "master_name",
	} {
		_, err := redis.Connect(url)
		transporttest.RequireBadSetting(t, err, "URL", problem)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	dialer, inbox := connect(t, "redis://"+testkit.FreeAddr(t)), transporttest.NewInbox(t)
	_, err := redis.New(nil, redis.Config{})
	transporttest.RequireSetup(t, err, "nil")
	_, err = redis.New(dialer, redis.Config{Replicas: -2})
	transporttest.RequireBadSetting(t, err, "Replicas", "NoReplicas")
	_, err = redis.New(dialer, redis.Config{MaxLen: -1})
	transporttest.RequireBadSetting(t, err, "MaxLen", "negative")
	_, err = redis.NewReceiver(nil, inbox, redis.ReceiverConfig{})
	transporttest.RequireSetup(t, err, "nil")
	_, err = redis.NewReceiver(dialer, inbox, redis.ReceiverConfig{Group: "g"})
	transporttest.RequireBadSetting(t, err, "Streams", "list the streams")
	_, err = redis.NewReceiver(dialer, inbox, redis.ReceiverConfig{Streams: []string{topic}})
	transporttest.RequireBadSetting(t, err, "Group", "name the consumer group")
}
