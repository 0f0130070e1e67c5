// This service places orders on PostgreSQL, and runs a relay that announces them on
// NATS JetStream, until it is interrupted.
//
//	DATABASE_URL=postgres://localhost/shop NATS_URL=nats://localhost go run ./examples/postgres
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/postgres"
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
	pool, err := postgres.Connect(os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, "CREATE TABLE IF NOT EXISTS orders (id uuid PRIMARY KEY, customer text, item text)"); err != nil {
		return err
	}
	store, err := postgres.New(pool, postgres.Config{})
	if err != nil {
		return err
	}
	if err := store.Migrate(ctx); err != nil {
		return err
	}

	// No relay is running yet, and it does not matter.
	for _, item := range []string{"tea", "milk", "scones"} {
		if err := placeOrder(ctx, pool, store, "ada", item); err != nil {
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
func placeOrder(ctx context.Context, pool *pgxpool.Pool, outbox evtoutbox.Enqueuer[pgx.Tx], customer, item string) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "INSERT INTO orders VALUES ($1, $2, $3)", uuid.NewString(), customer, item); err != nil {
			return err
		}
		_, err := outbox.Enqueue(ctx, tx, evtoutbox.Message{Topic: "orders.placed", Key: "customer-" + customer, Payload: []byte(item)})
		return err
	})
}
