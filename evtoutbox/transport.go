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
	//   - any other error: this attempt failed, and a later one may not.
	//
	// Publish is called concurrently, but for one key only after the previous
	// message has been published. It must return soon after the context ends,
	// and must not change the message's payload or headers.
	Publish(ctx context.Context, msg ClaimedMessage) error
}

// TransportFunc makes a [Transport] of a function.
type TransportFunc func(ctx context.Context, msg ClaimedMessage) error

// Publish calls f.
func (f TransportFunc) Publish(ctx context.Context, msg ClaimedMessage) error {
	return f(ctx, msg)
}
