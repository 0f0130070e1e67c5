package evtoutbox_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

// committed returns a store to which one transaction has added the messages.
func committed(msgs ...evtoutbox.Message) *memory.Store {
	store, err := memory.New(memory.Config{})
	if err != nil {
		log.Fatal(err)
	}
	tx := store.Begin()
	if _, err := store.Enqueue(context.Background(), tx, msgs...); err != nil {
		log.Fatal(err)
	}
	if err := tx.Commit(); err != nil {
		log.Fatal(err)
	}
	return store
}

func printer(name string) evtoutbox.Transport {
	return evtoutbox.TransportFunc(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		fmt.Println(name, "got", msg.Topic)
		return nil
	})
}

func ExampleRelay_Run() {
	store := committed(
		evtoutbox.Message{Topic: "orders.placed", Key: "order-42"},
		evtoutbox.Message{Topic: "orders.paid", Key: "order-42"},
	)
	ctx, stop := context.WithCancel(context.Background())
	relay, err := evtoutbox.NewRelay(store, printer("the broker"), evtoutbox.Config{Hooks: evtoutbox.Hooks{
		OnPublished: func(_ context.Context, msg evtoutbox.ClaimedMessage) {
			if msg.Topic == "orders.paid" {
				stop() // A service stops on a signal.
			}
		},
	}})
	if err != nil {
		log.Fatal(err)
	}
	if err := relay.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// the broker got orders.placed
	// the broker got orders.paid
}

func ExampleRelay_Deliver() {
	store := committed(
		evtoutbox.Message{ID: "now", Topic: "receipts"},
		evtoutbox.Message{ID: "later", Topic: "reminders", DeliverAfter: time.Now().Add(time.Hour)},
	)
	relay, err := evtoutbox.NewRelay(store, printer("the broker"), evtoutbox.Config{})
	if err != nil {
		log.Fatal(err)
	}
	deliveries, err := relay.Deliver(context.Background(), "now", "later")
	if err != nil {
		log.Fatal(err)
	}
	for _, delivery := range deliveries {
		fmt.Println(delivery.ID, delivery.Status, delivery.Tried)
	}
	// Output:
	// the broker got receipts
	// now published true
	// later scheduled false
}

// A key's order holds across routes.
func ExampleRoute() {
	store := committed(
		evtoutbox.Message{Topic: "orders.placed", Key: "order-42"},
		evtoutbox.Message{Topic: "partners.notify", Key: "order-42"},
	)
	relay, err := evtoutbox.NewRelay(store, printer("the broker"), evtoutbox.Config{Routes: []evtoutbox.Route{{
		Topic:       "partners.*",
		Transport:   printer("the webhook"),
		Backoff:     evtoutbox.Exponential(15*time.Second, 15*time.Minute, 10),
		MaxInFlight: 20,
	}}})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := relay.PublishOnce(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// the broker got orders.placed
	// the webhook got partners.notify
}

func ExamplePermanent() {
	refuser := evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error {
		return evtoutbox.Permanent(errors.New("too large for the broker"))
	})
	relay, err := evtoutbox.NewRelay(committed(evtoutbox.Message{ID: "scan-1", Topic: "scans"}), refuser, evtoutbox.Config{
		Logger: slog.New(slog.DiscardHandler),
		Hooks: evtoutbox.Hooks{OnAbandoned: func(_ context.Context, failure evtoutbox.Failure) {
			fmt.Printf("%s was abandoned (%s): %s\n", failure.Message.ID, failure.Abandon, failure.Error)
		}},
	})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := relay.PublishOnce(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: scan-1 was abandoned (permanent): too large for the broker
}
