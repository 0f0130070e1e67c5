package webhook

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	defaultMaxConnections = 64
	defaultContentType    = "application/json"
)

// Config holds the options of a [Transport]. Only URL is required.
type Config struct {
	// URL is the endpoint, http or https. Errors show only its host, so the rest
	// may hold a token.
	URL string

	// Secrets sign each request. A secret is "whsec_" and the base64 of 24 to 64
	// random bytes. To rotate, list the new one beside the old until receivers
	// have changed over. With none, requests are unsigned.
	Secrets []string

	// Headers go with every request, such as an Authorization. A message that has
	// a header of the same name is refused.
	Headers map[string]string

	// ContentType is for messages with no Content-Type header of their own. The
	// default is "application/json".
	ContentType string

	// MaxConnections bounds the requests in flight. The default is 64.
	MaxConnections int
}

func (c Config) endpoint() (*url.URL, error) {
	// The parser's own error would repeat the URL.
	endpoint, err := url.Parse(c.URL)
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Hostname() == "" {
		return nil, errors.New("URL is not an address like https://example.com/hooks; correct it")
	}
	return endpoint, nil
}

// fixedHeader returns the headers that each request starts with.
func (c Config) fixedHeader() (http.Header, error) {
	contentType := cmp.Or(c.ContentType, defaultContentType)
	for field, headers := range map[string]map[string]string{"Headers": c.Headers, "ContentType": {"Content-Type": contentType}} {
		if err := (evtoutbox.Message{ID: "-", Topic: "-", Headers: headers}).Validate(); err != nil {
			return nil, fmt.Errorf("%s cannot be sent: %s", field, strings.TrimPrefix(err.Error(), evtoutbox.ErrInvalidMessage.Error()+": "))
		}
	}
	header := http.Header{}
	for name, value := range c.Headers {
		name = http.CanonicalHeaderKey(name)
		if name == "Content-Type" {
			return nil, errors.New("Content-Type is in Headers; set ContentType instead")
		}
		if isProtocolHeader(name) {
			return nil, fmt.Errorf("the transport manages the header %q; remove it from Headers", name)
		}
		header.Set(name, value)
	}
	return header, nil
}

// redactor hides what may be a credential from a reply that echoes the request.
func (c Config) redactor(endpoint *url.URL) *strings.Replacer {
	const shortestSecret = 8
	password, _ := endpoint.User.Password()
	secrets := slices.AppendSeq([]string{endpoint.EscapedPath(), endpoint.RawQuery, password}, maps.Values(c.Headers))
	if endpoint.User != nil { // As the client sends it.
		secrets = append(secrets, base64.StdEncoding.EncodeToString([]byte(endpoint.User.Username()+":"+password)))
	}
	for _, values := range endpoint.Query() {
		secrets = append(secrets, values...)
	}
	for _, value := range c.Headers {
		_, token, _ := strings.Cut(value, " ") // As in "Bearer TOKEN".
		secrets = append(secrets, token)
	}
	// Where one begins with another, the replacer takes the first that is listed.
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, secret := range secrets {
		if len(secret) >= shortestSecret {
			pairs = append(pairs, secret, "[redacted]")
		}
	}
	return strings.NewReplacer(pairs...)
}

// ownClient copies the caller's client, so as to change it.
func ownClient(client *http.Client, maxConnections int) *http.Client {
	var own http.Client
	if client != nil {
		own = *client
	}
	// Go follows 301, 302 and 303 with a GET, whose 200 would pass for delivery.
	own.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

	// The default pool keeps two idle connections, and would dial for the rest.
	if standard, ok := http.DefaultTransport.(*http.Transport); ok && own.Transport == nil {
		pool := standard.Clone()
		pool.MaxConnsPerHost, pool.MaxIdleConnsPerHost, pool.MaxIdleConns = maxConnections, maxConnections, maxConnections
		pool.MaxResponseHeaderBytes = maxReplyBytes
		pool.DisableCompression = true
		own.Transport = pool
	}
	return &own
}
