package kafka

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// These message headers change the record, and may be in any letter case. They are also sent
// with the record, so leave them out when you copy a received message's headers into a new one.
// A message is abandoned if one has an invalid value, or if any other header begins with
// "Evtoutbox-Kafka-". Other transports treat them as ordinary headers.
const (
	// HeaderTombstone, if "true", makes the value null, which deletes the key from a compacted
	// topic. It needs a key and an empty payload. A [Receiver] sets it for every null value.
	HeaderTombstone = optionPrefix + "Tombstone"

	// HeaderPartition is the number of a partition to use in place of the key's.
	// Consumers see a key in order only among its records on one partition.
	HeaderPartition = optionPrefix + "Partition"

	// HeaderTimestamp is the record's time, in RFC 3339 and in the years 1970 to 2261. Kafka
	// keeps milliseconds, and counts retention from it. By default Kafka 4 refuses a time over
	// an hour ahead. A topic with LogAppendTime replaces it.
	HeaderTimestamp = optionPrefix + "Timestamp"

	// Stored format 1 refuses a header that begins with "Outbox-".
	optionPrefix = "Evtoutbox-Kafka-"
)

// The client counts time in nanoseconds since 1970.
const firstYear, lastYear = 1970, 2261

func isOption(name string) bool {
	return len(name) >= len(optionPrefix) && strings.EqualFold(name[:len(optionPrefix)], optionPrefix)
}

// applyOption needs the record's key and value to be in place.
func (a *attempt) applyOption(name, value string) error {
	bad := func(remedy string) error {
		return evtoutbox.Permanent(fmt.Errorf("kafka: the header %.64q is %.64q; %s", name, value, remedy))
	}
	switch {
	case strings.EqualFold(name, HeaderTombstone):
		switch {
		case value == "false":
		case value != "true":
			return bad("use true or false")
		case len(a.record.Value) > 0:
			return bad("a tombstone needs an empty payload")
		case a.record.Key == nil:
			return bad("a tombstone needs a key")
		default:
			a.record.Value = nil
		}
	case strings.EqualFold(name, HeaderPartition):
		partition, err := strconv.ParseUint(value, 10, 31)
		if err != nil {
			return bad("use a partition's number, from 0")
		}
		a.pin(int32(partition))
	case strings.EqualFold(name, HeaderTimestamp):
		at, err := time.Parse(time.RFC3339, value)
		if year := at.UTC().Year(); err != nil || year < firstYear || year > lastYear {
			return bad(fmt.Sprintf("use a time like 2006-01-02T15:04:05Z, in the years %d to %d", firstYear, lastYear))
		}
		a.record.Timestamp = at
	default:
		return bad("after " + optionPrefix + " must come Tombstone, Partition or Timestamp")
	}
	return nil
}
