package telemetry_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/observe/telemetry"
	"github.com/evtoutbox/outbox/stores/memory"
)

func Example() {
	spans := tracetest.NewSpanRecorder() // In place of an exporter.
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))

	tel, err := telemetry.New(telemetry.Config{Name: "shop", TracerProvider: provider})
	if err != nil {
		log.Fatal(err)
	}
	store, err := memory.New(memory.Config{Enqueue: evtoutbox.EnqueueConfig{Hook: tel.EnqueueHook}})
	if err != nil {
		log.Fatal(err)
	}
	relay, err := evtoutbox.NewRelay(store, tel.WrapTransport("nats", &outboxtest.Transport{}), evtoutbox.Config{
		Hooks: tel.Hooks(evtoutbox.Hooks{}),
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx, request := provider.Tracer("shop").Start(context.Background(), "checkout")
	tx := store.Begin()
	if _, err := store.Enqueue(ctx, tx, evtoutbox.Message{Topic: "orders.placed"}); err != nil {
		log.Fatal(err)
	}
	if err := tx.Commit(); err != nil {
		log.Fatal(err)
	}
	request.End()

	if _, err := relay.PublishOnce(context.Background()); err != nil {
		log.Fatal(err)
	}
	for _, span := range spans.Ended() {
		if span.SpanContext().TraceID() == request.SpanContext().TraceID() {
			fmt.Println(span.Name())
		}
	}
	// Output:
	// create orders.placed
	// checkout
	// send orders.placed
}
