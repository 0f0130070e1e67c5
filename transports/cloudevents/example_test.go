package cloudevents_test

import (
	"context"
	"fmt"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/cloudevents"
)

func Example() {
	// This stands for a Kafka transport.
	next := evtoutbox.TransportFunc(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		fmt.Println(msg.Headers["ce_type"], msg.Headers["ce_source"], msg.Headers["ce_subject"])
		return nil
	})

	transport, err := cloudevents.New(next, cloudevents.Config{
		Binding:    cloudevents.Kafka,
		Source:     "/shop",
		TypePrefix: "com.example.",
	})
	if err != nil {
		fmt.Println(err)
		return
	}

	// A relay makes this call for each message.
	fmt.Println(transport.Publish(context.Background(), evtoutbox.ClaimedMessage{
		Message: evtoutbox.Message{ID: "1", Topic: "orders.placed", Headers: map[string]string{"ce-subject": "42"}},
	}))
	// Output:
	// com.example.orders.placed /shop 42
	// <nil>
}
