package evtoutbox_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

// Enqueue a message in a transaction, and deliver it. A real service would use its
// database's store and transaction, and its broker's transport.
func Example() {
	ctx := context.Background()
	store, err := memory.New(memory.Config{})
	if err != nil {
		log.Fatal(err)
	}

	tx := store.Begin()
	// The service makes its own change in tx here. The message commits with it, or not at all.
	if _, err := store.Enqueue(ctx, tx, evtoutbox.Message{Topic: "orders.placed", Key: "customer-7", Payload: []byte("tea")}); err != nil {
		log.Fatal(err)
	}
	if err := tx.Commit(); err != nil {
		log.Fatal(err)
	}

	broker := evtoutbox.TransportFunc(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		_, err := fmt.Printf("%s: %s\n", msg.Topic, msg.Payload)
		return err
	})
	relay, err := evtoutbox.NewRelay(store, broker, evtoutbox.Config{})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := relay.PublishOnce(ctx); err != nil { // A service calls relay.Run.
		log.Fatal(err)
	}
	// Output: orders.placed: tea
}

// Run an outbox's relay and an inbox's relay until the context ends. With a real broker, add
// its receiver's Run to the list.
func ExampleRunAll() {
	ctx, stop := context.WithCancel(context.Background()) // A service uses signal.NotifyContext.
	outbox := committed(evtoutbox.Message{Topic: "orders.placed", Payload: []byte("tea")})
	inbox, err := memory.NewInbox(memory.InboxConfig{})
	if err != nil {
		log.Fatal(err)
	}
	broker := evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		_, err := inbox.Receive(ctx, msg.Message)
		return err
	})
	charge := func(_ context.Context, _ *memory.Tx, msg evtoutbox.ClaimedMessage) error {
		fmt.Printf("charging for %s\n", msg.Payload)
		stop()
		return nil
	}

	sender, senderErr := evtoutbox.NewRelay(outbox, broker, evtoutbox.Config{})
	worker, workerErr := evtoutbox.NewRelay(inbox, inbox.Handler(charge), evtoutbox.Config{})
	if err := errors.Join(senderErr, workerErr); err != nil {
		log.Fatal(err)
	}
	fmt.Println("stopped:", evtoutbox.RunAll(ctx, sender.Run, worker.Run))
	// Output:
	// charging for tea
	// stopped: <nil>
}

// A message that arrives twice is handled once. Error checks are left out.
func ExampleInbox() {
	ctx := context.Background()
	inbox, _ := memory.NewInbox(memory.InboxConfig{})
	relay, _ := evtoutbox.NewRelay(inbox, inbox.Handler(func(_ context.Context, _ *memory.Tx, msg evtoutbox.ClaimedMessage) error {
		fmt.Println("handling", msg.ID)
		return nil
	}), evtoutbox.Config{})

	for range 2 {
		arrivals, _ := inbox.Receive(ctx, evtoutbox.Message{ID: "payment-1", Topic: "payments"})
		fmt.Println("arrived:", arrivals[0].State)
		_, _ = relay.PublishOnce(ctx)
	}
	// Output:
	// arrived: new
	// handling payment-1
	// arrived: processed
}

// Schedule a reminder, and cancel it in a later transaction. Error checks are left out.
func ExampleCanceller() {
	store := committed(evtoutbox.Message{ID: "remind-7", Topic: "reminders", DeliverAfter: time.Now().Add(72 * time.Hour)})

	tx := store.Begin()
	cancellations, _ := store.Cancel(context.Background(), tx, "remind-7", "remind-8")
	_ = tx.Commit()
	for _, c := range cancellations {
		fmt.Println(c.ID, c.Outcome)
	}
	// Output:
	// remind-7 cancelled
	// remind-8 not_found
}

// Send each message to several destinations. Error checks are left out.
func ExampleRelay_Subscribe() {
	ctx := context.Background()
	store := committed(evtoutbox.Message{Topic: "orders.placed"}, evtoutbox.Message{Topic: "users.joined"})
	relay, _ := evtoutbox.NewRelay(store, nil, evtoutbox.Config{Subscriptions: map[string]evtoutbox.Route{
		"broker":  {Topic: "*", Transport: printer("the broker")},
		"partner": {Topic: "orders.*", Transport: printer("the partner")},
	}})
	_ = relay.Subscribe(ctx)
	_, _ = relay.PublishOnce(ctx)
	// Unordered output:
	// the broker got orders.placed
	// the broker got users.joined
	// the partner got orders.placed
}

// Hold back a group of topics, and release them. Error checks are left out.
func ExampleAdmin_PausePattern() {
	ctx := context.Background()
	store := committed(evtoutbox.Message{Topic: "orders.placed"}, evtoutbox.Message{Topic: "users.joined"})
	admin, _ := evtoutbox.NewAdmin(store, evtoutbox.AdminConfig{})
	relay, _ := evtoutbox.NewRelay(store, printer("the broker"), evtoutbox.Config{})

	_ = admin.PausePattern(ctx, "orders.*")
	_, _ = relay.PublishOnce(ctx)
	fmt.Println("resuming")
	_ = admin.ResumePattern(ctx, "orders.*")
	_, _ = relay.PublishOnce(ctx)
	// Output:
	// the broker got users.joined
	// resuming
	// the broker got orders.placed
}
