package receiverkit

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/internal/sleep"
)

// hedgeEvery is how long a call runs alone, and how long each repeat may take.
const hedgeEvery = 2 * time.Second

// Sleep waits for the duration, and returns false if the context ends first.
func Sleep(ctx context.Context, duration time.Duration) bool { return sleep.For(ctx, duration) }

// Await returns the call's error, or the context's if that ends first. The call then
// goes on in the background. It is for clients that block whatever their context says.
func Await(ctx context.Context, call func() error) error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Hedge makes a call, and repeats it in parallel if it is slow, in case its connection has
// gone silent. The call must be safe to repeat, and must return when its context ends.
//
// The first call keeps its whole deadline, because the server may only be slow. After two
// seconds, repeats of two seconds each run beside it, one at a time. The first success
// cancels the other call. If none succeeds, Hedge returns the first call's error. If two
// succeed, discard gets the unused result. Discard may be nil.
func Hedge[T any](ctx context.Context, call func(context.Context) (T, error), discard func(T)) (T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var repeated struct {
		result T
		ok     bool
	}
	done := make(chan struct{})
	repeats := time.AfterFunc(hedgeEvery, func() {
		defer close(done)
		for ctx.Err() == nil {
			brief, end := context.WithTimeout(ctx, hedgeEvery)
			result, err := call(brief)
			if err == nil {
				repeated.result, repeated.ok = result, true
				cancel()
			}
			Sleep(brief, hedgeEvery) // A quick failure is not repeated at once.
			end()
		}
	})

	result, err := call(ctx)
	if repeats.Stop() {
		return result, err
	}
	cancel()
	<-done
	switch {
	case repeated.ok && err != nil:
		return repeated.result, nil
	case repeated.ok && discard != nil:
		discard(repeated.result)
	}
	return result, err
}
