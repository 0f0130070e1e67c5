// Deliverer delivers one message of a MongoDB outbox by its ID, as the release's docs show.
//
//	deliverer STORE WEBHOOK ID
package main

import (
	"context"
	"log"
	"net/url"
	"os"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
	"github.com/evtoutbox/outbox/transports/webhook"
)

func main() {
	client := must(mongo.Connect(options.Client().ApplyURI(os.Args[1])))
	store := must(mongodb.New(client.Database(must(url.Parse(os.Args[1])).Path[1:]), mongodb.Config{}))
	relay := must(evtoutbox.NewRelay(store, must(webhook.New(nil, webhook.Config{URL: os.Args[2]})), evtoutbox.Config{}))
	must(relay.Deliver(context.Background(), os.Args[3]))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
