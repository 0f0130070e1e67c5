// Command flawed is our own relay on PostgreSQL, with the one flaw that its argument
// names. Each makes a failure cost more than what failed.
package main

import (
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/postgres"
	"github.com/evtoutbox/outbox/transports/webhook"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	pool := must(pgxpool.New(ctx, os.Getenv("EVTOUTBOX_STORE")))
	var store evtoutbox.Store = must(postgres.New(pool, postgres.Config{Table: os.Getenv("EVTOUTBOX_TABLE")}))
	var transport evtoutbox.Transport = must(webhook.New(http.DefaultClient, webhook.Config{URL: os.Getenv("EVTOUTBOX_TRANSPORT")}))
	config := evtoutbox.Config{
		Lease: duration("LEASE"), PollInterval: duration("POLL"), PublishTimeout: duration("PUBLISH_TIMEOUT"),
		Backoff: evtoutbox.Exponential(duration("BACKOFF_MIN"), duration("BACKOFF_MAX"), must(strconv.Atoi(os.Getenv("EVTOUTBOX_MAX_FAILURES")))),
	}

	switch os.Args[1] {
	case "never-clears":
		store = neverClears{store}
	case "two-workers":
		// Each isolates a suspect only from its own work, and they die together.
		go func() { _ = must(evtoutbox.NewRelay(store, transport, config)).Run(ctx) }()
	case "few-slots":
		config.Concurrency = 64
	case "queues":
		transport = queue(transport)
	case "retry-after-stops-all":
		transport = stopAllOnRetryAfter(transport)
	case "hammers":
		transport = retryAtOnce(transport)
	case "wants-a-success":
		transport = probeUntilASuccess(transport)
	}
	if err := must(evtoutbox.NewRelay(store, transport, config)).Run(ctx); err != nil && ctx.Err() == nil {
		log.Print(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func duration(name string) time.Duration {
	return must(time.ParseDuration(os.Getenv("EVTOUTBOX_" + name)))
}

type (
	neverClears      struct{ evtoutbox.Store }
	neverClearsBatch struct{ evtoutbox.Batch }
)

func (s neverClears) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	batch, err := s.Store.Claim(ctx, req)
	return neverClearsBatch{batch}, err
}

func (b neverClearsBatch) Fail(ctx context.Context, failures ...evtoutbox.Failure) error {
	for i := range failures {
		failures[i].ClearsSuspicion = false
	}
	return b.Batch.Fail(ctx, failures...)
}

func queue(next evtoutbox.Transport) evtoutbox.TransportFunc {
	slots := make(chan struct{}, 8)
	return func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		slots <- struct{}{}
		defer func() { <-slots }()
		return next.Publish(ctx, msg)
	}
}

var errNotSent = evtoutbox.Unavailable(errors.New("not sent"))

func stopAllOnRetryAfter(next evtoutbox.Transport) evtoutbox.TransportFunc {
	var stopped atomic.Bool
	return func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		if stopped.Load() {
			return errNotSent
		}
		err := next.Publish(ctx, msg)
		if _, asked := errors.AsType[*evtoutbox.RetryAfterError](err); asked {
			stopped.Store(true)
		}
		return err
	}
}

func retryAtOnce(next evtoutbox.Transport) evtoutbox.TransportFunc {
	return func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		for {
			err := next.Publish(ctx, msg)
			if _, asked := errors.AsType[*evtoutbox.RetryAfterError](err); asked || !errors.Is(err, evtoutbox.ErrUnavailable) {
				return err
			}
			time.Sleep(300 * time.Millisecond)
		}
	}
}

// probeUntilASuccess lets one request a second follow a rejection.
func probeUntilASuccess(next evtoutbox.Transport) evtoutbox.TransportFunc {
	turns := time.Tick(time.Second)
	var rejected atomic.Bool
	return func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
		if rejected.Load() {
			<-turns
		}
		err := next.Publish(ctx, msg)
		rejected.Store(errors.Is(err, evtoutbox.ErrPermanent))
		return err
	}
}
