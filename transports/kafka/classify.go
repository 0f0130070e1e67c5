package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var (
	errNoPartition  = errors.New("no such partition")
	errOwnTimestamp = errors.New("the message's own timestamp")
)

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// mayBeCausedByOneRecord reports whether one record could have caused the error. It does
// not say which: the client gives it to everything buffered for the partition.
func mayBeCausedByOneRecord(err error) bool {
	return isAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp,
		kerr.CorruptMessage, kerr.UnknownServerError)
}

// classify gives an error its class. An error that one record may have caused must come from
// sending that record alone.
func classify(topic string, cause error) error {
	failed := func(remedy string) error { return fmt.Errorf("kafka: topic %q: %s: %w", topic, remedy, cause) }
	switch {
	case isAny(cause, kerr.MessageTooLarge, kerr.RecordListTooLarge):
		return evtoutbox.Permanent(failed("the message and its headers are too large; shrink it, or raise the topic's max.message.bytes and the largest batch (kgo.ProducerBatchMaxBytes, or --kafka-max-batch-bytes)"))
	case isAny(cause, kerr.InvalidRecord):
		// A wrong setting of the topic gives this to every record.
		return failed("the broker refused the record; a compacted topic, for example, needs a key")
	case isAny(cause, errNoPartition):
		return failed("add partitions, or discard the message")
	case isAny(cause, errOwnTimestamp):
		return failed("outside the topic's message.timestamp.before.max.ms or after.max.ms")
	case isAny(cause, kerr.InvalidTimestamp):
		return evtoutbox.Unavailable(failed("this machine's clock is too far from the broker's"))
	case isAny(cause, kerr.InvalidTopicException):
		return evtoutbox.Unavailable(failed(`the broker refused the name; it may differ from another topic's only in "." and "_"`))
	case mayBeCausedByOneRecord(cause):
		return failed("the broker refused the record")
	case isAny(cause, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID):
		return evtoutbox.Unavailable(failed("no such topic; create it"))
	case isAny(cause, kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed):
		return evtoutbox.Unavailable(failed("not allowed; grant the user WRITE on the topic"))
	case isAny(cause, kgo.ErrMaxBuffered):
		return evtoutbox.Unavailable(failed("the buffer is full of records that no broker has acknowledged; check that every partition has a leader"))
	case isAny(cause, context.DeadlineExceeded, context.Canceled):
		return evtoutbox.Unavailable(failed("no acknowledgement in time; check that the brokers are reachable, and that the topic exists and has enough replicas in sync"))
	}
	return evtoutbox.Unavailable(failed("not stored"))
}

// classifyStuck is for an error that a new client got too, so no record caused it.
func classifyStuck(topic string, cause error) error {
	if isAny(cause, kerr.UnknownTopicID, kerr.TopicAuthorizationFailed) {
		return classify(topic, cause)
	}
	return evtoutbox.Unavailable(fmt.Errorf("kafka: topic %q: the broker gives no producer ID; "+
		"grant the user WRITE on the topic, and before Kafka 2.8 IDEMPOTENT_WRITE on the cluster: %w", topic, cause))
}
