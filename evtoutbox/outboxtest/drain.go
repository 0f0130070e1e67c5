package outboxtest

import (
	"context"
	"testing"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// maxFailingRounds ends a drain whose messages keep failing and are due again at once.
const maxFailingRounds = 1000

// Drain has the relay publish until nothing is ready, and returns the sum of the
// outcomes. It does not wait for scheduled messages, a backoff or the end of an
// outage. To see retries at once, give the relay a Backoff that returns no delay.
//
// An error from the store ends the test. Drain also works in a clean-up.
func Drain(tb testing.TB, relay *evtoutbox.Relay) evtoutbox.Outcomes {
	tb.Helper()
	ctx := context.WithoutCancel(tb.Context())
	var total evtoutbox.Outcomes
	for failing := 0; failing < maxFailingRounds; failing++ {
		round, err := relay.PublishOnce(ctx)
		if err != nil {
			tb.Fatalf("outboxtest: drain: %v", err)
		}
		if round == (evtoutbox.Outcomes{}) {
			return total
		}
		total.Published += round.Published
		total.Failed += round.Failed
		total.Abandoned += round.Abandoned
		total.Copied += round.Copied
		if round.Published+round.Abandoned+round.Copied > 0 {
			failing = -1
		}
	}
	tb.Fatalf("outboxtest: drain: %d rounds in a row only failed; let the transport succeed, or the Backoff wait or give up", maxFailingRounds)
	return total
}

// Collect delivers every message that is ready in the store, and returns them, in order per
// key. They count as published, so the next call returns only what has been committed
// since. Scheduled messages stay until they are due. For an outbox with subscriptions, give
// each a [Transport] and use [Drain] instead.
func Collect(tb testing.TB, store evtoutbox.Store) []evtoutbox.Message {
	tb.Helper()
	var transport Transport
	relay, err := evtoutbox.NewRelay(store, &transport, evtoutbox.Config{})
	if err != nil {
		tb.Fatalf("outboxtest: collect: %v", err)
	}
	if outcomes := Drain(tb, relay); outcomes.Abandoned > 0 {
		tb.Fatalf("outboxtest: collect: %d stored messages were abandoned unsent; the log says why", outcomes.Abandoned)
	}
	return transport.Published()
}
