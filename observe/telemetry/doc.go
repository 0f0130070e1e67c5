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
// The package uses only OpenTelemetry's API. The SDK and exporters are the
// caller's. docs/observability.md lists the spans and metrics.
package telemetry
