package telemetry_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/observe/telemetry"
)

func TestEnqueueHookNeverHarmsAMessage(t *testing.T) {
	full := map[string]string{}
	for i := range 128 {
		full[fmt.Sprint("h", i)] = "x"
	}
	for name, headers := range map[string]map[string]string{
		"with no room for a header": full,
		"with a trace of its own":   {"Traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"},
		"with a broken trace":       {"TraceParent": "nonsense"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, telemetry.Config{})
			r.enqueue(t.Context(), evtoutbox.Message{Topic: "orders", Headers: headers})
			var sent map[string]string
			outboxtest.Drain(t, r.relay(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
				sent = msg.Headers
				return nil
			}))
			assert.Equal(t, headers, sent)
		})
	}
}

func TestSendStartsATraceForAMessageThatHasNone(t *testing.T) {
	r := newRig(t, telemetry.Config{})
	ctx, caller := r.tracer.Start(t.Context(), "relay")
	msg := evtoutbox.ClaimedMessage{Message: evtoutbox.Message{ID: "m1", Topic: "orders", Headers: map[string]string{"a": "b"}}}
	var sent map[string]string
	require.NoError(t, r.WrapTransport("kafka", evtoutbox.TransportFunc(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		sent = msg.Headers
		return nil
	})).Publish(ctx, msg))

	span := r.spans.Ended()[0]
	assert.Equal(t, trace.SpanKindProducer, span.SpanKind())
	assert.False(t, span.Parent().IsValid(), "a relay's own span must not gather every message")
	assert.Equal(t, caller.SpanContext(), span.Links()[0].SpanContext)
	assert.Contains(t, sent["traceparent"], span.SpanContext().SpanID().String())
	assert.Equal(t, map[string]string{"a": "b"}, msg.Headers)
	assert.Subset(t, span.Attributes(), []attribute.KeyValue{
		attribute.String("messaging.system", "kafka"), attribute.String("messaging.operation.name", "send"),
		attribute.String("messaging.destination.name", "orders"), attribute.String("messaging.message.id", "m1"),
	})
}

func TestPanicEndsItsSpanAndStillFails(t *testing.T) {
	r := newRig(t, telemetry.Config{})
	r.enqueue(t.Context(), evtoutbox.Message{ID: "m1", Topic: "orders"})
	outboxtest.Drain(t, r.relay(func(context.Context, evtoutbox.ClaimedMessage) error { panic("boom") }))

	records, err := r.store.Lookup(t.Context(), "m1")
	require.NoError(t, err)
	assert.Contains(t, records[0].LastError, "boom")
	span := r.spans.Ended()[1]
	assert.Equal(t, codes.Error, span.Status().Code)
	assert.Contains(t, span.Attributes(), attribute.String("error.type", "panic"))
}

func TestWrappersHideNothing(t *testing.T) {
	r := newRig(t, telemetry.Config{})
	inner := &outboxtest.Transport{}
	found, _ := evtoutbox.As[*outboxtest.Transport](r.WrapHandler(r.WrapTransport("", inner)))
	assert.Same(t, inner, found)
	assert.Nil(t, r.WrapTransport("", nil))
}
