// Billing keeps accounts in MongoDB, moves money between them when orders asks,
// and answers whether it could.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/examples/transfers/internal/service"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

type billing struct {
	accounts *mongo.Collection
	outbox   *mongodb.Store
}

func main() { service.Main(run) }

func run(ctx context.Context) error {
	client, err := mongodb.Connect(os.Getenv("MONGODB_URL"))
	if err != nil {
		return fmt.Errorf("read MONGODB_URL: %w", err)
	}
	defer client.Disconnect(context.WithoutCancel(ctx)) //nolint:errcheck // The process is ending.
	db := client.Database("billing")
	outbox, outboxErr := mongodb.New(db, mongodb.Config{})
	inbox, inboxErr := mongodb.NewInbox(db, mongodb.InboxConfig{})
	if err := errors.Join(outboxErr, inboxErr); err != nil {
		return err
	}
	if err := cmp.Or(outbox.Migrate(ctx), inbox.Migrate(ctx)); err != nil {
		return fmt.Errorf("set up the database at MONGODB_URL: %w", err)
	}
	b := billing{accounts: db.Collection("accounts"), outbox: outbox}
	return service.Service{Name: "billing", Outbox: outbox, Inbox: inbox, Handlers: []evtoutbox.Route{
		{Topic: service.Requested, Transport: inbox.Handler(b.transfer)},
	}}.Run(ctx)
}

// transfer does not check for repeats. The debit, the credit, the answer and the
// inbox's done mark commit together, and only once.
func (b billing) transfer(ctx context.Context, session *mongo.Session, msg evtoutbox.ClaimedMessage) error {
	t, err := service.Decode(msg)
	if err != nil {
		return err
	}
	debit, err := b.accounts.UpdateOne(ctx, bson.M{"_id": t.Payer, "cents": bson.M{"$gte": t.Cents}}, add(-t.Cents))
	if err != nil {
		return err
	}
	answer := service.Declined
	if debit.MatchedCount == 1 {
		answer = service.Paid
		if _, err := b.accounts.UpdateByID(ctx, t.Payee, add(t.Cents), options.UpdateOne().SetUpsert(true)); err != nil {
			return err
		}
	}
	_, err = b.outbox.Enqueue(ctx, session, t.Message(answer))
	return err
}

func add(cents int64) bson.M { return bson.M{"$inc": bson.M{"cents": cents}} }
