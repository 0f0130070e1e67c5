// Consumer is a service with an inbox, written from the release's docs. The tests build
// it against the release and against today's code.
//
//	consumer STORE                 receives a JSON array of messages from each line of input
//	consumer STORE WEBHOOK LEASE   tells the webhook of each message, and then handles it
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
	"github.com/evtoutbox/outbox/stores/postgres"
	"github.com/evtoutbox/outbox/stores/sqlite"
	"github.com/evtoutbox/outbox/transports/webhook"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	inbox, handler := open(ctx, must(url.Parse(os.Args[1])))
	if len(os.Args) == 2 {
		receive(ctx, inbox)
		return
	}
	witness := must(webhook.New(nil, webhook.Config{URL: os.Args[2]}))
	// A webhook that hung inside the handler would hold SQLite's one write lock.
	transport := evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		if err := witness.Publish(ctx, msg); err != nil {
			return err
		}
		return handler.Publish(ctx, msg)
	})
	relay := must(evtoutbox.NewRelay(roomy{inbox}, transport, evtoutbox.Config{Lease: must(time.ParseDuration(os.Args[3])), PublishTimeout: time.Hour}))
	check(relay.Run(ctx))
}

// roomy lets others past a message that hangs. A SQLite inbox would run one at a time.
type roomy struct{ evtoutbox.Store }

func (r roomy) Unwrap() evtoutbox.Store { return r.Store }
func (roomy) MaxConcurrency() int       { return 4 }

type store interface {
	evtoutbox.Store
	evtoutbox.Inbox
}

func open(ctx context.Context, address *url.URL) (store, evtoutbox.Transport) {
	switch address.Scheme {
	case "postgres":
		inbox := must(postgres.NewInbox(must(pgxpool.New(ctx, address.String())), postgres.InboxConfig{}))
		return inbox, doNothing(inbox.Handler)
	case "mongodb":
		client := must(mongo.Connect(options.Client().ApplyURI(address.String())))
		inbox := must(mongodb.NewInbox(client.Database(address.Path[1:]), mongodb.InboxConfig{}))
		return inbox, doNothing(inbox.Handler)
	default:
		inbox := must(sqlite.NewInbox(must(sqlite.Open(address.Path)), sqlite.InboxConfig{}))
		return inbox, doNothing(inbox.Handler)
	}
}

func doNothing[Tx any](handler func(evtoutbox.Handler[Tx]) evtoutbox.Transport) evtoutbox.Transport {
	return handler(func(context.Context, Tx, evtoutbox.ClaimedMessage) error { return nil })
}

func receive(ctx context.Context, inbox evtoutbox.Inbox) {
	for lines := json.NewDecoder(os.Stdin); lines.More(); {
		var msgs []evtoutbox.Message
		check(lines.Decode(&msgs))
		must(inbox.Receive(ctx, msgs...))
		fmt.Println("received")
	}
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
