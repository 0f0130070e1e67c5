package evtoutbox

import (
	"maps"
	"strconv"
	"strings"
	"time"
)

// The headers that every transport adds to a message's own.
const (
	HeaderID        = "Outbox-Id"
	HeaderTopic     = "Outbox-Topic"
	HeaderKey       = "Outbox-Key"        // Only if the message has a key.
	HeaderCreatedAt = "Outbox-Created-At" // RFC 3339 in UTC, with microseconds.
)

// WireHeaders returns a new map of the headers that a transport sends: the
// message's own, and the Outbox- headers.
func (m ClaimedMessage) WireHeaders() map[string]string {
	headers := map[string]string{} // Inlined, so that it can stay on the caller's stack.
	m.addWireHeaders(headers)
	return headers
}

func (m ClaimedMessage) addWireHeaders(headers map[string]string) {
	maps.Copy(headers, m.Headers)
	headers[HeaderID] = m.ID
	headers[HeaderTopic] = m.Topic
	headers[HeaderCreatedAt] = wireTime(m.CreatedAt)
	if m.Key != "" {
		headers[HeaderKey] = m.Key
	}
}

// wireTime has a fixed width. Only the standard layout has a fast path in package
// time, and a layout of our own cost a tenth of a publish.
func wireTime(t time.Time) string {
	text := t.UTC().AppendFormat(make([]byte, 0, 40), time.RFC3339)
	zone := len(text) - 1
	text = strconv.AppendInt(text[:zone], int64(1e6+t.Nanosecond()/1e3), 10)
	text[zone] = '.' // In place of the 1 that kept the leading zeros.
	return string(append(text, 'Z'))
}

// DeduplicationID is the ID to give a broker that drops repeats. It is the
// message's ID, with a suffix after a replay, so that the broker drops a retry
// and keeps a replay.
func (m ClaimedMessage) DeduplicationID() string {
	if m.Replays == 0 {
		return m.ID
	}
	return m.ID + "~replay-" + strconv.Itoa(m.Replays)
}

// FromWire is the reverse of [ClaimedMessage.WireHeaders], for receivers. It fills in ID,
// Topic and Key from the Outbox- headers, in any letter case, and keeps the other headers.
// The payload is body itself, not a copy. The input may come from anyone, so call
// [Message.Validate] before relying on the result.
func FromWire(headers map[string]string, body []byte) Message {
	msg := Message{Payload: body}
	for name, value := range headers {
		switch {
		case strings.EqualFold(name, HeaderID):
			msg.ID = value
		case strings.EqualFold(name, HeaderTopic):
			msg.Topic = value
		case strings.EqualFold(name, HeaderKey):
			msg.Key = value
		case !strings.HasPrefix(strings.ToLower(name), reservedHeaderPrefix):
			if msg.Headers == nil {
				msg.Headers = make(map[string]string, len(headers))
			}
			msg.Headers[name] = value
		}
	}
	return msg
}
