package mongodb_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// An order and its message are committed together, or not at all.
func Example() { //nolint:testableexamples // It needs a server.
	ctx := context.Background()
	client, err := mongodb.Connect(os.Getenv("MONGODB_URL"))
	if err != nil {
		log.Fatal(err)
	}
	db := client.Database("shop")
	store, err := mongodb.New(db, mongodb.Config{})
	if err != nil {
		log.Fatal(err)
	}
	if err := store.Migrate(ctx); err != nil {
		log.Fatal(err)
	}

	err = client.UseSession(ctx, func(ctx context.Context) error {
		session := mongo.SessionFromContext(ctx)
		_, err := session.WithTransaction(ctx, func(ctx context.Context) (any, error) {
			if _, err := db.Collection("orders").InsertOne(ctx, bson.M{"_id": 42}); err != nil {
				return nil, err
			}
			return store.Enqueue(ctx, session, evtoutbox.Message{Topic: "orders.placed", Key: "order-42", Payload: []byte(`{"id":42}`)})
		})
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}

// An invoice is written once, however often its order arrives.
func ExampleInbox_Handler() { //nolint:testableexamples // It needs a server.
	ctx := context.Background()
	client, err := mongodb.Connect(os.Getenv("MONGODB_URL"))
	if err != nil {
		log.Fatal(err)
	}
	db := client.Database("billing")
	inbox, err := mongodb.NewInbox(db, mongodb.InboxConfig{})
	if err != nil {
		log.Fatal(err)
	}
	if err := inbox.Migrate(ctx); err != nil {
		log.Fatal(err)
	}

	relay, err := evtoutbox.NewRelay(inbox, inbox.Handler(func(ctx context.Context, _ *mongo.Session, msg evtoutbox.ClaimedMessage) error {
		_, err := db.Collection("invoices").InsertOne(ctx, bson.M{"order": msg.Key})
		return err
	}), evtoutbox.Config{})
	if err != nil {
		log.Fatal(err)
	}
	if err := relay.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExampleMigrations() {
	scripts, err := mongodb.Migrations(mongodb.Config{Collection: "events"})
	if err != nil {
		log.Fatal(err)
	}
	for _, line := range strings.Split(scripts[0], "\n")[:3] {
		fmt.Println(line)
	}
	// Output:
	// try {
	//   db.runCommand(EJSON.deserialize({
	//     "create": "events",
}
