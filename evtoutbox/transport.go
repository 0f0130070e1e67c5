package evtoutbox

import "context"

// Transport sends messages to a destination. One transport can wrap another,
// as an http.Handler does; see [As] for how a wrapper stays transparent.
type Transport interface {
	// Publish makes one attempt, and leaves retries to the relay. Its result is one of
	// these:
	//
	//   - nil: the destination has confirmed that it has the message.
	//   - [Permanent]: this message can never be delivered.
	//   - [Unavailable]: the destination is down, through no fault of this message. A
	//     broker that does not answer in time is unavailable.
	//   - [ClientUnusable]: no attempt can succeed until there is a new client.
	//   - any other error: this attempt failed, and a later one may succeed.
	//
	// Publish is called concurrently, but for one key only after the previous message has
	// been published. It must return soon after the context ends. The relay owns the
	// message's Payload and Headers, so Publish must not change them.
	Publish(ctx context.Context, msg ClaimedMessage) error
}

// ReportDuplicate tells the relay that the destination dropped a message because it already
// had the ID. Call it from Publish, with Publish's context, and return nil. After a retry a
// duplicate is expected. On a first attempt it means that two messages have one ID, so the
// relay logs a warning and calls [Hooks.OnDuplicate].
func ReportDuplicate(ctx context.Context, msg ClaimedMessage) {
	if report, ok := ctx.Value(reporterKey{}).(*reporter); ok && msg.Attempts.Started == 1 {
		report.duplicate(ctx, msg)
	}
}

// IsLimited reports whether the relay enforces a concurrency limit on the route of this
// publish. Pass Publish's context. It is false if a [SoftLimiter] is called directly, or
// through a wrapper that hides it from [As]. The transport must then limit its concurrency
// itself.
func IsLimited(ctx context.Context) bool { return ctx.Value(limitedKey{}) != nil }

type limitedKey struct{}

// reporterKey finds the relay's reporter in the context of a publish.
type reporterKey struct{}

// TransportFunc makes a [Transport] of a function.
type TransportFunc func(ctx context.Context, msg ClaimedMessage) error

// Publish calls f.
func (f TransportFunc) Publish(ctx context.Context, msg ClaimedMessage) error {
	return f(ctx, msg)
}
