package daemon

import (
	"context"
	"sync"
	"time"
)

// ring never blocks, given a channel with room for one.
func ring(bell chan<- struct{}) {
	select {
	case bell <- struct{}{}:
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

// gate keeps the work of many tenants from filling the pool that their deliveries need. A nil one is open.
type gate chan struct{}

// pass runs the work in its turn. Work that hangs gives up its place after a second, so
// that a few locked tables do not stop the rest.
func (g gate) pass(ctx context.Context, work func() error) error {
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

// together runs the steps at once, since any may wait for a server.
func together[Result any](steps []func() Result) []Result {
	results := make([]Result, len(steps))
	var running sync.WaitGroup
	for i, step := range steps {
		running.Go(func() { results[i] = step() })
	}
	running.Wait()
	return results
}
