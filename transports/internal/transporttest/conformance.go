package transporttest

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/transports/cloudevents"
)

// Conform runs the conformance suite on a transport, and again through the
// CloudEvents wrapper.
func Conform(t *testing.T, binding cloudevents.Binding, harness conformance.TransportHarness) {
	conformance.RunTransportConformance(t, harness)

	t.Run("cloudevents", func(t *testing.T) {
		var err error
		harness.Transport, err = cloudevents.New(harness.Transport, cloudevents.Config{Binding: binding, Source: "/test"})
		require.NoError(t, err)
		conformance.RunTransportConformance(t, harness)
	})
}

// Hang returns a conformance harness's Hang for a destination behind the proxy.
func Hang(proxy *testkit.Proxy) func() func() {
	return func() func() {
		proxy.Swallow()
		return func() {
			proxy.Cut() // A swallowed connection never recovers.
			proxy.Restore()
		}
	}
}

// IDs makes a [Destination]'s IDs of a conformance harness's Received.
func IDs(t *testing.T, received func(context.Context) ([]conformance.WireMessage, error)) func() []string {
	return func() (ids []string) {
		held, err := received(Context(t))
		require.NoError(t, err)
		for _, msg := range held {
			ids = append(ids, msg.Headers[evtoutbox.HeaderID])
		}
		return ids
	}
}
