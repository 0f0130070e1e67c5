package daemon

import (
	"context"
	"sync"
	"time"
)

// notify signals a channel that has a buffer of one, and never blocks.
func notify(wakeup chan<- struct{}) {
	select {
	case wakeup <- struct{}{}:
	default:
	}
}

// broadcast tells any number of goroutines of an event. The zero value is ready to use.
type broadcast struct {
	mu      sync.Mutex
	waiting chan struct{}
}

// next returns a channel that the next event closes. Call it before reading what may change.
func (b *broadcast) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting == nil {
		b.waiting = make(chan struct{})
	}
	return b.waiting
}

func (b *broadcast) announce() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting != nil {
		close(b.waiting)
		b.waiting = nil
	}
}

// concurrencyLimit keeps background work for many tenants from filling the pool that their deliveries need.
// If it is nil, there is no limit.
type concurrencyLimit chan struct{}

// do runs the work once a slot is free. Work that hangs gives up its slot after a second, so
// that a few locked tables do not stop the rest.
func (g concurrencyLimit) do(ctx context.Context, work func() error) error {
	if g == nil {
		return work()
	}
	select {
	case g <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	leave := sync.OnceFunc(func() { <-g })
	defer leave()
	defer time.AfterFunc(time.Second, leave).Stop()
	return work()
}

// inParallel runs the steps at once, since any may wait for a server.
func inParallel[Result any](steps []func() Result) []Result {
	results := make([]Result, len(steps))
	var running sync.WaitGroup
	for i, step := range steps {
		running.Go(func() { results[i] = step() })
	}
	running.Wait()
	return results
}
