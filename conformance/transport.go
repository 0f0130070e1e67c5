package conformance

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// TransportHarness ties a transport to a destination that the suite can read
// and break. One harness serves all the cases, one after another.
//
// Every field down to UnroutedTopic is required, unless Missing excuses it.
type TransportHarness struct {
	// Transport is the one under test.
	Transport evtoutbox.Transport

	// Topic is one that the destination accepts.
	Topic string

	// Received returns all that the destination has accepted so far, oldest
	// first within a key. It reads the destination without the transport, and
	// does not wait for more to come.
	Received func(ctx context.Context) ([]WireMessage, error)

	// Stop takes the destination down, so that connections are closed and
	// refused. It returns the function that brings it back with its data.
	Stop func() (start func())

	// Hang makes the destination stop answering while connections stay open. It
	// returns the function that ends this, which may close those connections.
	Hang func() (resume func())

	// Spoil changes a message so that the destination itself will never accept
	// it, for example by making it too large.
	Spoil func(msg *evtoutbox.Message)

	// UnroutedTopic is a well-formed topic for which the destination has no
	// stream, queue or handler.
	UnroutedTopic string

	// Hold is optional, for a destination that can take a message and keep its answer
	// back. It makes the destination do that with all that arrives, and returns a
	// function that counts those, and one that answers them and ends the hold.
	Hold func() (held func() int, answer func())

	// Missing gives, by field name, the reason why this destination cannot
	// supply Stop, Hang, Spoil or UnroutedTopic. The cases that need the field
	// are skipped with that reason. Without one they fail.
	Missing map[string]string

	// NoReplyIsPlain is for a destination that runs its owner's code on each
	// message, as a webhook does. There the message may be why no reply came, so
	// that may be a plain error. From a broker it must be an outage.
	NoReplyIsPlain bool
}

// WireMessage is a message as the destination holds it.
type WireMessage struct {
	// Headers may have their names in any letter case, and may include some that
	// the protocol added.
	Headers map[string]string
	Body    []byte
}

// RunTransportConformance checks a transport against the contract of
// [evtoutbox.Transport], in one subtest per case, named after its rule.
func RunTransportConformance(t *testing.T, harness TransportHarness) {
	t.Helper()
	if err := harness.validate(); err != nil {
		t.Fatal(err)
	}
	for _, c := range transportCases() {
		t.Run(c.name, func(t *testing.T) {
			if reason := harness.Missing[c.needs]; reason != "" {
				t.Skipf("the harness has no %s: %s", c.needs, reason)
			}
			if err := c.check(t.Context(), harness, transportPatience); err != nil {
				t.Fatal(err)
			}
		})
	}
}

func (h TransportHarness) validate() error {
	var faults []string
	if h.Transport == nil || h.Topic == "" || h.Received == nil {
		faults = append(faults, "Transport, Topic and Received are required")
	}
	supplied := map[string]bool{
		"Stop": h.Stop != nil, "Hang": h.Hang != nil, "Spoil": h.Spoil != nil, "UnroutedTopic": h.UnroutedTopic != "",
	}
	for _, field := range slices.Sorted(maps.Keys(supplied)) {
		if !supplied[field] && h.Missing[field] == "" {
			faults = append(faults, fmt.Sprintf("%s is not set; set it, or give the reason in Missing[%[1]q]", field))
		}
	}
	for _, field := range slices.Sorted(maps.Keys(h.Missing)) {
		if isSet, known := supplied[field]; isSet || !known {
			faults = append(faults, fmt.Sprintf("Missing names %q, which is set or cannot be excused", field))
		}
	}
	if len(faults) > 0 {
		return fmt.Errorf("TransportHarness: %s", strings.Join(faults, "\n"))
	}
	return nil
}
