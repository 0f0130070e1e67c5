// Orders takes requests for transfers over HTTP, keeps them in PostgreSQL, asks
// billing to carry them out, and records its answers.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/examples/transfers/internal/service"
	"github.com/evtoutbox/outbox/stores/postgres"
)

const schema = `
CREATE TABLE IF NOT EXISTS transfers (id text PRIMARY KEY, payer text, payee text, cents bigint, status text);
CREATE TABLE IF NOT EXISTS payers (name text PRIMARY KEY, pending bigint NOT NULL, paid bigint NOT NULL DEFAULT 0)`

type orders struct {
	pool   *pgxpool.Pool
	outbox *postgres.Store
}

func main() { service.Main(run) }

func run(ctx context.Context) error {
	pool, err := postgres.Connect(os.Getenv("POSTGRES_URL"))
	if err != nil {
		return fmt.Errorf("read POSTGRES_URL: %w", err)
	}
	defer pool.Close()
	outbox, outboxErr := postgres.New(pool, postgres.Config{})
	inbox, inboxErr := postgres.NewInbox(pool, postgres.InboxConfig{})
	if err := errors.Join(outboxErr, inboxErr); err != nil {
		return err
	}
	_, err = pool.Exec(ctx, schema)
	if err := cmp.Or(err, outbox.Migrate(ctx), inbox.Migrate(ctx)); err != nil {
		return fmt.Errorf("set up the database at POSTGRES_URL: %w", err)
	}
	messaging := service.Service{Name: "orders", Outbox: outbox, Inbox: inbox, Handlers: []evtoutbox.Route{
		{Topic: service.Paid, Transport: inbox.Handler(recordAnswer("paid"))},
		{Topic: service.Declined, Transport: inbox.Handler(recordAnswer("declined"))},
	}}
	return evtoutbox.RunAll(ctx, messaging.Run, evtoutbox.Serve(orders{pool, outbox}.server(ctx)))
}

// place stores a transfer and the request to billing, both or neither. A client
// that got no reply can send the same transfer again.
func (o orders) place(ctx context.Context, t service.Transfer) error {
	return pgx.BeginFunc(ctx, o.pool, func(tx pgx.Tx) error {
		inserted, err := tx.Exec(ctx, "INSERT INTO transfers VALUES ($1, $2, $3, $4, 'pending') ON CONFLICT DO NOTHING", t.ID, t.Payer, t.Payee, t.Cents)
		if err != nil || inserted.RowsAffected() == 0 {
			return err
		}
		// This locks the payer's row, which gives the payer's messages an order.
		_, err = tx.Exec(ctx, "INSERT INTO payers VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET pending = payers.pending + $2", t.Payer, t.Cents)
		if err != nil {
			return err
		}
		_, err = o.outbox.Enqueue(ctx, tx, t.Message(service.Requested))
		return err
	})
}

// recordAnswer does not check for repeats: the inbox drops them.
func recordAnswer(status string) evtoutbox.Handler[pgx.Tx] {
	return func(ctx context.Context, tx pgx.Tx, msg evtoutbox.ClaimedMessage) error {
		t, err := service.Decode(msg)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, "UPDATE transfers SET status = $2 WHERE id = $1", t.ID, status); err != nil {
			return err
		}
		var paid int64
		if status == "paid" {
			paid = t.Cents
		}
		_, err = tx.Exec(ctx, "UPDATE payers SET pending = pending - $2, paid = paid + $3 WHERE name = $1", t.Payer, t.Cents, paid)
		return err
	}
}

func (o orders) server(ctx context.Context) *http.Server {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /transfers", o.post)
	return &http.Server{
		Addr:        cmp.Or(os.Getenv("LISTEN"), "127.0.0.1:8080"),
		Handler:     http.MaxBytesHandler(mux, 1024),
		ReadTimeout: 10 * time.Second,
		BaseContext: func(listener net.Listener) context.Context {
			fmt.Printf("POST to http://%s/transfers\n", listener.Addr())
			return context.WithoutCancel(ctx) // Requests in progress finish during a stop.
		},
	}
}

func (o orders) post(w http.ResponseWriter, r *http.Request) {
	var t service.Transfer
	if err := json.NewDecoder(r.Body).Decode(&t); err != nil || t.ID == "" || t.Payer == "" || t.Payee == "" || t.Cents <= 0 {
		http.Error(w, "send JSON with an id, a payer, a payee and cents above zero", http.StatusBadRequest)
		return
	}
	switch err := o.place(r.Context(), t); {
	case err == nil:
		w.WriteHeader(http.StatusAccepted)
	case errors.Is(err, evtoutbox.ErrInvalidMessage):
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		slog.Error("could not place a transfer", "error", err)
		http.Error(w, "could not store the transfer; send it again", http.StatusServiceUnavailable)
	}
}
