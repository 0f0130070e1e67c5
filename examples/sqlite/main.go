// This is the README's program: the whole outbox, with nothing to install.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func main() {
	ctx := context.Background()
	db := must(sqlite.Open("shop.db"))
	store := must(sqlite.New(db, sqlite.Config{}))
	check(store.Migrate(ctx))
	must(db.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS orders (item text)"))

	// The order and its message commit together, or not at all.
	tx := must(db.BeginTx(ctx, nil))
	must(tx.ExecContext(ctx, "INSERT INTO orders VALUES ('tea')"))
	must(store.Enqueue(ctx, tx, evtoutbox.Message{Topic: "orders.placed", Key: "customer-7", Payload: []byte("tea")}))
	check(tx.Commit())

	// A service would use a broker's transport, and relay.Run(ctx) in a goroutine.
	printer := evtoutbox.TransportFunc(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		_, err := fmt.Printf("%s: %s\n", msg.Topic, msg.Payload)
		return err
	})
	relay := must(evtoutbox.NewRelay(store, printer, evtoutbox.Config{}))
	must(relay.PublishOnce(ctx))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
