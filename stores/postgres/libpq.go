package postgres

import (
	"cmp"
	"context"
	"crypto/tls"
	"maps"
	"math/rand/v2"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// applyLibpq acts on the parameters that libpq keeps for itself, and pgx would send to the
// server. They may come from a service file, as well as from the URL.
func applyLibpq(config *pgconn.Config) error {
	p := libpqParameters{config}
	fallback := p.take("fallback_application_name")
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], fallback, "evtoutbox")
	if config.RuntimeParams["client_encoding"] == "auto" {
		p.take("client_encoding")
	}
	for _, unused := range []string{"sslcompression", "gsslib", "gssdelegation"} {
		p.take(unused)
	}
	if !slices.Contains([]string{"", "disable", "allow", "prefer"}, p.take("gssencmode")) {
		return evtoutbox.BadSetting("URL", "has a gssencmode other than disable or prefer, and this client has no GSSAPI encryption; use sslmode=verify-full in its place")
	}
	return cmp.Or(p.tuneSocket(), p.limitTLSVersions(), p.useAddresses(), p.balanceHosts(), p.refuseSecurity())
}

type libpqParameters struct{ *pgconn.Config }

func (p libpqParameters) take(name string) string {
	defer delete(p.RuntimeParams, name)
	return p.RuntimeParams[name]
}

// attempts lists each host, with and without TLS, in the order in which they are tried.
func (p libpqParameters) attempts() []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: p.Host, Port: p.Port, TLSConfig: p.TLSConfig}}, p.Fallbacks...)
}

// hosts groups the attempts by host.
func (p libpqParameters) hosts() (hosts [][]*pgconn.FallbackConfig) {
	for _, attempt := range p.attempts() {
		if last := len(hosts) - 1; last >= 0 && hosts[last][0].Host == attempt.Host && hosts[last][0].Port == attempt.Port {
			hosts[last] = append(hosts[last], attempt)
		} else {
			hosts = append(hosts, []*pgconn.FallbackConfig{attempt})
		}
	}
	return hosts
}

func (p libpqParameters) tuneSocket() error {
	numbers := map[string]int{"keepalives": 1}
	for _, name := range []string{"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"} {
		number, err := strconv.ParseUint(p.RuntimeParams[name], 10, 31)
		switch {
		case err == nil:
			numbers[name] = int(number)
		case p.RuntimeParams[name] == "":
		case name == "tcp_user_timeout":
			continue // With a unit, it is the server's setting of that name.
		default:
			return evtoutbox.BadSetting("URL", "has a %s that is not a whole number", name)
		}
		p.take(name)
	}
	dialer := &net.Dialer{Timeout: p.ConnectTimeout, Control: userTimeout(numbers["tcp_user_timeout"]), KeepAlive: -1, KeepAliveConfig: net.KeepAliveConfig{
		Enable: numbers["keepalives"] != 0, Count: numbers["keepalives_count"],
		Idle: time.Duration(numbers["keepalives_idle"]) * time.Second, Interval: time.Duration(numbers["keepalives_interval"]) * time.Second,
	}}
	p.DialFunc = dialer.DialContext
	return nil
}

func (p libpqParameters) limitTLSVersions() error {
	versions := map[string]uint16{"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13}
	oldest, knowsOldest := versions[strings.ToLower(p.take("ssl_min_protocol_version"))]
	newest, knowsNewest := versions[strings.ToLower(p.take("ssl_max_protocol_version"))]
	if oldest = max(oldest, tls.VersionTLS12); !knowsOldest || !knowsNewest || newest != 0 && newest < oldest {
		return evtoutbox.BadSetting("URL", "has an ssl_min_protocol_version or ssl_max_protocol_version that allows neither TLSv1.2 nor TLSv1.3")
	}
	for _, attempt := range p.attempts() {
		if attempt.TLSConfig != nil {
			attempt.TLSConfig.MinVersion, attempt.TLSConfig.MaxVersion = oldest, newest
		}
	}
	return nil
}

// useAddresses dials hostaddr, so that a host's name serves only to check its certificate and find its password.
func (p libpqParameters) useAddresses() error {
	list := p.take("hostaddr")
	if list == "" {
		return nil
	}
	hosts, addresses, known := p.hosts(), strings.Split(list, ","), map[string][]string{}
	for i, address := range addresses {
		host := hosts[min(i, len(hosts)-1)][0]
		network, _ := pgconn.NetworkAddress(host.Host, host.Port)
		switch {
		case len(hosts) > 1 && len(hosts) != len(addresses), address != "" && (network != "tcp" || net.ParseIP(address) == nil):
			return evtoutbox.BadSetting("URL", "has a hostaddr that is not one IP address for each host's name")
		case address != "":
			known[host.Host] = append(known[host.Host], net.JoinHostPort(address, strconv.Itoa(int(host.Port))))
		}
	}
	lookUp := p.LookupFunc
	p.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		if found := known[host]; found != nil {
			return found, nil
		}
		return lookUp(ctx, host)
	}
	return nil
}

// balanceHosts shuffles the hosts. Each connection parses the URL again, and so gets its own order.
func (p libpqParameters) balanceHosts() error {
	switch p.take("load_balance_hosts") {
	case "", "disable":
	case "random":
		hosts := p.hosts()
		rand.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
		all := slices.Concat(hosts...)
		p.Host, p.Port, p.TLSConfig, p.Fallbacks = all[0].Host, all[0].Port, all[0].TLSConfig, all[1:]
	default:
		return evtoutbox.BadSetting("URL", "has a load_balance_hosts other than disable or random")
	}
	return nil
}

var securityParameter = regexp.MustCompile(`(?i)^(ssl|tls|gss|krb|kerberos|jaas|oauth|scram_(client|server)_key|require|trust|authentication|socketFactory|cloudSql|enableIam)[\w-]{0,40}$`)

// refuseSecurity rejects the security parameters that pgx does not know. The server would reject them
// too, but a pooler may ignore them.
func (p libpqParameters) refuseSecurity() error {
	for _, name := range slices.Sorted(maps.Keys(p.RuntimeParams)) {
		if !securityParameter.MatchString(name) || name == "ssl_renegotiation_limit" { // That one is the server's.
			continue
		}
		if p.take(name) != "" {
			return evtoutbox.BadSetting("URL", "has the parameter %s, which this client cannot honour; take it out, and secure the connection with sslmode, sslrootcert, sslcert and sslkey", name)
		}
	}
	return nil
}
