package kafka

import (
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/kafka/internal/router"
)

// adopted returns Debezium's record for a message that `evtoutbox adopt` forwarded from
// Debezium's table, and nil for any other. It removes from the message the headers that the
// record replaces.
func adopted(msg *evtoutbox.ClaimedMessage) (*router.Record, error) {
	if _, ok := msg.Headers[router.SettingsHeader]; !ok {
		return nil, nil
	}
	record, err := router.Convert(msg.Headers, msg.Payload)
	if err != nil {
		return nil, evtoutbox.Permanent(fmt.Errorf("kafka: %w", err))
	}
	msg.Topic, msg.Headers = record.Topic, maps.Clone(msg.Headers)
	maps.DeleteFunc(msg.Headers, func(name, _ string) bool {
		return name == router.SettingsHeader || name == router.ColumnsHeader ||
			slices.ContainsFunc(record.Headers, func(h router.Header) bool { return h.Name == name })
	})
	return record, nil
}

// fillAdopted puts Debezium's headers first, so that each keeps its place.
func (a *attempt) fillAdopted(topic string, record *router.Record, msg *evtoutbox.ClaimedMessage) {
	a.record.Topic, a.record.Key, a.record.Value, a.record.Timestamp = topic, record.Key, record.Value, record.Timestamp
	for _, header := range record.Headers {
		a.record.Headers = append(a.record.Headers, kgo.RecordHeader{Key: header.Name, Value: header.Value})
	}
	for name, value := range msg.WireHeaders() {
		a.record.Headers = append(a.record.Headers, kgo.RecordHeader{Key: name, Value: a.bytesOf(value)})
	}
	if record.Partition >= 0 {
		a.pin(record.Partition)
	}
}
