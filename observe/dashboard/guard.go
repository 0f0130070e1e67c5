package dashboard

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// guard decides which requests are answered.
type guard struct {
	hosts       []string
	token       string
	cookieName  string
	crossOrigin http.CrossOriginProtection
}

func checkGuard(cfg Config) error {
	if strings.ContainsFunc(cfg.Token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return evtoutbox.BadSetting("Token", "must be printable ASCII with no spaces; if it came from a file, trim the line's end")
	}
	for _, host := range cfg.Hosts {
		name := canonicalHost(host)
		_, notAddress := netip.ParseAddr(name)
		switch {
		case host == "*" && cfg.Token == "":
			return evtoutbox.BadSetting("Hosts", `has "*" and there is no Token, so any web site could read the messages; set a Token, or name the hosts`)
		case host != "*" && notAddress != nil && (name == "" || strings.ContainsAny(name, ":/*@ ")):
			return evtoutbox.BadSetting("Hosts", `must each be a bare name or address, such as "ops.example.com", with no scheme, port or pattern`)
		}
	}
	return nil
}

func newGuard(cfg Config) *guard {
	g := &guard{token: cfg.Token}
	// Cookies ignore ports, so two dashboards on one machine need two names.
	g.cookieName = "evtoutbox-" + g.sign("the cookie of " + cfg.Name)[:8]
	for _, host := range cfg.Hosts {
		g.hosts = append(g.hosts, canonicalHost(host))
	}
	return g
}

func canonicalHost(host string) string {
	return strings.ToLower(strings.TrimSuffix(strings.Trim(host, "[]"), "."))
}

func setSecurityHeaders(header http.Header) {
	header.Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "+
		"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	// With no-referrer, our own forms would be sent with the origin "null".
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
}

// refusal says why the request must not be answered, or is empty.
func (g *guard) refusal(r *http.Request) string {
	switch {
	case !g.allowsHost(canonicalHost((&url.URL{Host: r.Host}).Hostname())):
		return "The dashboard does not answer under this host name. Add the name to its allowed hosts."
	case g.token == "" && len(g.hosts) == 0 && fromAnotherMachine(r):
		return "The dashboard answers only on loopback. To go further, give it a token."
	case g.crossOrigin.Check(r) != nil || embeddedElsewhere(r):
		return "The dashboard does not answer requests from other sites."
	}
	return ""
}

// allowsHost keeps out a site that points its own name at this machine.
func (g *guard) allowsHost(name string) bool {
	address, _ := netip.ParseAddr(name)
	return name == "localhost" || address.IsLoopback() || slices.Contains(g.hosts, name) || slices.Contains(g.hosts, "*")
}

func fromAnotherMachine(r *http.Request) bool {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && !peer.Addr().IsLoopback() // A Unix socket has no address.
}

// embeddedElsewhere is true of all that another site asks for, except a link that
// someone follows, as from an alert.
func embeddedElsewhere(r *http.Request) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	return (site == "cross-site" || site == "same-site") && r.Header.Get("Sec-Fetch-Dest") != "document"
}
