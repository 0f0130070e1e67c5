// Package driver adds Redis Streams to a build of the evtoutbox binary. See relaycmd.Main.
package driver

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/redis"
)

// Driver opens redis:// and rediss:// URLs.
func Driver() driverkit.Driver {
	return driverkit.Driver{
		Name: "Redis", Schemes: []string{"redis", "rediss"}, Form: "redis(s)://HOST",
		Flags: []driverkit.Flag{
			{Name: "topic-prefix", Field: "StreamPrefix", Usage: "`TEXT` to put before each topic"},
			{Name: "redis-replicas", Field: "Replicas", Usage: "the `NUMBER` of replicas that must have a message (default: all that could be promoted)"},
			{Name: "redis-allow", Choices: []string{"unsynced", "eviction"}, Several: true, Usage: "accept these `RISKS` of losing messages, separated by commas: unsynced (do not wait for the disk), eviction (the server may evict streams)"},
			{Name: "redis-max-len", Field: "MaxLen", Usage: "trim each stream to about this `NUMBER` of entries, even if they are unread"},
		},
		Parameters: []string{"master_name", "username", "password", "db", "addr", "client_name", "skip_verify"},
		TLSSchemes: []string{"rediss"}, Events: cloudevents.Redis,
		OpenTransport: open, Classify: classify,
	}
}

func open(req driverkit.TransportRequest) (*driverkit.Transport, error) {
	req.Hide(req.URL.Query["password"]...)
	cfg, err := config(req.Flags)
	if err != nil {
		return nil, err
	}
	dialer, err := redis.Connect(req.URL.Raw, func(options *goredis.Options) {
		// With ClientName, a user who may not name a connection could not connect.
		options.OnConnect = func(ctx context.Context, conn *goredis.Conn) error {
			conn.ClientSetName(ctx, cmp.Or(options.ClientName, driverkit.ClientName))
			return nil
		}
		options.TLSConfig = cmp.Or(req.TLS, options.TLSConfig)
	})
	if err != nil {
		return nil, driverkit.BadURL("URL", err)
	}
	transport, err := redis.New(dialer, cfg)
	if err != nil {
		return nil, err
	}
	return &driverkit.Transport{
		Transport: transport, Endpoint: req.URL.Query.Get("master_name") + "/" + req.URL.Path, Close: func() { _ = transport.Close() },
	}, nil
}

func config(flags map[string]string) (cfg redis.Config, err error) {
	cfg.StreamPrefix = flags["topic-prefix"]
	if cfg.MaxLen, err = count(flags, "redis-max-len"); err != nil {
		return cfg, err
	}
	if cfg.Replicas, err = count(flags, "redis-replicas"); err != nil {
		return cfg, err
	}
	if cfg.Replicas == 0 && flags["redis-replicas"] != "" {
		cfg.Replicas = redis.NoReplicas
	}
	for risk := range strings.SplitSeq(flags["redis-allow"], ",") {
		switch strings.TrimSpace(risk) {
		case "unsynced":
			cfg.AllowUnsynced = true
		case "eviction":
			cfg.AllowEviction = true
		case "":
		default:
			return cfg, evtoutbox.BadSetting("redis-allow", "must be unsynced, eviction, or both with a comma between")
		}
	}
	return cfg, nil
}

func count(flags map[string]string, name string) (int, error) {
	n, err := strconv.Atoi(cmp.Or(flags[name], "0"))
	if err != nil || n < 0 {
		return 0, evtoutbox.BadSetting(name, "must be a whole number, 0 or more")
	}
	return n, nil
}

// errorCode matches the word with which a server's error begins.
var errorCode = regexp.MustCompile(`^[A-Z]{3,16}\b`)

func classify(err error) driverkit.Cause {
	if reply, ok := errors.AsType[goredis.Error](err); ok {
		return driverkit.Cause{Code: errorCode.FindString(reply.Error())}
	}
	return driverkit.Cause{}
}
