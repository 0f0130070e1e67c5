package memory_test

import (
	"context"
	"fmt"
	"log"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

func Example() {
	ctx := context.Background()
	store, err := memory.New(memory.Config{})
	if err != nil {
		log.Fatal(err)
	}

	tx := store.Begin()
	if _, err := store.Enqueue(ctx, tx, evtoutbox.Message{Topic: "orders.placed", Key: "order-1", Payload: []byte("two lamps")}); err != nil {
		log.Fatal(err)
	}
	if err := tx.Commit(); err != nil {
		log.Fatal(err)
	}

	relay, err := evtoutbox.NewRelay(store, evtoutbox.TransportFunc(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		fmt.Printf("%s: %s\n", msg.Topic, msg.Payload)
		return nil
	}), evtoutbox.Config{})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := relay.PublishOnce(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: orders.placed: two lamps
}
