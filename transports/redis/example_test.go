package redis_test

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
	"github.com/evtoutbox/outbox/transports/redis"
)

// This needs a server at REDIS_URL, with appendonly yes.
func Example() { //nolint:testableexamples // Redis cannot be embedded.
	dialer, err := redis.Connect(os.Getenv("REDIS_URL"))
	must(err)
	transport, err := redis.New(dialer, redis.Config{StreamPrefix: "shop:"})
	must(err)
	defer transport.Close()

	// A relay makes this call for each message.
	err = transport.Publish(context.Background(), evtoutbox.ClaimedMessage{
		Message: evtoutbox.Message{ID: "1", Topic: "orders.placed", Payload: []byte("{}")},
	})
	must(err)
}

// This needs a server at REDIS_URL.
func ExampleReceiver() { //nolint:testableexamples // Redis cannot be embedded.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	dialer, err := redis.Connect(os.Getenv("REDIS_URL"))
	must(err)

	inbox, err := memory.NewInbox(memory.InboxConfig{})
	must(err)
	receiver, err := redis.NewReceiver(dialer, inbox, redis.ReceiverConfig{Streams: []string{"shop:orders.placed"}, Group: "billing"})
	must(err)
	must(receiver.Run(ctx))
}

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}
