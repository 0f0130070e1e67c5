package natsjs_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

// BenchmarkPublish compares with nats.go's asynchronous publish of the same messages.
func BenchmarkPublish(b *testing.B) {
	conn := connect(b, natstest.NewServer(b).URL())
	js, err := jetstream.New(conn)
	require.NoError(b, err)
	createStream(b, conn, jetstream.StreamConfig{})
	reset := func() {
		require.NoError(b, js.DeleteStream(b.Context(), "ORDERS"))
		createStream(b, conn, jetstream.StreamConfig{})
	}

	async := func(_ context.Context, msgs []evtoutbox.ClaimedMessage) error {
		futures := make([]jetstream.PubAckFuture, len(msgs))
		for i, msg := range msgs {
			header := nats.Header{nats.MsgIdHdr: {msg.ID}}
			for name, value := range msg.WireHeaders() {
				header.Set(name, value)
			}
			if futures[i], err = js.PublishMsgAsync(&nats.Msg{Subject: topic, Header: header, Data: msg.Payload}, jetstream.WithStallWait(time.Minute)); err != nil {
				return err
			}
		}
		<-js.PublishAsyncComplete()
		for _, future := range futures {
			select {
			case err := <-future.Err():
				return err
			default:
			}
		}
		return nil
	}
	transporttest.Compare(b, topic, 50_000, reset, newTransport(b, conn), async)
}
