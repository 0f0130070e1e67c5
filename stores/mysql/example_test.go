package mysql_test

import (
	"context"
	"database/sql"
	"log"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mysql"
)

// A cancel and an enqueue in one transaction reschedule a message.
func ExampleProducer_Cancel() { //nolint:testableexamples // It needs a server.
	ctx := context.Background()
	db, err := mysql.Connect("mysql://shop@localhost/shop")
	if err != nil {
		log.Fatal(err)
	}
	store, err := mysql.New(db, mysql.Config{})
	if err != nil {
		log.Fatal(err)
	}
	postpone := func(tx *sql.Tx) error {
		report, err := store.Cancel(ctx, tx, "order-42-reminder")
		if err != nil || report[0].Outcome != evtoutbox.Cancelled {
			return err
		}
		_, err = store.Enqueue(ctx, tx, evtoutbox.Message{ID: "order-42-reminder", Topic: "orders.unpaid", DeliverAfter: time.Now().Add(72 * time.Hour)})
		return err
	}
	if err := transact(ctx, db, postpone); err != nil {
		log.Fatal(err)
	}
}
