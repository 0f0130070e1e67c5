package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "shop")
	check(err)
	defer os.RemoveAll(dir)

	db, err := sqlite.Open(filepath.Join(dir, "shop.db"))
	check(err)
	defer db.Close()
	store, err := sqlite.New(db, sqlite.Config{})
	check(err)
	check(store.Migrate(ctx))
	_, err = db.ExecContext(ctx, "CREATE TABLE orders (id INTEGER PRIMARY KEY)")
	check(err)

	// The order and its message commit together, or not at all.
	tx, err := db.BeginTx(ctx, nil)
	check(err)
	defer tx.Rollback()
	_, err = tx.ExecContext(ctx, "INSERT INTO orders (id) VALUES (42)")
	check(err)
	_, err = store.Enqueue(ctx, tx, evtoutbox.Message{Topic: "orders.placed", Key: "order-42", Payload: []byte(`{"id":42}`)})
	check(err)
	check(tx.Commit())

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	relay, err := evtoutbox.NewRelay(store, evtoutbox.TransportFunc(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		fmt.Println(msg.Topic, string(msg.Payload))
		stop()
		return nil
	}), evtoutbox.Config{})
	check(err)
	check(relay.Run(ctx))
	// Output: orders.placed {"id":42}
}

func ExampleInbox() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "billing")
	check(err)
	defer os.RemoveAll(dir)

	db, err := sqlite.Open(filepath.Join(dir, "billing.db"))
	check(err)
	defer db.Close()
	inbox, err := sqlite.NewInbox(db, sqlite.InboxConfig{})
	check(err)
	check(inbox.Migrate(ctx))
	_, err = db.ExecContext(ctx, "CREATE TABLE invoices (body TEXT)")
	check(err)

	// The invoice and the message's done mark commit together, or not at all.
	relay, err := evtoutbox.NewRelay(inbox, inbox.Handler(func(ctx context.Context, tx *sql.Tx, msg evtoutbox.ClaimedMessage) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO invoices VALUES (?)", string(msg.Payload))
		return err
	}), evtoutbox.Config{})
	check(err)

	for range 2 {
		arrivals, err := inbox.Receive(ctx, evtoutbox.Message{ID: "42", Topic: "orders.placed", Payload: []byte(`{"id":42}`)})
		check(err)
		_, err = relay.PublishOnce(ctx)
		check(err)
		var invoices int
		check(db.QueryRowContext(ctx, "SELECT count(*) FROM invoices").Scan(&invoices))
		fmt.Println(arrivals[0].State, invoices)
	}
	// Output:
	// new 1
	// processed 1
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
