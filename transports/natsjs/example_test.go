package natsjs_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
	"github.com/evtoutbox/outbox/transports/natsjs"
)

func Example() {
	ctx := context.Background()
	url, stop := startServer()
	defer stop()

	conn, err := natsjs.Connect(url)
	must(err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	must(err)
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "SHOP", Subjects: []string{"shop.>"}})
	must(err)

	transport, err := natsjs.New(conn, natsjs.Config{SubjectPrefix: "shop."})
	must(err)

	// A relay makes this call for each message.
	must(transport.Publish(ctx, evtoutbox.ClaimedMessage{
		Message: evtoutbox.Message{ID: "1", Topic: "orders.placed", Payload: []byte("order 42")},
	}))

	got, err := stream.GetMsg(ctx, 1)
	must(err)
	fmt.Printf("%s: %s\n", got.Subject, got.Data)
	// Output: shop.orders.placed: order 42
}

func ExampleReceiver() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	url, stop := startServer()
	defer stop()
	conn, err := natsjs.Connect(url)
	must(err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	must(err)
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
	must(err)
	_, err = js.Publish(ctx, "orders.placed", []byte("order 42"), jetstream.WithMsgID("1"))
	must(err)

	inbox, err := memory.NewInbox(memory.InboxConfig{})
	must(err)
	consumer, err := stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{Durable: "billing", AckWait: 5 * time.Second})
	must(err)
	receiver, err := natsjs.NewReceiver(consumer, inbox, natsjs.ReceiverConfig{})
	must(err)

	// A relay takes messages from the inbox to a handler. This one ends the example.
	relay, err := evtoutbox.NewRelay(inbox, inbox.Handler(func(_ context.Context, _ *memory.Tx, msg evtoutbox.ClaimedMessage) error {
		fmt.Printf("%s: %s\n", msg.Topic, msg.Payload)
		cancel()
		return nil
	}), evtoutbox.Config{})
	must(err)
	var running sync.WaitGroup
	running.Go(func() { must(receiver.Run(ctx)) })
	must(relay.Run(ctx))
	running.Wait()
	// Output: orders.placed: order 42
}

func startServer() (url string, stop func()) {
	dir, err := os.MkdirTemp("", "natsjs")
	must(err)
	s, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: dir, NoSigs: true})
	must(err)
	s.Start()
	if !s.ReadyForConnections(time.Minute) {
		log.Fatal("NATS did not start")
	}
	return s.ClientURL(), func() {
		s.Shutdown()
		must(os.RemoveAll(dir))
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
