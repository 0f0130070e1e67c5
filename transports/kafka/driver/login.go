package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
)

const mechanisms = "plain, scram-sha-256, scram-sha-512 or oauthbearer"

// login returns the SASL mechanism, or nil if no login is given. The flags override the URL.
func login(req driverkit.Request) (sasl.Mechanism, error) {
	const needsBoth = "is missing; SASL needs a user and a password, as settings or in the URL"
	inURL, _ := req.URL.User.Password()
	user, password := cmp.Or(req.Flags["sasl-user"], req.URL.User.Username()), cmp.Or(req.Flags["sasl-password"], inURL)
	mechanism := strings.ToLower(req.Flags["sasl-mechanism"])
	for _, flag := range []string{"sasl-token-url", "sasl-scope", "sasl-extensions"} {
		if req.Flags[flag] != "" && mechanism != "oauthbearer" {
			return nil, evtoutbox.BadSetting(flag, "is only for the SASL mechanism oauthbearer")
		}
	}
	switch {
	case user == "" && password == "" && mechanism == "":
		return nil, nil
	case user == "":
		return nil, evtoutbox.BadSetting("sasl-user", needsBoth)
	case password == "":
		return nil, evtoutbox.BadSetting("sasl-password", needsBoth)
	case mechanism == "plain":
		return plain.Auth{User: user, Pass: password}.AsMechanism(), nil
	case mechanism == "scram-sha-256":
		return scram.Auth{User: user, Pass: password}.AsSha256Mechanism(), nil
	case mechanism == "scram-sha-512":
		return scram.Auth{User: user, Pass: password}.AsSha512Mechanism(), nil
	case mechanism == "oauthbearer":
		return oauthBearer(req, user, password)
	}
	// There is no default, since plain would show the password to anyone listening.
	return nil, evtoutbox.BadSetting("sasl-mechanism", "must be %s", mechanisms)
}

// extensionPattern follows RFC 7628.
var extensionPattern = regexp.MustCompile(`^([A-Za-z]+)=([ -~]+)$`)

func oauthBearer(req driverkit.Request, clientID, secret string) (sasl.Mechanism, error) {
	endpoint, err := url.Parse(req.Flags["sasl-token-url"])
	if err != nil || endpoint.Scheme != "https" && endpoint.Scheme != "http" || endpoint.Hostname() == "" || endpoint.User != nil {
		return nil, evtoutbox.BadSetting("sasl-token-url", "must be like https://HOST/PATH, with no login in it")
	}
	extensions := map[string]string{}
	for _, pair := range strings.FieldsFunc(req.Flags["sasl-extensions"], func(r rune) bool { return r == ',' }) {
		match := extensionPattern.FindStringSubmatch(strings.TrimSpace(pair))
		if match == nil || match[1] == "auth" {
			return nil, evtoutbox.BadSetting("sasl-extensions", "must be like NAME=VALUE,NAME=VALUE, in ASCII, with names of letters other than auth")
		}
		extensions[match[1]] = match[2]
	}
	source := &tokenSource{config: clientcredentials.Config{
		ClientID: clientID, ClientSecret: secret, TokenURL: endpoint.String(), Scopes: strings.Fields(req.Flags["sasl-scope"]),
	}}
	return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		token, err := source.get(ctx)
		return oauth.Auth{Token: token, Extensions: extensions}, err
	}), nil
}

const (
	tokenTimeout = 10 * time.Second
	tokenRetry   = time.Second

	// longestReuse limits how long a token is reused, in case the brokers have stopped
	// accepting it.
	longestReuse = time.Minute
)

var errNoToken = errors.New("the token endpoint gave no token")

// A tokenSource gives a token for each login. Unlike oauth2's own, it renews early, so that a
// token is still valid during a short outage of the endpoint.
type tokenSource struct {
	config clientcredentials.Config

	mu      sync.Mutex
	token   *oauth2.Token
	err     error // Of the last request.
	renewAt time.Time
}

func (s *tokenSource) get(ctx context.Context) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !time.Now().Before(s.renewAt) {
		s.renew(ctx)
	}
	if s.err != nil && (s.token == nil || !s.token.Expiry.IsZero() && time.Now().After(s.token.Expiry)) {
		return "", s.err
	}
	return s.token.AccessToken, nil
}

func (s *tokenSource) renew(ctx context.Context) {
	// A redirect could take the secret to another host.
	client := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, oauth2.HTTPClient, client), tokenTimeout)
	defer cancel()
	token, err := s.config.Token(ctx)
	if err != nil {
		s.err, s.renewAt = tokenError(err), time.Now().Add(tokenRetry)
		return
	}
	reuse := tokenRetry // For a token with no expiry.
	if !token.Expiry.IsZero() {
		reuse = min(time.Until(token.Expiry)/2, longestReuse)
	}
	s.token, s.err, s.renewAt = token, nil, time.Now().Add(reuse)
}

// oauthErrorPattern matches codes such as invalid_client. The rest of a reply may repeat the secret.
var oauthErrorPattern = regexp.MustCompile(`^[a-z]+(_[a-z]+)+$`)

// tokenError does not wrap the cause, or the client would mistake the endpoint's network error
// for the broker's.
func tokenError(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err // Without the URL, whose query may hold a secret.
	}
	reply, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return fmt.Errorf("%w: %s", errNoToken, err.Error())
	}
	status := reply.Response.StatusCode
	err = fmt.Errorf("%w: status %d %s", errNoToken, status, oauthErrorPattern.FindString(reply.ErrorCode))
	if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout {
		return err
	}
	return evtoutbox.BadSetup(err, "correct the client's ID and secret, the scope or the token URL")
}
