package evtoutbox

import (
	"context"
	"errors"
	"sync"
	"time"
)

// A connection that has died may never say so, and looks just like a slow database.
// This file is how long the relay waits for a store.

const (
	// storeTimeout bounds every call.
	storeTimeout = 10 * time.Second
	// storeOverdue is when another connection is worth a try.
	storeOverdue = 2 * time.Second
)

var errOverdue = errors.New("the store has not answered yet; asking again beside that call")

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

// overdueAfter is patient while claims are being answered slowly, since asking twice
// would only add to the load.
func (r *Relay) overdueAfter() time.Duration {
	if r.storeSlow.Load() {
		return storeTimeout
	}
	return storeOverdue
}

// haste times a series of calls that are safe to cut off and repeat. It gives up on
// one as soon as it is overdue, unless the one before was overdue too.
type haste struct{ slow bool }

func (h *haste) tell(ctx context.Context, timeout time.Duration, call func(context.Context) error) error {
	if h.slow {
		timeout = storeTimeout
	}
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := call(ctx)
	h.slow = time.Since(began) >= storeOverdue
	return err
}

// stragglers are claims that the relay has stopped waiting for. They are not cut off
// early, since one that commits unheard costs its messages a lease and an attempt.
type stragglers struct {
	workers *sync.WaitGroup
	places  chan struct{}
}

func newStragglers(workers *sync.WaitGroup) stragglers {
	return stragglers{workers: workers, places: make(chan struct{}, storeTimeout/storeOverdue)}
}

// await returns what claim does, or errOverdue while that goes on by itself.
func (s stragglers) await(patience time.Duration, claim func() (claimYield, error)) (claimYield, error) {
	type result struct {
		yield claimYield
		err   error
	}
	done := make(chan result, 1)
	s.places <- struct{}{}
	s.workers.Go(func() {
		yield, err := claim()
		<-s.places
		done <- result{yield, err}
	})
	select {
	case r := <-done:
		return r.yield, r.err
	case <-time.After(patience):
		return emptyClaim, errOverdue
	}
}
