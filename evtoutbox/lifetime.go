package evtoutbox

import (
	"context"
	"time"
)

const (
	// storeTimeout bounds each call to the store, since a dead connection may
	// never say so.
	storeTimeout = 10 * time.Second

	// settleGrace is the time for storing outcomes once publishes have been cut off.
	settleGrace = 5 * time.Second
)

// lifetime is a graceful stop, as three contexts that end in turn.
type lifetime struct {
	claiming, publishing, settling context.Context

	// cutOff ends publishing without its grace.
	cutOff func()

	// patient means that a store's errors are retried without end.
	patient bool
}

// newLifetime stops claiming when ctx ends, publishing one grace later, and
// settling after the other. Calling end ends them at once.
func newLifetime(ctx context.Context, publishGrace, settleGrace time.Duration) (life lifetime, end func()) {
	publishing, endPublishing := outlive(ctx, publishGrace)
	settling, endSettling := outlive(publishing, settleGrace)
	return lifetime{claiming: ctx, publishing: publishing, settling: settling, cutOff: endPublishing}, func() {
		endSettling()
		endPublishing()
	}
}

// outlive returns a context that ends grace after its parent.
func outlive(parent context.Context, grace time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() {
		sleep(ctx, grace)
		cancel()
	})
	return ctx, func() {
		stop()
		cancel()
	}
}

func callStore[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return call(ctx)
}

func tellStore(ctx context.Context, call func(context.Context) error) error {
	_, err := callStore(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, call(ctx) })
	return err
}

// retryPause is the wait after a store's error that follows so many others.
func retryPause(earlierFailures int) time.Duration {
	return doubled(100*time.Millisecond, time.Second, earlierFailures)
}

// sleep reports whether the time passed before the context ended.
func sleep(ctx context.Context, pause time.Duration) bool {
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
