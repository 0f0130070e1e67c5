package natsjs_test

import (
	"context"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

func TestConformance(t *testing.T) {
	const maxMsgSize = 128 << 10
	broker := testkit.NATS(t)
	proxy := testkit.NewProxy(t, strings.TrimPrefix(broker.URL(), "nats://"))
	stream := createStream(t, connect(t, broker.URL()), jetstream.StreamConfig{MaxMsgSize: maxMsgSize})

	transporttest.Conform(t, cloudevents.NATS, conformance.TransportHarness{
		Transport:     newTransport(t, connect(t, proxy.Addr())),
		Topic:         topic,
		UnroutedTopic: "nowhere",
		Received:      func(ctx context.Context) ([]conformance.WireMessage, error) { return readStream(ctx, stream) },
		Stop:          func() func() { broker.Stop(); return broker.Start },
		Hang:          transporttest.Hang(proxy),
		Spoil:         func(msg *evtoutbox.Message) { msg.Payload = make([]byte, maxMsgSize) },
	})
}

func readStream(ctx context.Context, stream jetstream.Stream) (held []conformance.WireMessage, err error) {
	info, err := stream.Info(ctx)
	if err != nil {
		return nil, err
	}
	for sequence := range info.State.LastSeq {
		msg, err := stream.GetMsg(ctx, sequence+1)
		if err != nil {
			return nil, err
		}
		headers := map[string]string{}
		for name := range msg.Header {
			headers[name] = msg.Header.Get(name)
		}
		held = append(held, conformance.WireMessage{Headers: headers, Body: msg.Data})
	}
	return held, nil
}
