package evtoutbox

import (
	"context"
	"time"
)

// Listener is a [Store] that can tell when messages have been committed, so
// that they need not wait for the next poll.
type Listener interface {
	// Listen calls wake once as soon as it is listening, and from then on soon after each
	// commit of new messages, by any process. One call may stand for several commits, and
	// an extra call does no harm. Wake does not block.
	//
	// Listen returns an error when the context ends or its connection is lost or silent.
	// The relay then calls it again after a pause. An error that wraps [ErrSetup] means
	// that wake-ups cannot work with this set-up: the relay logs a warning, and keeps
	// polling.
	Listen(ctx context.Context, wake func()) error
}

// Checker is a [Store] or [Transport] that can check its own set-up. Run checks both at
// start. PublishOnce and Deliver check the store before they first use it.
type Checker interface {
	// Check returns an error that wraps [ErrSetup] and gives the remedy for a mistake that
	// waiting will not fix, such as a missing table or a wrong password. That stops the
	// relay. Any other error means "not reachable now".
	Check(ctx context.Context) error
}

// Warner is a [Store] or [Transport] that can detect server settings that could lose
// messages, such as a stream that is kept in memory. A relay logs the warnings at start and
// still delivers. `evtoutbox check` prints them.
type Warner interface {
	// Warnings returns a line for each such setting, with what could be lost and the
	// remedy. It skips settings that it cannot read.
	Warnings(ctx context.Context) []string
}

// Counter is a [Store] that can count its messages.
type Counter interface {
	Count(ctx context.Context) (Counts, error)
}

// Idler is a [Store] that can tell how long it will have no work for a relay. In a large
// [RelayGroup], a relay asks this instead of polling, so that idle outboxes cost almost
// nothing.
type Idler interface {
	// IdleFor returns the time until a message comes due, a lease runs out or a retention
	// ends, but no more than limit. It returns zero if a Claim, RecoverStuck or Purge might
	// do something now. A shorter answer is always allowed. It is one light query whatever
	// is stored, and writes nothing. Abandoned messages alone must not keep the answer at
	// zero.
	//
	// If the store is also a [Listener], it must wake the relay for anything that could
	// shorten the answer, except a relay's own calls: a commit (of a scheduled message
	// too), a copy or a repair.
	IdleFor(ctx context.Context, limit time.Duration) (time.Duration, error)
}

// Limiter is a [Store] or [Transport] that can serve only so many publishes at
// once. An inbox is one, since each of its handlers holds a connection that the
// relay may need. The relay does the waiting, and never passes the limit.
type Limiter interface {
	// MaxConcurrency is the most publishes at once. A store's caps [Config.Concurrency]. A
	// transport's caps the total of the routes that use it. Zero or less is no cap.
	MaxConcurrency() int
}

// SoftLimiter is a [Transport] with a default limit on concurrency, which the user can
// override.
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
