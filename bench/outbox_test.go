package bench

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/natsjs"
)

// errorsOnly leaves out the warnings that a blocked key or dead topic is meant to cause.
var errorsOnly = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))

// outbox is evtoutbox on any store, with its relay at the defaults.
type outbox struct {
	store evtoutbox.Store
	// reopen returns another store on the same table, as another process would have.
	reopen func() (evtoutbox.Store, error)
	insert func(t testing.TB, size backlog)
	// insertSettled writes messages that a relay is done with, in bulk.
	insertSettled func(t testing.TB, size backlog, state settled)
	enqueue       func(ctx context.Context, committing func(), msgs ...evtoutbox.Message) error
	count         func(t testing.TB) int
	// plainInsert and holdSnapshot are PostgreSQL's and MySQL's.
	plainInsert  func(ctx context.Context, msg evtoutbox.Message) error
	holdSnapshot func(t testing.TB)
	// flags point the binary at the outbox.
	flags []string

	extraRelays int
	// refusedKey fails every attempt, if it is set.
	refusedKey string
}

func (o *outbox) fill(t testing.TB, size backlog) { o.insert(t, size) }

func (o *outbox) produce(ctx context.Context, msg evtoutbox.Message, committing func()) error {
	return o.enqueue(ctx, committing, msg)
}

func (o *outbox) deliver(ctx context.Context, to *stream, w watcher) error {
	relays, ctx := errgroup.WithContext(ctx)
	for range 1 + o.extraRelays {
		relays.Go(func() error {
			store, err := o.reopen()
			if err != nil {
				return err
			}
			transport, err := natsjs.New(to.conn, natsjs.Config{})
			if err != nil {
				return err
			}
			return runRelay(ctx, store, o.watched(transport, w), w)
		})
	}
	return relays.Wait()
}

func (o *outbox) watched(transport evtoutbox.Transport, w watcher) evtoutbox.Transport {
	if w.acked == nil {
		return transport
	}
	return evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		if o.refusedKey != "" && msg.Key == o.refusedKey {
			return errors.New("refused")
		}
		err := transport.Publish(ctx, msg)
		if err == nil {
			w.acked(msg.Payload)
		}
		return err
	})
}

// runRelay counts a message as finished only when its outcome is stored.
func runRelay(ctx context.Context, store evtoutbox.Store, transport evtoutbox.Transport, w watcher) error {
	relay, err := evtoutbox.NewRelay(store, transport, evtoutbox.Config{Logger: errorsOnly, Hooks: evtoutbox.Hooks{
		OnPublished: func(context.Context, evtoutbox.ClaimedMessage) { w.finish(1) },
	}})
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}
