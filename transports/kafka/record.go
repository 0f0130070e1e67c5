package kafka

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const maxTopicBytes = 249

// topicFault says why nothing may be produced to a topic of this name.
func topicFault(topic string) string {
	illegal := func(r rune) bool {
		alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
		return !alphanumeric && r != '.' && r != '_' && r != '-'
	}
	switch {
	case topic == "" || topic == "." || topic == ".." || strings.ContainsFunc(topic, illegal):
		return `is not a Kafka name; use letters, digits, ".", "_" and "-"`
	case len(topic) > maxTopicBytes:
		return fmt.Sprintf("is too long; Kafka allows %d bytes", maxTopicBytes)
	case strings.HasPrefix(topic, "__"):
		return `begins with "__", like Kafka's internal topics; rename it`
	}
	return ""
}

// record leaves the timestamp to the client. With the time of the enqueue, a
// message that sat out a long outage could be past the topic's retention.
func (t *Transport) record(topic string, msg evtoutbox.ClaimedMessage) *kgo.Record {
	wire := msg.WireHeaders()
	record := &kgo.Record{Topic: topic, Value: msg.Payload, Headers: make([]kgo.RecordHeader, 0, len(wire))}
	if record.Value == nil {
		record.Value = []byte{} // A nil value is a tombstone, which deletes the key from a compacted topic.
	}

	key, size := msg.Key, 0
	for name, value := range wire {
		size += len(value)
		if value != "" && strings.EqualFold(name, t.config.KeyHeader) {
			key = value
		}
	}
	text := make([]byte, 0, size+len(key)) // One allocation for all the values.
	bytesOf := func(value string) []byte {
		start := len(text)
		text = append(text, value...)
		return text[start:len(text):len(text)]
	}
	for name, value := range wire {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: bytesOf(value)})
	}
	if key != "" { // An empty key is hashed, which would put all keyless records on one partition.
		record.Key = bytesOf(key)
	}
	return record
}
