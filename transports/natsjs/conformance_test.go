package natsjs_test

import (
	"context"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/evtoutbox/outbox/conformance"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/transports/cloudevents"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

func TestConformance(t *testing.T) {
	const maxMsgSize = 128 << 10
	broker := natstest.NewServer(t)
	proxy := testkit.NewProxy(t, strings.TrimPrefix(broker.URL(), "nats://"))
	stream := createStream(t, connect(t, broker.URL()), jetstream.StreamConfig{MaxMsgSize: maxMsgSize})

	transporttest.Conform(t, cloudevents.NATS, conformance.TransportHarness{
		Transport:     newTransport(t, connect(t, proxy.Addr())),
		Topic:         topic,
		UnroutedTopic: "nowhere",
		Received:      (&streamReader{stream: stream}).readAll,
		Stop:          func() func() { broker.Stop(); return broker.Start },
		Hang:          transporttest.Hang(proxy),
		Spoil:         func(msg *evtoutbox.Message) { msg.Payload = make([]byte, maxMsgSize) },
	})
}

type streamReader struct {
	stream jetstream.Stream
	held   []conformance.WireMessage
}

func (r *streamReader) readAll(ctx context.Context) ([]conformance.WireMessage, error) {
	info, err := r.stream.Info(ctx)
	if err != nil {
		return nil, err
	}
	for uint64(len(r.held)) < info.State.LastSeq {
		msg, err := r.stream.GetMsg(ctx, uint64(len(r.held))+1)
		if err != nil {
			return nil, err
		}
		headers := map[string]string{}
		for name := range msg.Header {
			headers[name] = msg.Header.Get(name)
		}
		r.held = append(r.held, conformance.WireMessage{Headers: headers, Body: msg.Data})
	}
	return r.held, nil
}
