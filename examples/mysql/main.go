// This service places orders on MySQL or MariaDB, and runs a relay that announces them on
// NATS JetStream, until it is interrupted.
//
//	DATABASE_URL=mysql://shop@localhost/shop NATS_URL=nats://localhost go run ./examples/mysql
package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mysql"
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
	db, err := mysql.Connect(os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS orders (id CHAR(36) PRIMARY KEY, customer TEXT, item TEXT)"); err != nil {
		return err
	}
	store, err := mysql.New(db, mysql.Config{})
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
func placeOrder(ctx context.Context, db *sql.DB, outbox evtoutbox.Enqueuer[mysql.SQLTx], customer, item string) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES (?, ?, ?)", uuid.NewString(), customer, item); err != nil {
		return err
	}
	if _, err := outbox.Enqueue(ctx, tx, evtoutbox.Message{Topic: "orders.placed", Key: "customer-" + customer, Payload: []byte(item)}); err != nil {
		return err
	}
	return tx.Commit()
}
