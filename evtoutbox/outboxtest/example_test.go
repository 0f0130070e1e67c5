package outboxtest_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
)

// placeOrder is the code under test. In production, its outbox is a real store.
func placeOrder(ctx context.Context, outbox evtoutbox.Enqueuer[*sql.Tx], tx *sql.Tx, order string) error {
	_, err := outbox.Enqueue(ctx, tx, evtoutbox.Message{Topic: "orders.placed", Key: order})
	return err
}

func ExampleEnqueuer() {
	var outbox outboxtest.Enqueuer[*sql.Tx]
	if err := placeOrder(context.Background(), &outbox, nil, "order-1"); err != nil {
		log.Fatal(err)
	}

	// A test would say:
	//
	//	outboxtest.AssertMessages(t, outbox.Messages(), evtoutbox.Message{Topic: "orders.placed", Key: "order-1"})
	for _, msg := range outbox.Messages() {
		fmt.Println(msg.Topic, msg.Key)
	}
	// Output: orders.placed order-1
}

func ExampleTransport() {
	var transport outboxtest.Transport
	transport.FailNext(errors.New("the broker is busy"))

	msg := evtoutbox.ClaimedMessage{Message: evtoutbox.Message{ID: "1", Topic: "orders.placed"}}
	fmt.Println(transport.Publish(context.Background(), msg))
	fmt.Println(transport.Publish(context.Background(), msg))
	fmt.Println(len(transport.Attempted()), "attempts,", len(transport.Published()), "published")
	// Output:
	// the broker is busy
	// <nil>
	// 2 attempts, 1 published
}
