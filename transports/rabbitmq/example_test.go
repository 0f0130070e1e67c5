package rabbitmq_test

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
	"github.com/evtoutbox/outbox/transports/rabbitmq"
)

// This needs a broker at AMQP_URL, with a queue bound to the exchange "events".
func Example() { //nolint:testableexamples // RabbitMQ cannot be embedded.
	dial, err := rabbitmq.Connect(os.Getenv("AMQP_URL"))
	must(err)
	transport, err := rabbitmq.New(dial, rabbitmq.Config{Exchange: "events"})
	must(err)
	defer transport.Close()

	// A relay makes this call for each message.
	err = transport.Publish(context.Background(), evtoutbox.ClaimedMessage{
		Message: evtoutbox.Message{ID: "1", Topic: "orders.placed", Payload: []byte("{}")},
	})
	must(err)
}

// This needs a broker at AMQP_URL, with the queue "billing".
func ExampleReceiver() { //nolint:testableexamples // RabbitMQ cannot be embedded.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	dial, err := rabbitmq.Connect(os.Getenv("AMQP_URL"))
	must(err)

	inbox, err := memory.NewInbox(memory.InboxConfig{})
	must(err)
	receiver, err := rabbitmq.NewReceiver(dial, inbox, rabbitmq.ReceiverConfig{Queue: "billing"})
	must(err)
	must(receiver.Run(ctx))
}

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}
