package webhook

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	// A reply's body is read only to keep the connection and to quote an error.
	maxReplyBytes  = 64 << 10
	maxReplyWait   = time.Second
	maxQuoteRunes  = 256
	maxMaskedBytes = 8 << 10

	// maxRetryAfter keeps one mistaken reply from holding a key for days.
	maxRetryAfter = time.Hour
)

// ReplyError is an endpoint's reply with a status other than 2xx. Find it in an error
// from [Transport.Publish] with [errors.As].
type ReplyError struct {
	// StatusCode is the reply's HTTP status, such as 503.
	StatusCode int

	text string
}

// Error gives the host, the status and the start of the body, with secrets masked.
func (e *ReplyError) Error() string { return e.text }

func (t *Transport) classifyReply(reply *http.Response, given http.Header) error {
	body, whole := readBody(reply)
	status := reply.StatusCode
	if status/100 == 2 {
		return nil
	}

	text := strings.TrimSpace(fmt.Sprintf("webhook: %s answered %d %s", t.host, status, http.StatusText(status)))
	if status/100 == 3 {
		text += "; redirects are not followed, so configure the final URL"
	} else if quote := t.quote(reply, given, body, whole); quote != "" {
		text += fmt.Sprintf(": %.*q", maxQuoteRunes, quote)
	}
	err := &ReplyError{StatusCode: status, text: text}

	switch {
	// Not 400 or 415, which a bad deploy or a wrong secret gives to every message.
	case status == http.StatusRequestEntityTooLarge || status == http.StatusUnprocessableEntity:
		return evtoutbox.Permanent(err)
	case isOutage(status):
		if delay := retryAfter(reply.Header); delay > 0 {
			// Without the number, so that such failures are grouped by their text.
			return evtoutbox.RetryAfter(delay, evtoutbox.Unavailable(fmt.Errorf("%w; it asked for a wait (Retry-After)", err)))
		}
		return evtoutbox.Unavailable(err)
	}
	return err
}

// isOutage reports whether a status says that the endpoint is overloaded or out of reach.
// 520 and 524 are left out: the endpoint took the request, and gave the proxy no usable reply.
func isOutage(status int) bool {
	switch status {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
		http.StatusProxyAuthRequired, http.StatusNetworkAuthenticationRequired, // A proxy demands a login.
		521, 522, 523, 527, 530, // Cloudflare cannot connect to the endpoint,
		525, 526, // or cannot agree on TLS with it.
		509, 529, // Over its quota, or overloaded.
		599: // Another proxy's timeout in connecting.
		return true
	}
	return false
}

// quote returns the start of the body for an error, with secrets masked.
func (t *Transport) quote(reply *http.Response, given http.Header, body []byte, whole bool) string {
	if encoding := reply.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return "" // Secrets cannot be masked in compressed bytes.
	}
	body = bytes.TrimSpace(body)
	added := addedSecrets(reply.Request, given)
	if whole && len(body) <= maxMaskedBytes {
		return added.Text(t.secrets.Text(string(body)))
	}
	return added.Truncated(t.secrets.Truncated(string(body[:min(len(body), maxMaskedBytes)])))
}

// readBody returns what it can: the status has already decided the outcome.
func readBody(reply *http.Response) (body []byte, whole bool) {
	if reply.Body == http.NoBody {
		return nil, true
	}
	defer time.AfterFunc(maxReplyWait, func() { _ = reply.Body.Close() }).Stop()
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReplyBytes))
	return body, err == nil && len(body) < maxReplyBytes
}

func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if strings.Trim(value, "0123456789") == "" {
		seconds, _ := strconv.ParseInt(value, 10, 32) // Too many digits give the largest value.
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The date is on the endpoint's clock, which may not agree with ours.
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(until.Sub(now), maxRetryAfter)
}

// isTLSAlert reports whether the server turned the connection away. In TLS 1.3
// a client learns that its certificate was refused only after it has connected.
func isTLSAlert(err error) bool {
	opErr, ok := errors.AsType[*net.OpError](err)
	return ok && opErr.Op == "remote error"
}
