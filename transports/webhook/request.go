package webhook

import (
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// header returns all of a request's headers but those that date it.
func (t *Transport) header(msg evtoutbox.ClaimedMessage) (http.Header, error) {
	const added = 5
	wire := msg.WireHeaders()
	header := make(http.Header, len(wire)+len(t.fixedHeader)+added)
	header["Content-Type"], header["User-Agent"] = []string{t.contentType}, []string{"evtoutbox"}
	maps.Copy(header, t.fixedHeader)
	for name, value := range wire {
		name = http.CanonicalHeaderKey(name)
		switch {
		case isProtocolHeader(name):
			return nil, fmt.Errorf("webhook: the header %.64q is refused, since it would steer the request; rename it", name)
		case name == "Authorization" || name == "Cookie" || t.fixedHeader[name] != nil:
			return nil, fmt.Errorf("webhook: the header %.64q is refused, since only the transport's configuration may set it; rename it", name)
		}
		header[name] = []string{value}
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
