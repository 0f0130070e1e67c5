package natsjs

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	// maxSubjectBytes keeps the protocol line well under the 4096 bytes at which
	// the server closes the connection and the client does not reconnect.
	maxSubjectBytes = 1024

	serverHeaderPrefix = "Nats-"
	statusHeader       = "Status"
)

func (t *Transport) subject(topic string) (string, error) {
	subject := t.subjectPrefix + topic
	fault := subjectFault(subject)
	if t.subjectPrefix == "" && strings.HasPrefix(topic, "$") {
		fault = `begins with "$", like the subjects that purge and delete streams; rename it`
	}
	if fault != "" {
		return "", fmt.Errorf("natsjs: the subject %.300q %s", subject, fault)
	}
	return subject, nil
}

// subjectFault says why nothing may be published to the subject. The client and
// the server let most of these through.
func subjectFault(subject string) string {
	if len(subject) > maxSubjectBytes {
		return fmt.Sprintf("is too long; keep a subject to %d bytes", maxSubjectBytes)
	}
	if strings.ContainsAny(subject, " \t\r\n") {
		return "contains white space; remove it"
	}
	for token := range strings.SplitSeq(subject, ".") {
		switch token {
		case "":
			return "has an empty token; remove the leading, trailing or doubled dot"
		case "*", ">":
			return "has a wildcard token; name one subject"
		}
	}
	return ""
}

func header(msg evtoutbox.ClaimedMessage) (nats.Header, error) {
	wire := msg.WireHeaders()
	header := make(nats.Header, len(wire)+1)
	values := make([]string, 0, len(wire)+1) // One allocation for all the one-value lists.
	set := func(name, value string) {
		values = append(values, value)
		header[name] = values[len(values)-1 : len(values) : len(values)]
	}
	for name, value := range wire {
		if isServerHeader(name) {
			return nil, fmt.Errorf(`natsjs: the header %.64q is refused, since "Nats-" headers control the server (Nats-Rollup purges messages); rename it`, name)
		}
		if name == statusHeader && len(msg.Payload) == 0 {
			return nil, errors.New(`natsjs: the header "Status" is refused on an empty payload, since consumers would take the message for the server's own signal; rename it`)
		}
		set(name, value)
	}
	set(nats.MsgIdHdr, msg.DeduplicationID())
	return header, nil
}

func isServerHeader(name string) bool {
	const n = len(serverHeaderPrefix)
	return len(name) >= n && strings.EqualFold(name[:n], serverHeaderPrefix)
}
