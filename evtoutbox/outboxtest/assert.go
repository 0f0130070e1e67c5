package outboxtest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// AssertMessages marks the test as failed, and returns false, unless got holds the wanted
// messages and no others.
//
// Messages with the same key must be in the wanted order. Others may be in any order, as
// they may be in an outbox. Every field must match, with these exceptions:
//
//   - A wanted message with no ID matches any ID.
//   - Payloads that are JSON objects or arrays are compared by value, so white space and
//     the order of keys do not matter. Numbers are compared exactly. Other payloads are
//     compared byte for byte.
//   - Nil is the same as empty, and DeliverAfter is compared to the millisecond.
func AssertMessages(tb testing.TB, got []evtoutbox.Message, want ...evtoutbox.Message) bool {
	tb.Helper()
	var faults strings.Builder
	left := slices.Clone(got)
	for _, wanted := range matchingOrder(want) {
		i := slices.IndexFunc(left, func(msg evtoutbox.Message) bool { return matches(msg, wanted) })
		if i < 0 {
			fmt.Fprintf(&faults, "\nmissing:      %s", describe(wanted))
			continue
		}
		if wanted.Ordered() && faults.Len() == 0 {
			if first := slices.IndexFunc(left, func(msg evtoutbox.Message) bool { return msg.Ordered() && msg.Key == wanted.Key }); first < i {
				fmt.Fprintf(&faults, "\nout of order: %s\n  came after: %s", describe(left[i]), describe(left[first]))
			}
		}
		left = slices.Delete(left, i, i+1)
	}
	for _, msg := range left {
		fmt.Fprintf(&faults, "\nunexpected:   %s", describe(msg))
	}
	if faults.Len() > 0 {
		tb.Errorf("outboxtest: the messages differ (got %d, wanted %d):%s", len(got), len(want), faults.String())
	}
	return faults.Len() == 0
}

// matchingOrder puts last the unordered messages that match any ID, so that none
// of them takes a message that another asks for by its ID.
func matchingOrder(want []evtoutbox.Message) []evtoutbox.Message {
	var first, last []evtoutbox.Message
	for _, msg := range want {
		if msg.ID == "" && !msg.Ordered() {
			last = append(last, msg)
		} else {
			first = append(first, msg)
		}
	}
	return append(first, last...)
}

func matches(got, want evtoutbox.Message) bool {
	return (want.ID == "" || got.ID == want.ID) &&
		got.Topic == want.Topic && got.Key == want.Key && got.Priority == want.Priority &&
		maps.Equal(got.Headers, want.Headers) && got.DeliverAfter.Sub(want.DeliverAfter).Abs() < time.Millisecond &&
		samePayload(got.Payload, want.Payload)
}

func describe(msg evtoutbox.Message) string {
	var text strings.Builder
	field := func(set bool, format string, value any) {
		if set {
			fmt.Fprintf(&text, format, value)
		}
	}
	field(true, "{Topic: %q", msg.Topic)
	field(msg.Key != "", ", Key: %q", msg.Key)
	if compact := new(bytes.Buffer); decodeJSON(msg.Payload) != nil && json.Compact(compact, msg.Payload) == nil {
		field(true, ", Payload: %#.1000q", compact.Bytes())
	} else {
		field(len(msg.Payload) > 0, ", Payload: %.1000q", msg.Payload)
	}
	field(len(msg.Payload) > 1000, " (%d bytes)", len(msg.Payload))
	field(len(msg.Headers) > 0, ", Headers: %q", msg.Headers)
	field(msg.Priority != 0, ", Priority: %d", msg.Priority)
	field(!msg.DeliverAfter.IsZero(), ", DeliverAfter: %s", msg.DeliverAfter.UTC().Format(time.RFC3339Nano))
	field(msg.ID != "", ", ID: %q", msg.ID)
	return text.String() + "}"
}
