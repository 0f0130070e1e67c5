package evtoutbox

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/internal/schedule"
)

const (
	// groupPolls is about how many queries all the idle relays of a group make in one poll interval.
	groupPolls = 16
	// longestIdlePause bounds the delay of a message whose wake-up was lost.
	longestIdlePause = 30 * time.Second
)

// idlePause is a period in which an idle relay of a large [RelayGroup] does not query its store.
type idlePause struct {
	mu    sync.Mutex
	until time.Time
	// events counts the events that end a pause, so that an answer from before such an event is ignored.
	events int
	// expectsWork makes the claim after a wake-up skip the call of IdleFor.
	expectsWork bool
	listening   bool
}

func (r *idlePause) change(apply func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.until, r.events = time.Time{}, r.events+1
	apply()
}

func (r *idlePause) end()              { r.change(func() { r.expectsWork = true }) }
func (r *idlePause) noteListenerLost() { r.change(func() { r.listening = false }) }

// noteWakeUp records a call from the listener. The first call says only that listening has begun.
func (r *idlePause) noteWakeUp() {
	r.change(func() { r.expectsWork, r.listening = r.expectsWork || r.listening, true })
}

func (r *idlePause) active() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Now().Before(r.until)
}

// skipsIdleClaim reports whether to skip a claim of that kind because it would find nothing.
func (r *engine) skipsIdleClaim(ctx context.Context, kind schedule.Kind) (bool, error) {
	group := r.config.Group
	if group == nil || kind != schedule.Ordinary && kind != schedule.Peek {
		return false, nil
	}
	if active := r.idlePause.active(); active || kind == schedule.Peek {
		return active, nil
	}
	r.idlePause.mu.Lock()
	events, expectsWork, listening := r.idlePause.events, r.idlePause.expectsWork, r.idlePause.listening
	r.idlePause.expectsWork = false
	r.idlePause.mu.Unlock()

	members := group.members.Load()
	idler, ok := As[Idler](r.store)
	if !ok || expectsWork || members <= groupPolls {
		return false, nil
	}
	limit, asked := r.config.PollInterval, time.Now()
	if listening {
		limit = max(min(limit*time.Duration(members)/groupPolls, longestIdlePause), limit)
		limit -= rand.N(limit / 4) //nolint:gosec // Relays that started together should not ask together.
	}
	idle, err := idler.IdleFor(ctx, limit)
	r.idlePause.mu.Lock()
	defer r.idlePause.mu.Unlock()
	if err != nil || idle <= 0 || events != r.idlePause.events {
		return false, err
	}
	r.idlePause.until = asked.Add(min(idle, limit))
	return true, nil
}
