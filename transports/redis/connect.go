package redis

import (
	"fmt"
	"net"
	neturl "net/url"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var errNoDialer = fmt.Errorf("redis: %w: the dialer is nil; pass one from redis.Connect", evtoutbox.ErrSetup)

// A Dialer says where a server is and how to log in. It holds no connection: a
// transport or receiver opens its own, since Redis confirms a write only to the
// connection that made it. They may share a dialer.
type Dialer struct {
	options      goredis.Options
	sentinels    *sentinels // Nil for one server.
	silenceLimit silenceLimit
}

// Connect returns the dialer for a redis:// or rediss:// URL, to pass to [New] or
// [NewReceiver]. The server need not be up.
//
//	redis://USER:PASSWORD@HOST:6379/DB
//	redis://SENTINEL-1:26379,SENTINEL-2:26379/DB?master_name=NAME&username=USER&password=PASSWORD
//
// As in go-redis, a login before the hosts is for the Sentinels themselves.
//
// The options can set the address, the login or its provider, the database, TLS, the dial
// function, the client's name and OnConnect. Retries, timeouts and pools are ignored.
//
// An error wraps [evtoutbox.ErrSetup], and quotes no secret. A wrong password shows
// later, in [Transport.Check].
func Connect(url string, options ...func(*goredis.Options)) (*Dialer, error) {
	d, err := parseURL(url)
	if err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	for _, option := range options {
		option(&d.options)
	}
	return d, nil
}

func parseURL(text string) (*Dialer, error) {
	// The parsers' own errors repeat parts of the URL, which may be a misplaced password.
	unparsable := evtoutbox.BadSetting("URL", "does not parse; write redis://USER:PASSWORD@HOST:PORT/NUMBER or rediss://, "+
		"percent-encode the login, and use only go-redis's parameters")
	scheme, rest, _ := strings.Cut(text, "://")
	end := strings.IndexAny(rest+"/", "/?#")
	start := strings.LastIndex(rest[:end], "@") + 1
	hosts := strings.Split(rest[start:end], ",")
	text = scheme + "://" + rest[:start] + hosts[0] + rest[end:]
	parsed, err := neturl.Parse(text)
	if err != nil || parsed.Hostname() == "" || parsed.Fragment != "" {
		return nil, unparsable
	}

	if parsed.Query().Get("master_name") == "" {
		if len(hosts) > 1 {
			return nil, evtoutbox.BadSetting("URL", "has several hosts; add ?master_name=NAME if they are Sentinels. Redis Cluster is not supported")
		}
		options, err := goredis.ParseURL(text)
		if err != nil {
			return nil, unparsable
		}
		return &Dialer{options: *options}, nil
	}

	failover, err := goredis.ParseFailoverURL(text)
	if err != nil {
		return nil, unparsable
	}
	for i, host := range hosts {
		if _, _, err := net.SplitHostPort(host); err != nil {
			hosts[i] = host + ":26379"
		}
	}
	if failover.TLSConfig != nil {
		failover.TLSConfig.ServerName = "" // Each host is verified by its own name.
	}
	return &Dialer{
		options: goredis.Options{
			Username: failover.Username, Password: failover.Password, DB: failover.DB, TLSConfig: failover.TLSConfig, ClientName: failover.ClientName,
		},
		sentinels: &sentinels{
			addrs: append(hosts, failover.SentinelAddrs[1:]...), name: failover.MasterName,
			username: failover.SentinelUsername, password: failover.SentinelPassword,
		},
	}, nil
}
