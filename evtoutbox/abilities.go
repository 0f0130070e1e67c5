package evtoutbox

import (
	"context"
	"time"
)

// Listener is a [Store] that can tell when messages have been committed, so
// that they need not wait for the next poll.
type Listener interface {
	// Listen calls wake once as soon as it is listening, and from then on soon
	// after each commit of new messages, by any process. One call may stand for
	// several commits, and a spare call does no harm. Wake does not block.
	//
	// Listen returns an error when the context ends or it can no longer hear, which
	// includes a connection that has gone silent. The relay then calls it again
	// after a pause. An error that wraps [ErrSetup] says that wake-ups cannot
	// work as things are set up: the relay warns of it, and goes on polling.
	Listen(ctx context.Context, wake func()) error
}

// Checker is a [Store] or [Transport] that can check its own set-up. A relay
// calls it at start, and a store's before its first PublishOnce or Deliver too.
type Checker interface {
	// Check returns an error that wraps [ErrSetup] and gives the remedy for a
	// mistake that waiting will not mend, such as a missing table or a wrong
	// password. That stops the relay. Any other error means "not reachable now".
	Check(ctx context.Context) error
}

// Warner is a [Store] or [Transport] that can tell how its server's owner has
// weakened it, as with a stream that is kept in memory. Delivery goes on: a relay
// logs the warnings at start, and `evtoutbox check` prints them.
type Warner interface {
	// Warnings returns a line for each weakness, with what could be lost and the
	// remedy. It leaves out what it cannot find out, or may not ask.
	Warnings(ctx context.Context) []string
}

// Counter is a [Store] that can sum up what it holds.
type Counter interface {
	Count(ctx context.Context) (Counts, error)
}

// Idler is a [Store] that can tell how long it will have nothing for a relay to do. In a large
// [RelayGroup], a relay asks this in place of its polls, so that idle outboxes cost next to nothing.
type Idler interface {
	// IdleFor returns the time until a message comes due, a lease runs out or a retention ends,
	// but no more than limit. It is zero if a Claim, RecoverStuck or Purge might do something
	// now. It may always answer too little. It is one light query whatever is stored, and
	// writes nothing. Abandoned messages alone do not keep it at zero.
	//
	// If the store is also a [Listener], that must wake for whatever could shorten the answer,
	// other than a relay's own calls: a commit, also of a scheduled message, a copy or a repair.
	IdleFor(ctx context.Context, limit time.Duration) (time.Duration, error)
}

// Limiter is a [Store] or [Transport] that can serve only so many publishes at
// once. An inbox is one, since each of its handlers holds a connection that the
// relay may need. The relay does the waiting, and never passes the limit.
type Limiter interface {
	// MaxConcurrency caps [Config.Concurrency] for a store, and for a transport the
	// routes that use it, together. Zero or less is no cap.
	MaxConcurrency() int
}

// SoftLimiter is a [Transport] whose destination should not get all that is in
// flight at once, unless the user says so.
type SoftLimiter interface {
	// DefaultConcurrency is the limit of a route that sets no [Route.Concurrency].
	// Publishes that hang while others are answered stop counting against it, so
	// that they do not hold up healthy keys. Zero or less is no limit.
	DefaultConcurrency() int
}

// As finds an optional ability, such as [Listener], in a store or transport. It
// looks through wrappers that have a method Unwrap() Store or Unwrap()
// Transport, and returns the outermost value that is a T.
func As[T any](storeOrTransport any) (T, bool) {
	for {
		if ability, ok := storeOrTransport.(T); ok {
			return ability, true
		}
		switch wrapper := storeOrTransport.(type) {
		case interface{ Unwrap() Store }:
			storeOrTransport = wrapper.Unwrap()
		case interface{ Unwrap() Transport }:
			storeOrTransport = wrapper.Unwrap()
		default:
			var none T
			return none, false
		}
	}
}
