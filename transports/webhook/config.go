package webhook

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const defaultContentType = "application/json"

// errBadURL leaves out the parser's own error, which would repeat the URL.
var errBadURL = evtoutbox.BadSetting("URL", "is not an address like https://example.com/hooks; correct it")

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
	// a header of the same name fails, and is retried.
	Headers map[string]string

	// ContentType is for messages with no Content-Type header of their own. The
	// default is "application/json".
	ContentType string

	// MaxConnections is a hard limit on the requests in flight, those that hang
	// included. Without it the limit is the route's [evtoutbox.Route.Concurrency],
	// or else 64, not counting requests that hang while others are answered.
	MaxConnections int
}

func (c Config) endpoint() (*url.URL, error) {
	endpoint, err := url.Parse(c.URL)
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Hostname() == "" {
		return nil, errBadURL
	}
	return endpoint, nil
}

// fixedHeader returns the headers that each request starts with.
func (c Config) fixedHeader() (http.Header, error) {
	if err := cmp.Or(
		checkAsMessage("Headers", evtoutbox.Message{Headers: c.Headers}),
		checkAsMessage("ContentType", evtoutbox.Message{Headers: map[string]string{"Content-Type": c.ContentType}}),
	); err != nil {
		return nil, err
	}
	header := http.Header{}
	for name, value := range c.Headers {
		name = http.CanonicalHeaderKey(name)
		if name == "Content-Type" {
			return nil, evtoutbox.BadSetting("Headers", "has a Content-Type; set ContentType instead")
		}
		if isProtocolHeader(name) {
			return nil, evtoutbox.BadSetting("Headers", "has %q, which the transport manages; remove it", name)
		}
		header.Set(name, value)
	}
	return header, nil
}

// checkAsMessage holds a setting to the limits of the part of a message that it fills.
func checkAsMessage(field string, part evtoutbox.Message) error {
	part.ID, part.Topic = "-", cmp.Or(part.Topic, "-")
	if invalid, ok := errors.AsType[*evtoutbox.InvalidMessageError](part.Validate()); ok {
		return evtoutbox.BadSetting(field, "%s", invalid.Problem)
	}
	return nil
}
