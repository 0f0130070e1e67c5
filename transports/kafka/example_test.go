package kafka_test

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/kafka"
)

func Example() {
	cluster := kfake.MustCluster(kfake.SeedTopics(3, "orders.placed"))
	defer cluster.Close()

	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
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
