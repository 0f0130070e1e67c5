package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// The messaging conventions are still in development, and their Go package changes
// its path with each version, so the few names that we use are spelled out.
const (
	systemKey        = attribute.Key("messaging.system")
	operationNameKey = attribute.Key("messaging.operation.name")
	operationTypeKey = attribute.Key("messaging.operation.type")
	destinationKey   = attribute.Key("messaging.destination.name")
	messageIDKey     = attribute.Key("messaging.message.id")
	errorTypeKey     = attribute.Key("error.type")

	ownSystem = "evtoutbox"
)

// operation is one of the conventions' kinds of work.
type operation struct {
	name     string
	kind     trace.SpanKind
	count    metric.Int64Counter
	duration metric.Float64Histogram
}

// EnqueueHook is for [evtoutbox.EnqueueConfig.Hook]. It records a "create" span and
// puts its context in the message's headers. A message that already carries a trace
// keeps it, and one whose headers have no room goes without. It never fails.
func (t *Telemetry) EnqueueHook(ctx context.Context, msg *evtoutbox.Message) error {
	if _, creation := t.extract(ctx, *msg); creation.IsValid() {
		return nil
	}
	ctx, span := t.start(ctx, t.own, "create", ownSystem, *msg, trace.WithSpanKind(trace.SpanKindProducer))
	defer span.End()
	t.inject(ctx, msg)
	return nil
}

// WrapTransport returns a transport that makes each publish a "send" span in the
// trace of its own message. System is the conventions' name for the destination,
// such as "kafka", "rabbitmq" or "nats"; the default is "evtoutbox".
func (t *Telemetry) WrapTransport(system string, transport evtoutbox.Transport) evtoutbox.Transport {
	return t.wrap(transport, t.send, cmp.Or(system, ownSystem))
}

// WrapHandler is WrapTransport for the transport that an inbox makes of a handler.
// Its spans are "process" spans, and the handler's context has the current one.
func (t *Telemetry) WrapHandler(handler evtoutbox.Transport) evtoutbox.Transport {
	return t.wrap(handler, t.process, ownSystem)
}

func (t *Telemetry) wrap(next evtoutbox.Transport, op operation, system string) evtoutbox.Transport {
	if next == nil {
		return nil // To a relay, that means "only the routes".
	}
	return &tracedTransport{telemetry: t, next: next, op: op, system: system}
}

func (t *Telemetry) start(ctx context.Context, s *series, op, system string, msg evtoutbox.Message, opts ...trace.SpanStartOption) (context.Context, trace.Span) {
	name := op
	if s.get(msg.Topic) != s.other {
		name += " " + msg.Topic
	}
	return t.tracer.Start(ctx, name, append(opts, trace.WithAttributes(s.labels...), trace.WithAttributes(
		systemKey.String(system), operationNameKey.String(op), operationTypeKey.String(op),
		// An enqueue hook sees them before they are validated.
		destinationKey.String(evtoutbox.CleanErrorText(msg.Topic)), messageIDKey.String(evtoutbox.CleanErrorText(msg.ID)),
	))...)
}

type tracedTransport struct {
	telemetry *Telemetry
	next      evtoutbox.Transport
	op        operation
	system    string
}

func (tt *tracedTransport) Unwrap() evtoutbox.Transport { return tt.next }

var errPanicked = errors.New("panic")

func (tt *tracedTransport) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) (err error) {
	t, s := tt.telemetry, tt.telemetry.seriesOf(msg.Subscription)
	caller := trace.SpanContextFromContext(ctx)
	ctx, creation := t.extract(ctx, msg.Message)

	kind := tt.op.kind
	startsTrace := kind == trace.SpanKindClient && !creation.IsValid()
	if startsTrace {
		kind = trace.SpanKindProducer
	}
	var links []trace.Link
	for _, related := range [...]trace.SpanContext{creation, caller} {
		if related.IsValid() {
			links = append(links, trace.Link{SpanContext: related})
		}
	}
	ctx, span := t.start(ctx, s, tt.op.name, tt.system, msg.Message, trace.WithSpanKind(kind), trace.WithLinks(links...),
		trace.WithAttributes(attribute.Int("evtoutbox.attempt", msg.Attempts.Started)))
	if startsTrace {
		t.inject(ctx, &msg.Message)
	}

	began := time.Now()
	err = errPanicked // Unless Publish returns. The panic goes on to the relay.
	defer func() { tt.finish(ctx, span, s, msg.Topic, time.Since(began), err) }()
	return tt.next.Publish(ctx, msg)
}

func (tt *tracedTransport) finish(ctx context.Context, span trace.Span, s *series, topic string, took time.Duration, err error) {
	defer span.End()
	attributes := append(make([]attribute.KeyValue, 0, 6), systemKey.String(tt.system),
		operationNameKey.String(tt.op.name), destinationKey.String(s.get(topic).label))
	if err != nil {
		class := errorTypeKey.String(errorType(err))
		attributes = append(attributes, class)
		span.SetAttributes(class)
		// Sprint survives an Error method that panics.
		span.SetStatus(codes.Error, evtoutbox.CleanErrorText(fmt.Sprint(err)))
	}
	set := s.with(attributes...)
	tt.op.count.Add(ctx, 1, set)
	tt.op.duration.Record(ctx, took.Seconds(), set)
}

func errorType(err error) string {
	switch {
	case errors.Is(err, errPanicked):
		return "panic"
	case errors.Is(err, evtoutbox.ErrPermanent):
		return "permanent"
	case errors.Is(err, evtoutbox.ErrUnavailable):
		return "unavailable"
	case errors.Is(err, evtoutbox.ErrClaimLost):
		return "claim_lost"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	}
	return "_OTHER"
}
