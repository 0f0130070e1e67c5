package webhook

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const defaultContentType = "application/json"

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
