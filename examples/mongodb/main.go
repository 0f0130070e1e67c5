// This service places orders on MongoDB, and runs a relay that announces them on
// NATS JetStream, until it is interrupted.
//
//	DATABASE_URL=mongodb://localhost NATS_URL=nats://localhost go run ./examples/mongodb
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go/jetstream"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
	"github.com/evtoutbox/outbox/transports/natsjs"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	client, err := mongodb.Connect(os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer client.Disconnect(context.WithoutCancel(ctx)) //nolint:errcheck // The process is ending.
	db := client.Database(cmp.Or(os.Getenv("DATABASE_NAME"), "shop"))
	store, err := mongodb.New(db, mongodb.Config{})
	if err != nil {
		return err
	}
	if err := store.Migrate(ctx); err != nil {
		return err
	}

	// No relay is running yet, and it does not matter.
	for _, item := range []string{"tea", "milk", "scones"} {
		if err := placeOrder(ctx, db, store, "ada", item); err != nil {
			return err
		}
	}

	conn, err := natsjs.Connect(os.Getenv("NATS_URL"))
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	if _, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}); err != nil {
		return err
	}
	transport, err := natsjs.New(conn, natsjs.Config{})
	if err != nil {
		return err
	}
	relay, err := evtoutbox.NewRelay(store, transport, evtoutbox.Config{Hooks: evtoutbox.Hooks{
		OnPublished: func(_ context.Context, msg evtoutbox.ClaimedMessage) { fmt.Printf("published %s\n", msg.Payload) },
	}})
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}

// placeOrder needs only an Enqueuer, which outboxtest can fake. The key keeps each
// customer's messages in order.
func placeOrder(ctx context.Context, db *mongo.Database, outbox evtoutbox.Enqueuer[*mongo.Session], customer, item string) error {
	session, err := db.Client().StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	// The driver may run this more than once. Only the run that commits sends a message.
	_, err = session.WithTransaction(ctx, func(ctx context.Context) (any, error) {
		if _, err := db.Collection("orders").InsertOne(ctx, bson.M{"_id": uuid.NewString(), "customer": customer, "item": item}); err != nil {
			return nil, err
		}
		return outbox.Enqueue(ctx, session, evtoutbox.Message{Topic: "orders.placed", Key: "customer-" + customer, Payload: []byte(item)})
	})
	return err
}
