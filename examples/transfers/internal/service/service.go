// Package service is what orders and billing share: their messages, and the
// plumbing between their databases and JetStream.
package service

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/natsjs"
)

// Orders sends the first topic, and billing answers with one of the others.
const (
	Requested = "transfers.billing.requested"
	Paid      = "transfers.orders.paid"
	Declined  = "transfers.orders.declined"
)

// Transfer is the payload of every message.
type Transfer struct {
	ID    string `json:"id"`
	Payer string `json:"payer"`
	Payee string `json:"payee"`
	Cents int64  `json:"cents"`
}

// Message makes a message about the transfer. Its key keeps each payer's messages in order.
func (t Transfer) Message(topic string) evtoutbox.Message {
	payload, _ := json.Marshal(t) //nolint:errchkjson // Strings and a number always encode.
	return evtoutbox.Message{Topic: topic, Key: "payer-" + t.Payer, Payload: payload}
}

// Decode reads a message's transfer. A payload that is not valid is a permanent failure,
// since no retry can fix it.
func Decode(msg evtoutbox.ClaimedMessage) (t Transfer, err error) {
	if err := json.Unmarshal(msg.Payload, &t); err != nil {
		return t, evtoutbox.Permanent(err)
	}
	return t, nil
}

// Main calls run with a context that ends at Ctrl-C or SIGTERM.
func Main(run func(context.Context) error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// Service is one side of the exchange.
type Service struct {
	Name   string
	Outbox evtoutbox.Store
	Inbox  interface {
		evtoutbox.Store
		evtoutbox.Inbox
	}
	Handlers []evtoutbox.Route
}

// takeover is how long a killed process's messages wait. It is short, so that you
// can watch a restart pick them up.
const takeover = 2 * time.Second

// inFlight is small, because messages that were in flight during several crashes are then
// retried slowly, to find out whether one of them is the cause.
const inFlight = 64

// Run sends, receives and handles messages until the context ends.
func (s Service) Run(ctx context.Context) error {
	conn, err := natsjs.Connect(cmp.Or(os.Getenv("NATS_URL"), nats.DefaultURL))
	if err != nil {
		return fmt.Errorf("connect to NATS_URL: %w", err)
	}
	defer conn.Close()
	consumer, err := s.consumer(ctx, conn)
	if err != nil {
		return fmt.Errorf("set up JetStream: %w", err)
	}
	transport, err := natsjs.New(conn, natsjs.Config{})
	if err != nil {
		return err
	}

	// Outbox → JetStream → the other's inbox → its handlers.
	config := evtoutbox.Config{Lease: takeover, MaxInFlight: inFlight}
	sender, senderErr := evtoutbox.NewRelay(s.Outbox, transport, config)
	receiver, receiverErr := natsjs.NewReceiver(consumer, s.Inbox, natsjs.ReceiverConfig{})
	config.Routes = s.Handlers
	worker, workerErr := evtoutbox.NewRelay(s.Inbox, nil, config)
	if err := errors.Join(senderErr, receiverErr, workerErr); err != nil {
		return err
	}
	return evtoutbox.RunAll(ctx, sender.Run, receiver.Run, worker.Run)
}

func (s Service) consumer(ctx context.Context, conn *nats.Conn) (jetstream.Consumer, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "TRANSFERS", Subjects: []string{"transfers.>"}})
	if err != nil {
		return nil, err
	}
	return stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: s.Name, FilterSubject: "transfers." + s.Name + ".*", AckWait: takeover,
	})
}
