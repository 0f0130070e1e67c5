package await

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/internal/sleep"
)

// hedgeEvery is how long a call runs alone, and how long each repeat may take.
const hedgeEvery = 2 * time.Second

// Hedged makes a call that is safe to repeat. A slow server cannot be told from a
// silent link, so the call is given all its time, and short repeats run beside it.
// The first success ends the others. Only the first call's error counts.
//
// If two succeed, discard gets the spare result. It may be nil.
func Hedged[T any](ctx context.Context, call func(context.Context) (T, error), discard func(T)) (T, error) {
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
			sleep.For(brief, hedgeEvery) // A quick failure is not repeated at once.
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
