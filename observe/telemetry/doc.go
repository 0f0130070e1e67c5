// Package telemetry reports an outbox or inbox to OpenTelemetry.
//
// A [Telemetry] has five parts, and a process uses those that fit what it does:
//
//   - [Telemetry.EnqueueHook] stores the producer's trace context in each message.
//   - [Telemetry.WrapTransport] makes each publish a span of that trace.
//   - [Telemetry.WrapHandler] does the same for an inbox's handler.
//   - [Telemetry.Hooks] counts a relay's outcomes and measures delivery lag.
//   - [Telemetry.ObserveStore] reports the backlog and what is stuck.
//
// The package uses only OpenTelemetry's API, so you choose the SDK and the exporters.
// docs/observability.md lists the metrics.
//
// # Spans
//
// Spans follow OpenTelemetry's messaging conventions. The "send" and "process" spans are children of
// the "create" span, and also link to it. A create span is recorded even if its transaction rolls
// back. A message with no trace gets one from its send span, whose kind is then producer. The header
// traceparent adds 66 bytes to a message, which count towards its size limit.
//
// Each span has messaging.system, messaging.operation.name, messaging.operation.type,
// messaging.destination.name (the topic) and messaging.message.id. Send and process spans also have
// evtoutbox.attempt, which starts at 1. After a failure, error.type is permanent, unavailable,
// claim_lost, timeout, panic or _OTHER. Keys, headers and payloads are not recorded.
//
// The wrappers also record the conventions' metrics messaging.client.sent.messages,
// messaging.client.operation.duration, messaging.client.consumed.messages and
// messaging.process.duration.
//
// # Accuracy
//
// Delivery lag compares the database's clock with the relay's, and leaves out replays. MongoDB
// keeps a message's time only to the second, which adds up to a second. A crash can lose a count.
package telemetry
