package driverkit

import (
	"errors"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Syntax is the shape of a driver's URLs.
type Syntax int

// The shapes of URL. Wherever there is a host, there may be several between commas.
const (
	HostAndPath  Syntax = iota // scheme://[LOGIN@]HOST[/PATH][?QUERY]
	OptionalHost               // The same, but the client has a default host.
	HostOnly                   // scheme://[LOGIN@]HOST, where the login may be a bare token.
	Opaque                     // scheme:ANYTHING. It is all masked, and never printed.

	// FilePath is scheme:PATH. For a store, a missing file is refused unless the command
	// may create it, and demo and conform make files of their own.
	FilePath
)

// URL is a store's or transport's address.
type URL struct {
	// Raw is all of it, password included, with the scheme in lower case.
	Raw    string
	Scheme string
	User   *url.Userinfo
	Hosts  []string

	// Path has no leading slash. For [Opaque] and [FilePath], it is what follows the
	// colon, less a leading "//".
	Path  string
	Query url.Values
}

// ParseURL returns a [evtoutbox.SettingError] for the field "URL". Unlike url.Parse and
// most clients, it never quotes the text, which may hold a password.
func ParseURL(text string, syntax Syntax) (URL, error) {
	scheme, rest, _ := strings.Cut(text, ":")
	u := URL{Scheme: strings.ToLower(scheme)}
	u.Raw = u.Scheme + ":" + rest
	if syntax == Opaque || syntax == FilePath {
		u.Path = strings.TrimPrefix(rest, "//")
		return u, nil
	}
	if fault := u.parse(rest, syntax); fault != "" {
		return URL{}, evtoutbox.BadSetting("URL", "is not a valid URL: %s", fault)
	}
	return u, nil
}

var hostPattern = regexp.MustCompile(`^(\[[^\]]+\]|[^:\[\]\s]*)(:\d{1,5})?$`)

func (u *URL) parse(rest string, syntax Syntax) (fault string) {
	const escaping = "in a user name or password, write @ : / ? # % and space as %40 %3A %2F %3F %23 %25 and %20"
	rest, found := strings.CutPrefix(rest, "//")
	if !found {
		return "it must begin with " + u.Scheme + "://"
	}
	if syntax == HostOnly {
		rest = strings.ReplaceAll(rest, ","+u.Scheme+"://", ",") // As NATS's own tools list servers.
	}
	end := strings.IndexAny(rest+"/", "/?#")
	authority, tail := rest[:end], rest[end:]
	// With a bare / ? or # in it, part of a password would pass for a host or a
	// database, and be printed as one.
	beforeValues, _, _ := strings.Cut(tail, "=")
	mayHideLogin := strings.Contains(authority, ":") || syntax == HostOnly
	if mayHideLogin && (strings.Contains(beforeValues, "@") || strings.Contains(tail, "@") && !strings.HasPrefix(tail, "/")) {
		return "it has an @ after its host; " + escaping
	}
	hostsAt := strings.LastIndex(authority, "@") + 1
	parsed, err := url.Parse(u.Scheme + "://" + authority[:hostsAt] + "host" + tail)
	if err != nil || parsed.Fragment != "" {
		return escaping
	}
	u.User, u.Path = parsed.User, strings.TrimPrefix(parsed.Path, "/")
	if u.Query, err = url.ParseQuery(parsed.RawQuery); err != nil {
		return "its query is not of the form name=value&name=value; percent-encode the values"
	}
	u.Hosts = strings.Split(authority[hostsAt:], ",")
	for _, host := range u.Hosts {
		parts := hostPattern.FindStringSubmatch(host)
		if parts == nil {
			return "its host is not of the form HOST or HOST:PORT; " + escaping
		}
		if port, err := strconv.Atoi(strings.TrimPrefix(parts[2], ":")); err == nil && (port < 1 || port > 65535) {
			return "its port is not between 1 and 65535"
		}
		if parts[1] == "" && syntax != OptionalHost {
			return "it has no host"
		}
	}
	if syntax == HostOnly && (u.Path != "" || len(u.Query) > 0) {
		return "it takes no path or query for " + u.Scheme + "://; its settings are flags"
	}
	return ""
}

// Server names the scheme and hosts, which is safe to print.
func (u URL) Server() string {
	if u.Hosts == nil {
		return u.Scheme + ":"
	}
	return evtoutbox.CleanErrorText(u.Scheme + "://" + strings.Join(u.Hosts, ","))
}

// Database names the server, and the path if there is a host.
func (u URL) Database() string {
	if u.Hosts == nil {
		return u.Server()
	}
	return u.Server() + "/" + evtoutbox.CleanErrorText(u.Path)
}

// HostPorts returns the hosts, each with a port.
func (u URL) HostPorts(defaultPort string) []string {
	hosts := slices.Clone(u.Hosts)
	for i, host := range hosts {
		if _, _, err := net.SplitHostPort(host); err != nil {
			hosts[i] = host + ":" + defaultPort
		}
	}
	return hosts
}

// FileParameters is a [Driver.Files] for a client whose parameters that name files end
// in "file", as tlsCAFile and keyfile do.
func FileParameters(u URL) map[string]string {
	files := map[string]string{}
	for name := range u.Query {
		if strings.HasSuffix(strings.ToLower(name), "file") {
			files[u.Query.Get(name)] = name
		}
	}
	return files
}

// BadURL blames the field, which is "URL" or a flag's name, for a client's refusal of a URL.
func BadURL(field string, refusal error) error {
	if bad, ok := errors.AsType[*evtoutbox.SettingError](refusal); ok {
		return evtoutbox.BadSetting(field, "%s", bad.Problem)
	}
	return evtoutbox.BadSetting(field, "cannot be used: %v", refusal)
}
