package postgres_test

import (
	"context"
	"database/sql"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func Example() { //nolint:testableexamples // It needs a server.
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	store, err := postgres.New(pool, postgres.Config{})
	if err != nil {
		log.Fatal(err)
	}
	if err := store.Migrate(ctx); err != nil {
		log.Fatal(err)
	}

	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "UPDATE orders SET paid = true WHERE id = 42"); err != nil {
			return err
		}
		_, err := store.Enqueue(ctx, tx, evtoutbox.Message{Topic: "orders.paid", Key: "order-42", Payload: []byte(`{"id":42}`)})
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleProducer_EnqueueSQL() { //nolint:testableexamples // It needs a server.
	producer, err := postgres.NewProducer(postgres.Config{})
	if err != nil {
		log.Fatal(err)
	}
	pay := func(ctx context.Context, tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, "UPDATE orders SET paid = true WHERE id = 42"); err != nil {
			return err
		}
		if _, err := producer.EnqueueSQL(ctx, tx, evtoutbox.Message{Topic: "orders.paid", Key: "order-42"}); err != nil {
			return err
		}
		return tx.Commit()
	}
	_ = pay
}

func ExampleProducer_Queue() { //nolint:testableexamples // It needs a server.
	producer, err := postgres.NewProducer(postgres.Config{})
	if err != nil {
		log.Fatal(err)
	}
	pay := func(ctx context.Context, tx pgx.Tx) error {
		var batch pgx.Batch
		batch.Queue("UPDATE orders SET paid = true WHERE id = 42")
		if _, err := producer.Queue(ctx, &batch, evtoutbox.Message{Topic: "orders.paid", Key: "order-42"}); err != nil {
			return err
		}
		return tx.SendBatch(ctx, &batch).Close()
	}
	_ = pay
}
