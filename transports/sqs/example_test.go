package sqs_test

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/aws/aws-sdk-go-v2/config"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
	"github.com/evtoutbox/outbox/transports/sqs"
)

// This needs a queue at QUEUE_URL.
func Example() { //nolint:testableexamples // SQS cannot be embedded.
	awsConfig, err := config.LoadDefaultConfig(context.Background())
	must(err)
	transport, err := sqs.New(awsConfig, sqs.Config{QueueURL: os.Getenv("QUEUE_URL")})
	must(err)
	defer transport.Close()

	// A relay makes this call for each message.
	err = transport.Publish(context.Background(), evtoutbox.ClaimedMessage{
		Message: evtoutbox.Message{ID: "1", Topic: "orders.placed", Payload: []byte("{}")},
	})
	must(err)
}

// This needs a queue at QUEUE_URL.
func ExampleReceiver() { //nolint:testableexamples // SQS cannot be embedded.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	awsConfig, err := config.LoadDefaultConfig(ctx)
	must(err)

	inbox, err := memory.NewInbox(memory.InboxConfig{})
	must(err)
	receiver, err := sqs.NewReceiver(awsConfig, inbox, sqs.ReceiverConfig{QueueURL: os.Getenv("QUEUE_URL")})
	must(err)
	must(receiver.Run(ctx))
}

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}
