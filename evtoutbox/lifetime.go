package evtoutbox

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/internal/sleep"
)

// settleGrace is the time for storing outcomes once publishes have been cut off.
const settleGrace = 5 * time.Second

// lifetime is a graceful stop, as three contexts that end in turn.
type lifetime struct {
	claiming, publishing, settling context.Context

	// cutOff cancels the publishes at once.
	cutOff func()

	// abort makes Run stop and return the error. It does nothing in PublishOnce and
	// Deliver.
	abort func(error)

	// retryForever says that a store's errors are retried for as long as the relay runs.
	retryForever bool
}

// newLifetime stops claiming when ctx ends, publishing after publishGrace, and settling
// after a further settleGrace. Calling end stops publishing and settling at once.
func newLifetime(ctx context.Context, publishGrace, settleGrace time.Duration) (life lifetime, end func()) {
	publishing, endPublishing := outlive(ctx, publishGrace)
	settling, endSettling := outlive(publishing, settleGrace)
	return lifetime{claiming: ctx, publishing: publishing, settling: settling, cutOff: endPublishing, abort: func(error) {}}, func() {
		endSettling()
		endPublishing()
	}
}

// outlive returns a context that ends grace after its parent.
func outlive(parent context.Context, grace time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() {
		sleep.For(ctx, grace)
		cancel()
	})
	return ctx, func() {
		stop()
		cancel()
	}
}
