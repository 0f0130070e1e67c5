package mysql

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"maps"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// fold drops what varies between clients, as in sslMode, ssl-mode and ssl_mode.
func fold(name string) string {
	return strings.ToLower(strings.NewReplacer("-", "", "_", "", " ", "").Replace(name))
}

var (
	// honoured are the parameters that Connect acts on, besides those in asksForTLS.
	honoured = strings.Fields(`user password socket unixsocket socketpath sslca sslrootcert serversslcert sslcert sslkey tlsversion tlsversions enabledtlsprotocols`)

	// ignored are those that tune another client's pool, cache or types.
	ignored = strings.Fields(`strict reconnect autoreconnect pool poolsize maxconnections checkouttimeout idletimeout reapingfrequency preparedstatements advisorylocks
		connectionlimit pooltimeout connecttimeout sockettimeout statementcachesize maxconnectionlifetime maxidleconnectionlifetime
		encoding serverversion connmaxage connhealthchecks atomicrequests binaryprefix multiplestatements xmigrationstable xnolock xstatementtimeout
		servertimezone connectiontimezone useunicode characterencoding allowpublickeyretrieval uselegacydatetimecode usejdbccomplianttimezoneshift
		zerodatetimebehavior rewritebatchedstatements cacheprepstmts prepstmtcachesize prepstmtcachesqllimit useserverprepstmts allowmultiqueries
		tinyint1isbit tcpkeepalive permitmysqlscheme createdatabaseifnotexist`)

	// The driver's own timeouts have a unit, and those of Rails and Python have none.
	othersTimeout = regexp.MustCompile(`^(read|write)?timeout=\d+$`)

	securityParameter = regexp.MustCompile(`^(ssl|tls|require|trust|clientcertificate|keystore|enabledssl|(default)?auth|serverrsa|socketfactory|cloudsql|enableiam)`)
	parameterName     = regexp.MustCompile(`^[\w.@-]{1,64}$`)
)

// parameter is one of a URL's, with its name as it was written.
type parameter struct{ name, value string }

// parameters are indexed by their folded names.
type parameters map[string]parameter

// first returns the first of these parameters' values that is not empty.
func (p parameters) first(names ...string) (value string) {
	for _, name := range names {
		value = cmp.Or(value, p[name].value)
	}
	return value
}

// extractParameters removes and returns the parameters that the driver would mistake for session variables.
func extractParameters(query url.Values) (parameters, error) {
	ours := parameters{}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		plain, value := fold(name), query[name][len(query[name])-1]
		switch earlier, repeated := ours[plain]; {
		case !parameterName.MatchString(name):
			return nil, errMalformedURL
		case slices.Contains(ignored, plain), othersTimeout.MatchString(plain + "=" + value), name == "timezone":
		case repeated && earlier.value != value:
			return nil, evtoutbox.BadSetting("URL", "has both %s and %s; take one out", earlier.name, name)
		case slices.Contains(honoured, plain), asksForTLS[plain] != nil:
			ours[plain] = parameter{name, value}
		case securityParameter.MatchString(plain):
			return nil, evtoutbox.BadSetting("URL", "has the parameter %s, which this client cannot honour; take it out, and secure the connection with ssl-mode, ssl-ca, ssl-cert and ssl-key", name)
		case strings.Contains(name, "-"): // The server would call it an error of syntax.
			return nil, evtoutbox.BadSetting("URL", "has the unknown parameter %s; take it out", name)
		default:
			continue
		}
		query.Del(name)
	}
	return ours, nil
}

// tlsMode is as in the mysql client. Each is stricter than the one before.
type tlsMode int

const (
	tlsUnset tlsMode = iota
	tlsDisabled
	tlsPreferred
	tlsRequired
	tlsVerifyCA
	tlsVerifyIdentity
)

var namedModes = map[string]tlsMode{
	"": tlsUnset, "disabled": tlsDisabled, "disable": tlsDisabled, "false": tlsDisabled, "0": tlsDisabled, "preferred": tlsPreferred, "prefer": tlsPreferred,
	"required": tlsRequired, "require": tlsRequired, "trust": tlsRequired, "skipverify": tlsRequired, "acceptinvalidcerts": tlsRequired, `{"rejectunauthorized":false}`: tlsRequired,
	"verifyca": tlsVerifyCA, "verifyidentity": tlsVerifyIdentity, "verifyfull": tlsVerifyIdentity, "strict": tlsVerifyIdentity,
	"true": tlsVerifyIdentity, "1": tlsVerifyIdentity, `{"rejectunauthorized":true}`: tlsVerifyIdentity,
}

func switchFor(on, off tlsMode) map[string]tlsMode {
	return map[string]tlsMode{"true": on, "1": on, "yes": on, "false": off, "0": off, "no": off}
}

// asksForTLS has, for each parameter, the mode that each of its values asks for.
var asksForTLS = map[string]map[string]tlsMode{
	"sslmode": namedModes, "sslaccept": namedModes, "tls": namedModes, "ssl": namedModes,
	"usessl": switchFor(tlsRequired, tlsDisabled), "requiressl": switchFor(tlsRequired, tlsUnset), "ssldisabled": switchFor(tlsDisabled, tlsUnset),
	"sslverifycert": switchFor(tlsVerifyCA, tlsUnset), "verifyservercertificate": switchFor(tlsVerifyCA, tlsUnset),
	"sslverifyidentity": switchFor(tlsVerifyIdentity, tlsUnset), "sslcheckhostname": switchFor(tlsVerifyIdentity, tlsUnset),
	"sslverifyservercert": switchFor(tlsVerifyIdentity, tlsUnset), "trustservercertificate": switchFor(tlsUnset, tlsUnset),
	"disablesslhostnameverification": switchFor(tlsVerifyCA, tlsUnset),
}

// tlsMode returns the strictest that any parameter asks for.
func (p parameters) tlsMode(hasAuthority bool) (tlsMode, error) {
	var (
		strictest         tlsMode
		demands, disables string
	)
	for _, plain := range slices.Sorted(maps.Keys(p)) {
		mode, known := asksForTLS[plain][fold(p[plain].value)]
		switch {
		case asksForTLS[plain] != nil && !known:
			return 0, evtoutbox.BadSetting("URL", "has a value of %s that is not known here; set ssl-mode to DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY", p[plain].name)
		case mode == tlsDisabled:
			disables = p[plain].name
		}
		if mode > strictest {
			strictest, demands = mode, p[plain].name
		}
	}
	switch skipsChecks := strictest == tlsRequired && p.first("sslaccept", "tls", "ssl") != ""; {
	case disables != "" && strictest >= tlsRequired:
		return 0, evtoutbox.BadSetting("URL", "turns TLS off with %s, and demands it with %s; take one out", disables, demands)
	case hasAuthority && strictest != tlsDisabled && !skipsChecks:
		return max(strictest, tlsVerifyCA), nil // An authority that was named must not go unused.
	}
	return cmp.Or(strictest, tlsPreferred), nil
}

// tlsVersions reads a list such as TLSv1.2,TLSv1.3. Older ones are never used.
func (p parameters) tlsVersions() (oldest, newest uint16, _ error) {
	oldest, newest = tls.VersionTLS12, tls.VersionTLS13
	for _, plain := range []string{"tlsversion", "tlsversions", "enabledtlsprotocols"} {
		if list := strings.Split(fold(p[plain].value), ","); p[plain].value != "" {
			if !slices.Contains(list, "tlsv1.2") {
				oldest = tls.VersionTLS13
			}
			if !slices.Contains(list, "tlsv1.3") {
				newest = tls.VersionTLS12
			}
		}
		if oldest > newest {
			return 0, 0, evtoutbox.BadSetting("URL", "has a %s that allows neither TLSv1.2 nor TLSv1.3", p[plain].name)
		}
	}
	return oldest, newest, nil
}

func setTLS(cfg *mysql.Config, ours parameters) error {
	authority, certificate, key := ours.first("sslca", "sslrootcert", "serversslcert"), ours.first("sslcert"), ours.first("sslkey")
	if key == "" && authority == "" {
		authority, certificate = certificate, "" // That is what Prisma means by sslcert.
	}
	mode, err := ours.tlsMode(authority != "")
	if err != nil || mode == tlsDisabled || mode == tlsPreferred && cfg.Net == "unix" {
		return err
	}
	config := &tls.Config{InsecureSkipVerify: mode != tlsVerifyIdentity}
	if config.MinVersion, config.MaxVersion, err = ours.tlsVersions(); err != nil {
		return err
	}
	config.ServerName, _, _ = net.SplitHostPort(cfg.Addr)
	if authority != "" {
		pem, err := os.ReadFile(authority)
		if config.RootCAs = x509.NewCertPool(); err != nil || !config.RootCAs.AppendCertsFromPEM(pem) {
			return evtoutbox.BadSetting("URL", "has an ssl-ca, %.255q, that is not a readable file of PEM certificates", authority)
		}
	}
	if certificate != "" || key != "" {
		pair, err := tls.LoadX509KeyPair(certificate, key)
		if err != nil {
			return evtoutbox.BadSetting("URL", "has an ssl-cert and ssl-key that cannot be used: %v", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if mode == tlsVerifyCA {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, intermediate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(intermediate)
			}
			if _, err := state.PeerCertificates[0].Verify(options); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			return nil
		}
	}
	cfg.TLS, cfg.AllowFallbackToPlaintext = config, mode == tlsPreferred
	return nil
}
