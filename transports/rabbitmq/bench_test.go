package rabbitmq_test

import (
	"context"
	"errors"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/rabbittest"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

// BenchmarkPublish compares with amqp091-go sending the same messages without a
// pause, and collecting the confirms at the end.
func BenchmarkPublish(b *testing.B) {
	brokerURL := rabbittest.NewServer(b).URL()
	queue := declareQueue(b, brokerURL, nil)
	withChannel(b, brokerURL, func(ch *amqp.Channel) {
		require.NoError(b, ch.Confirm(false))
		reset := func() {
			_, err := ch.QueuePurge(queue, false)
			require.NoError(b, err)
		}
		pipelined := func(_ context.Context, msgs []evtoutbox.ClaimedMessage) (err error) {
			confirms := make([]*amqp.DeferredConfirmation, len(msgs))
			for i, msg := range msgs {
				p := amqp.Publishing{Headers: make(amqp.Table, 4), DeliveryMode: amqp.Persistent, MessageId: msg.ID, Timestamp: msg.CreatedAt, Type: msg.Topic, Body: msg.Payload}
				for name, value := range msg.WireHeaders() {
					p.Headers[name] = value
				}
				if confirms[i], err = ch.PublishWithDeferredConfirm("", queue, true, false, p); err != nil {
					return err
				}
			}
			for _, confirm := range confirms {
				if !confirm.Wait() {
					return errors.New("nacked")
				}
			}
			return nil
		}
		transporttest.Compare(b, queue, 20_000, reset, newTransport(b, brokerURL, ""), pipelined)
	})
}
