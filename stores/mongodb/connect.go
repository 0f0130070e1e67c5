package mongodb

import (
	"crypto/tls"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Connect returns a client for a mongodb:// or mongodb+srv:// URL, which is the
// caller's to disconnect. The server need not be up. Unlike the driver's own, the
// client commits with a majority whatever the server's default, gives up a dial
// after three seconds, and waits five for a primary. Each new connection reads the
// URL's client certificate again; the CA file is read only once.
//
// The options override those defaults, and what the URL says overrides both. An
// error is an [evtoutbox.SettingError], unless the lookup of a mongodb+srv:// name failed.
func Connect(url string, opts ...*options.ClientOptions) (*mongo.Client, error) {
	if err := refuseIgnoredSecurity(url); err != nil {
		return nil, err
	}
	defaults := options.Client().SetWriteConcern(journaledMajority()).
		SetConnectTimeout(3 * time.Second).SetServerSelectionTimeout(5 * time.Second).SetHeartbeatInterval(time.Second)
	merged := options.MergeClientOptions(slices.Insert(slices.Clone(opts), 0, defaults)...).ApplyURI(url)
	followCertificate(merged, url)
	client, err := mongo.Connect(merged)
	if err != nil {
		return nil, explainURL(url, err)
	}
	return client, nil
}

var (
	tlsOption = regexp.MustCompile(`(?i)^(ssl|tls)\w{1,40}$`)

	// The driver makes every check that these could ask for, once TLS is on.
	looseningOption = regexp.MustCompile(`(?i)invalid|validate|verify|match_hostname|cert_reqs`)
)

// refuseIgnoredSecurity finds other clients' options for TLS, such as ssl_ca_certs, which the driver would ignore.
func refuseIgnoredSecurity(url string) error {
	_, query, _ := strings.Cut(url, "?")
	for option := range strings.SplitSeq(query, "&") {
		name, _, _ := strings.Cut(option, "=")
		if !tlsOption.MatchString(name) || looseningOption.MatchString(name) {
			continue
		}
		if parsed, err := connstring.Parse("mongodb://host/?" + option); err == nil && len(parsed.UnknownOptions) > 0 {
			return evtoutbox.BadSetting("URL", "has the option %s, which this client cannot honour; take it out, and secure the connection with tls=true, tlsCAFile and tlsCertificateKeyFile", name)
		}
	}
	return nil
}

// followCertificate has the driver read the URL's TLS options again for each
// handshake. While the file cannot be used, the last good certificate stays.
func followCertificate(opts *options.ClientOptions, url string) {
	_, query, _ := strings.Cut(url, "?")
	ofTLS := slices.DeleteFunc(strings.Split(query, "&"), func(option string) bool {
		return !strings.HasPrefix(strings.ToLower(option), "tls") && !strings.HasPrefix(strings.ToLower(option), "ssl")
	})
	var lastGood atomic.Pointer[tls.Certificate]
	reread := func() *tls.Certificate {
		fresh := options.Client().ApplyURI("mongodb://host/?" + strings.Join(ofTLS, "&"))
		if fresh.Validate() == nil && fresh.TLSConfig != nil && len(fresh.TLSConfig.Certificates) > 0 {
			lastGood.Store(&fresh.TLSConfig.Certificates[0])
		}
		return lastGood.Load()
	}
	if opts.Validate() == nil && reread() != nil {
		opts.TLSConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return reread(), nil }
	}
}

// explainURL adds the detail that the driver leaves out. To avoid quoting a password, the driver
// names no option, and reports a DNS failure as a URL that it cannot parse.
func explainURL(url string, err error) error {
	parses := func(url string) bool {
		_, err := connstring.Parse(url)
		return err == nil
	}
	address, query, _ := strings.Cut(url, "?")
	if rest, isSRV := strings.CutPrefix(address, "mongodb+srv://"); isSRV && errors.Is(err, connstring.ErrInvalidConnString) {
		plain, plainErr := connstring.Parse("mongodb://" + rest)
		if plainErr == nil && len(plain.Hosts) == 1 && !strings.Contains(plain.Hosts[0], ":") {
			return fmt.Errorf("DNS gave no usable SRV record for %s", plain.Hosts[0])
		}
	}
	remedy := "write mongodb://USER:PASSWORD@HOST/DATABASE?OPTIONS, with the user and password percent-encoded"
	if errors.Is(err, connstring.ErrInvalidOption) {
		remedy = "check its options"
		for option := range strings.SplitSeq(query, "&") {
			if name, _, named := strings.Cut(option, "="); named && !strings.HasPrefix(name, "srv") && !parses("mongodb://host/?"+option) {
				remedy = fmt.Sprintf("check its option %.64q", name)
			}
		}
	}
	return evtoutbox.BadSetting("URL", "is not a valid MongoDB URL: %v; %s", err, remedy)
}
