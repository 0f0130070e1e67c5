package evtoutbox

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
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

// patience says when a call is overdue, from how long the last of its kind took. It grows
// with a slow database, which a second call would only load, but by steps, since the
// call after one that went unanswered may be on a dead connection too.
type patience struct{ lastTook atomic.Int64 }

func (p *patience) note(began time.Time) { p.lastTook.Store(int64(time.Since(began))) }

func (p *patience) limit() time.Duration {
	return min(max(2*time.Duration(p.lastTook.Load()), storeOverdue), storeTimeout)
}

// hurry makes a call that is safe to cut off and repeat, and cuts it off once it is overdue.
func (r *Relay) hurry(ctx context.Context, kind *patience, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, max(kind.limit(), r.claims.limit()))
	defer cancel()
	defer kind.note(time.Now())
	return call(ctx)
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
func (s stragglers) await(limit time.Duration, claim func() (claimYield, error)) (claimYield, error) {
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
	case <-time.After(limit):
		return emptyClaim, errOverdue
	}
}
