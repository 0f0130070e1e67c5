package mongodb_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// An order and its message are committed together, or not at all.
func Example() { //nolint:testableexamples // It needs a server.
	ctx := context.Background()
	client, err := mongo.Connect(options.Client().ApplyURI(os.Getenv("MONGODB_URL")))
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
