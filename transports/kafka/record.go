package kafka

import (
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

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

// An attempt is a record being produced. Attempts are pooled, since with a fast broker
// allocating them is a large part of a publish.
type attempt struct {
	record  kgo.Record
	text    []byte // Holds the key and the headers' values.
	pinned  *pin
	dated   bool // The message gave the timestamp.
	gate    *semaphore.Weighted
	share   int64
	outcome chan error
	promise func(*kgo.Record, error)
}

func newAttempt() any {
	const usualText = 256 // Not nil, since a nil value is not an empty one.
	a := &attempt{text: make([]byte, 0, usualText), outcome: make(chan error, 1)}
	a.promise = func(_ *kgo.Record, err error) {
		a.gate.Release(a.share)
		a.outcome <- err
	}
	return a
}

// fill builds the record. It leaves the timestamp to the client, unless the message gives one:
// with the time of the enqueue, a message delayed by a long outage could already be past the
// topic's retention.
func (a *attempt) fill(topic, keyHeader string, msg *evtoutbox.ClaimedMessage) error {
	a.record.Topic, a.record.Value = topic, msg.Payload
	if a.record.Value == nil {
		a.record.Value = []byte{} // A nil value is a tombstone, which deletes the key from a compacted topic.
	}
	key := msg.Key
	for name, value := range msg.WireHeaders() {
		a.record.Headers = append(a.record.Headers, kgo.RecordHeader{Key: name, Value: a.bytesOf(value)})
		if value != "" && strings.EqualFold(name, keyHeader) {
			key = value
		}
	}
	if key != "" { // An empty key is hashed, which would put all keyless records on one partition.
		a.record.Key = a.bytesOf(key)
	}
	for name, value := range msg.Headers {
		if isOption(name) {
			if err := a.applyOption(name, value); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *attempt) pin(partition int32) { a.pinned = &pin{partition: partition} }

// explain marks an error that was caused by the message's own partition or timestamp.
func (a *attempt) explain(err error) error {
	switch p := a.pinned; {
	case p != nil && p.of > 0 && int(p.partition) >= p.of:
		return fmt.Errorf("%w: the message names %d, and the last is %d", errNoPartition, p.partition, p.of-1)
	case a.dated && errors.Is(err, kerr.InvalidTimestamp):
		return fmt.Errorf("%w: %w", errOwnTimestamp, err)
	}
	return err
}

func (a *attempt) bytesOf(value string) []byte {
	start := len(a.text)
	a.text = append(a.text, value...)
	return a.text[start:len(a.text):len(a.text)]
}

// reset may be called only once the client is done with the record.
func (a *attempt) reset() {
	a.record, a.text, a.pinned = kgo.Record{Headers: a.record.Headers[:0]}, a.text[:0], nil
}
