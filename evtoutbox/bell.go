package evtoutbox

import (
	"context"
	"slices"
	"sync"
	"time"
)

// signal remembers one nudge for one waiter.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) nudge() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// bell tells the claim loop that another claim may find something: now, or at a
// time when a retry or probe comes due. It is only a hint, as polling finds
// everything too.
type bell struct {
	rung signal

	mu    sync.Mutex
	times []time.Time // ascending
}

const (
	maxBellTimes = 1024
	// bellGrain lets times that are close together share one claim.
	bellGrain = 20 * time.Millisecond
)

func newBell() *bell { return &bell{rung: newSignal()} }

func (b *bell) ring() { b.rung.nudge() }

// ringAfter takes effect with the next wait, so a ring must follow it.
func (b *bell) ringAfter(delay time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.forgetUpTo(now)
	due := now.Add(delay)
	place, _ := slices.BinarySearchFunc(b.times, due, time.Time.Compare)
	if place < len(b.times) && b.times[place].Sub(due) <= bellGrain {
		return
	}
	b.times = slices.Insert(b.times, place, due.Add(bellGrain))
	b.times = b.times[:min(len(b.times), maxBellTimes)]
}

// forgetUpTo drops the times that have come, and rings for them.
func (b *bell) forgetUpTo(now time.Time) {
	for len(b.times) > 0 && !b.times[0].After(now) {
		b.times = b.times[1:]
		b.ring()
	}
}

// wait returns when the bell rings, the context ends or the pause is over.
func (b *bell) wait(ctx context.Context, pause time.Duration) {
	b.mu.Lock()
	if len(b.times) > 0 {
		pause = min(pause, time.Until(b.times[0]))
	}
	b.mu.Unlock()

	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-b.rung:
	case <-timer.C:
	case <-ctx.Done():
	}
}

// answer forgets all that has rung so far, since a claim is about to be made.
func (b *bell) answer() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.forgetUpTo(time.Now())
	select {
	case <-b.rung:
	default:
	}
}
