package kafka_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
	"github.com/evtoutbox/outbox/transports/kafka"
)

func Example() {
	cluster := kfake.MustCluster(kfake.SeedTopics(3, "orders.placed"))
	defer cluster.Close()

	client, err := kafka.Connect("kafka://" + cluster.ListenAddrs()[0])
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()
	transport, err := kafka.New(client, kafka.Config{})
	if err != nil {
		log.Panic(err)
	}

	// A relay makes this call for each message.
	fmt.Println(transport.Publish(context.Background(), evtoutbox.ClaimedMessage{
		Message: evtoutbox.Message{ID: "1", Topic: "orders.placed", Key: "order-42", Payload: []byte("{}")},
	}))
	// Output: <nil>
}

// This needs a cluster at KAFKA_URL.
func ExampleReceiver() { //nolint:testableexamples // It runs until it is interrupted.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	client, err := kafka.Connect(os.Getenv("KAFKA_URL"), kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders.placed"))
	must(err)
	defer client.Close()

	inbox, err := memory.NewInbox(memory.InboxConfig{})
	must(err)
	receiver, err := kafka.NewReceiver(client, inbox, kafka.ReceiverConfig{})
	must(err)
	must(receiver.Run(ctx))
}

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}
