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
// Every field down to UnroutedTopic is required, unless Missing gives a reason for leaving it out.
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

	// Hold is optional. It makes the destination accept messages but delay its replies. The function
	// held counts the messages that await a reply, and answer replies to them and ends the hold.
	Hold func() (held func() int, answer func())

	// Missing gives, by field name, the reason why this destination cannot
	// supply Stop, Hang, Spoil or UnroutedTopic. The cases that need the field
	// are skipped with that reason. Without one they fail.
	Missing map[string]string

	// NoReplyIsPlain is for a destination that runs its owner's code on each
	// message, as a webhook does. The message may then be the reason why no reply came, so the
	// transport may return a plain error. For a broker it must return Unavailable.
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
//
// The destination must take a payload of 64 KiB with 32 KiB of headers. A TCP proxy in front of
// it is an easy way to supply Stop and Hang. Run the suite with -race.
//
// A transport should also get these right, which the suite cannot always see:
//
//   - Refuse a header or topic that would steer the broker, as [evtoutbox.Permanent].
//   - Some brokers fail a whole batch or channel for one message. Try a message alone before
//     you call its failure permanent.
//   - A reply of "duplicate" is a delivery only if the broker has the first copy. Then call
//     [evtoutbox.ReportDuplicate], so that a reused ID is noticed.
//   - Declare a limit on concurrent calls with [evtoutbox.Limiter] or [evtoutbox.SoftLimiter]. A call
//     that queues in the transport spends its timeout there, and loses its priority.
//   - Notice a link that has gone silent; package receiverkit has helpers for that.
//   - Pass an error that quotes the server through a redact.Filter that knows your secrets.
//   - Refuse a bad setting with [evtoutbox.BadSetting]. Implement [evtoutbox.Checker] to stop a relay
//     at start on a mistake such as a wrong password, but not on an outage.
//   - A wrapper passes the context on, and copies the map of headers before it adds to it.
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
			faults = append(faults, fmt.Sprintf("Missing names %q, which is either set or not one of Stop, Hang, Spoil and UnroutedTopic", field))
		}
	}
	if len(faults) > 0 {
		return fmt.Errorf("TransportHarness: %s", strings.Join(faults, "\n"))
	}
	return nil
}
