package connect

import (
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/spelling"
)

// address is a store's or transport's URL. Unlike url.Parse and the drivers,
// parsing it never quotes the text, which may hold a password.
type address struct {
	flag   string // Where it came from.
	raw    string
	scheme string
	opaque string // What follows "sqlite:" or "stdout:".
	user   *url.Userinfo
	hosts  []string
	path   string // Without the leading slash.
	query  url.Values
}

var (
	hostPattern       = regexp.MustCompile(`^(\[[^\]]+\]|[^:\[\]\s]*)(:\d{1,5})?$`)
	secretParameterRE = regexp.MustCompile(`(?i)password|secret|token|authMechanismProperties`)
)

// address reads a URL whose scheme must be one of those given. The forms are for
// the error text.
func (c Connector) address(flag string, source Secret, schemes []string, forms string) (address, error) {
	raw, err := source.read(flag)
	if err != nil {
		return address{}, err
	}
	scheme, rest, found := strings.Cut(raw, ":")
	a := address{flag: flag, scheme: strings.ToLower(scheme)}
	a.raw = a.scheme + ":" + rest
	switch {
	case raw == "":
		return a, Misuse("%s is required; give %s", flag, forms)
	case strings.ContainsAny(raw, "\r\n"):
		return a, Misuse("%s has more than one line; give only the URL", flag)
	case !found || !slices.Contains(schemes, a.scheme):
		return a, Misuse("%s is not a kind of URL that is known here; give %s%s", flag, forms, spelling.Hint(scheme, schemes))
	case a.scheme == "sqlite" || a.scheme == "stdout":
		a.opaque = rest
		return a, nil
	}
	if fault := a.parse(rest); fault != "" {
		return a, Misuse("%s is not a valid URL: %s", flag, fault)
	}
	c.Secrets.Add(a.secrets()...)
	return a, nil
}

func (a *address) parse(rest string) (fault string) {
	const escaping = "in a user name or password, write @ : / ? # % and space as %40 %3A %2F %3F %23 %25 and %20"
	rest, found := strings.CutPrefix(rest, "//")
	if !found {
		return "it must begin with " + a.scheme + "://"
	}
	if a.scheme == "nats" {
		rest = strings.ReplaceAll(rest, ",nats://", ",") // As NATS's own tools list servers.
	}
	end := strings.IndexAny(rest+"/", "/?#")
	authority, tail := rest[:end], rest[end:]
	// With a bare / ? or # in it, part of a password would pass for a host or a
	// database, and be printed as one.
	beforeValues, _, _ := strings.Cut(tail, "=")
	mayHideLogin := strings.Contains(authority, ":") || a.scheme == "nats"
	if mayHideLogin && (strings.Contains(beforeValues, "@") || strings.Contains(tail, "@") && !strings.HasPrefix(tail, "/")) {
		return "it has an @ after its host; " + escaping
	}
	hostsAt := strings.LastIndex(authority, "@") + 1
	parsed, err := url.Parse(a.scheme + "://" + authority[:hostsAt] + "host" + tail)
	if err != nil || parsed.Fragment != "" {
		return escaping
	}
	a.user, a.path = parsed.User, strings.TrimPrefix(parsed.Path, "/")
	if a.query, err = url.ParseQuery(parsed.RawQuery); err != nil {
		return "its query is not of the form name=value&name=value; percent-encode the values"
	}
	a.hosts = strings.Split(authority[hostsAt:], ",")
	for _, host := range a.hosts {
		parts := hostPattern.FindStringSubmatch(host)
		if parts == nil {
			return "its host is not of the form HOST or HOST:PORT; " + escaping
		}
		if port, err := strconv.Atoi(strings.TrimPrefix(parts[2], ":")); err == nil && (port < 1 || port > 65535) {
			return "its port is not between 1 and 65535"
		}
		// PostgreSQL alone has a default, its local socket.
		if parts[1] == "" && !strings.HasPrefix(a.scheme, "postgres") {
			return "it has no host"
		}
	}
	return ""
}

func (a address) secrets() (secrets []string) {
	// A password that is also a name will be printed as that name, and masking
	// it there would give it away.
	if password, ok := a.user.Password(); ok && password != a.user.Username() && password != a.path {
		secrets = append(secrets, password)
	}
	for name, values := range a.query {
		if secretParameterRE.MatchString(name) {
			secrets = append(secrets, values...)
		}
	}
	return secrets
}

// server names the scheme and hosts, which is safe to print.
func (a address) server() string {
	return evtoutbox.CleanErrorText(a.scheme + "://" + strings.Join(a.hosts, ","))
}

// database names the server and the path.
func (a address) database() string {
	return a.server() + "/" + evtoutbox.CleanErrorText(a.path)
}

// hostPorts returns the hosts, each with a port.
func (a address) hostPorts(defaultPort string) []string {
	hosts := slices.Clone(a.hosts)
	for i, host := range hosts {
		if _, _, err := net.SplitHostPort(host); err != nil {
			hosts[i] = host + ":" + defaultPort
		}
	}
	return hosts
}

// onlyHosts refuses a path or query that would otherwise be ignored.
func (a address) onlyHosts() error {
	if a.path != "" || len(a.query) > 0 {
		return Misuse("%s takes no path or query for %s://; its settings are flags", a.flag, a.scheme)
	}
	return nil
}
