package sns_test

import (
	"context"
	"log"
	"os"

	"github.com/aws/aws-sdk-go-v2/config"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/sns"
)

// This needs the topic that TOPIC_ARN names.
func Example() { //nolint:testableexamples // SNS cannot be embedded.
	awsConfig, err := config.LoadDefaultConfig(context.Background())
	if err != nil {
		log.Panic(err)
	}
	transport, err := sns.New(awsConfig, sns.Config{TopicARN: os.Getenv("TOPIC_ARN")})
	if err != nil {
		log.Panic(err)
	}
	defer transport.Close()

	// A relay makes this call for each message.
	err = transport.Publish(context.Background(), evtoutbox.ClaimedMessage{
		Message: evtoutbox.Message{ID: "1", Topic: "orders.placed", Payload: []byte("{}")},
	})
	if err != nil {
		log.Panic(err)
	}
}
