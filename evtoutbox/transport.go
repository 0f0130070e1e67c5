package evtoutbox

import "context"

// Transport sends messages to a destination. One transport can wrap another,
// as an http.Handler does; see [As] for how a wrapper stays transparent.
type Transport interface {
	// Publish makes one attempt, and says how it went:
	//
	//   - nil: the destination has the message and has said so.
	//   - [Permanent]: this message can never be delivered.
	//   - [Unavailable]: the destination is down, through no fault of this
	//     message. A broker that does not answer in time is unavailable.
	//   - [ClientUnusable]: no attempt can succeed until there is a new client.
	//   - any other error: this attempt failed, and a later one may not.
	//
	// Publish is called concurrently, but for one key only after the previous
	// message has been published. It must return soon after the context ends,
	// and must not change the message's payload or headers.
	Publish(ctx context.Context, msg ClaimedMessage) error
}

// ReportDuplicate is for a Publish that succeeds because the destination already
// has the message's ID, and so drops it. Pass Publish's own context. On a retry
// that is as it should be. On a first attempt the ID was used twice, and the
// relay logs that and calls [Hooks.OnDuplicate].
func ReportDuplicate(ctx context.Context, msg ClaimedMessage) {
	if report, ok := ctx.Value(reporterKey{}).(*reporter); ok && msg.Attempts.Started == 1 {
		report.duplicate(ctx, msg)
	}
}

// IsLimited reports whether the relay is keeping to a concurrency limit for this
// publish's route. Pass Publish's own context. It is false for a [SoftLimiter] that
// is called directly, or through a wrapper that hides it from [As], which must then
// protect its destination by itself.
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
