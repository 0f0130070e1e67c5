package webhook

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// header returns a request's headers, except for those that stamp adds.
func (t *Transport) header(msg evtoutbox.ClaimedMessage) (http.Header, error) {
	const added = 5
	wire := msg.WireHeaders()
	header := make(http.Header, len(wire)+len(t.fixedHeader)+added)
	values := append(make([]string, 0, len(wire)+2), t.contentType, "evtoutbox") // One allocation for all the one-value lists.
	header["Content-Type"], header["User-Agent"] = values[0:1:1], values[1:2:2]
	maps.Copy(header, t.fixedHeader)
	for name, value := range wire {
		name = http.CanonicalHeaderKey(name)
		switch {
		case isProtocolHeader(name):
			return nil, evtoutbox.Permanent(fmt.Errorf("webhook: the header %.64q is refused, since it controls how the request is sent; rename it", name))
		case name == "Authorization" || name == "Cookie":
			return nil, evtoutbox.Permanent(fmt.Errorf("webhook: the header %.64q is refused, since only the transport's configuration may set it; rename it", name))
		case t.fixedHeader[name] != nil: // Not permanent: the mistake may be in the setting.
			return nil, fmt.Errorf("webhook: the header %.64q is refused, since the transport's configuration sets it too; remove one of them", name)
		}
		values = append(values, value)
		header[name] = slices.Clip(values[len(values)-1:])
	}
	return header, nil
}

// isProtocolHeader reports whether a canonical name governs where a request
// goes, how it is framed or how it is signed.
func isProtocolHeader(name string) bool {
	switch name {
	case "Host", "Content-Length", "Transfer-Encoding", "Trailer", "Te", "Connection", "Keep-Alive", "Upgrade", "Expect",
		"X-Http-Method", "X-Http-Method-Override", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url":
		return true
	}
	return strings.HasPrefix(name, "Proxy-") || strings.HasPrefix(name, headerPrefix)
}

// stamp adds the headers of Standard Webhooks, dated now.
func (t *Transport) stamp(header http.Header, msg evtoutbox.ClaimedMessage) {
	id, timestamp := webhookID(msg), strconv.FormatInt(time.Now().Unix(), 10)
	header[headerID], header[headerTimestamp] = []string{id}, []string{timestamp}
	if len(t.keys) > 0 {
		header[headerSignature] = []string{t.keys.sign(id, timestamp, msg.Payload)}
	}
}

// setBody lets the client send the body again, when an idle connection turns out to be closed.
func setBody(request *http.Request, body []byte) {
	if len(body) > 0 {
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	}
}
