package evtoutbox

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/internal/schedule"
)

const (
	// groupPolls is how many questions a group's idle relays ask together in one poll.
	groupPolls = 16
	// longestRest bounds the delay of a message whose wake-up was lost.
	longestRest = 30 * time.Second
)

// rest is the time in which an idle relay of a large [RelayGroup] leaves its store alone.
type rest struct {
	mu    sync.Mutex
	until time.Time
	// news counts the reasons to look again, so that an answer from before one is not used.
	news int
	// expectsWork spares the claim after a wake-up the question that would come before it.
	expectsWork bool
	listening   bool
}

func (r *rest) change(apply func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.until, r.news = time.Time{}, r.news+1
	apply()
}

func (r *rest) end()    { r.change(func() { r.expectsWork = true }) }
func (r *rest) goDeaf() { r.change(func() { r.listening = false }) }

// hear takes a listener's call, the first of which says only that it is listening.
func (r *rest) hear() {
	r.change(func() { r.expectsWork, r.listening = r.expectsWork || r.listening, true })
}

func (r *rest) lasts() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Now().Before(r.until)
}

// rests reports whether a claim of that kind would find nothing.
func (r *engine) rests(ctx context.Context, kind schedule.Kind) (bool, error) {
	group := r.config.Group
	if group == nil || kind != schedule.Ordinary && kind != schedule.Peek {
		return false, nil
	}
	if lasts := r.rest.lasts(); lasts || kind == schedule.Peek {
		return lasts, nil
	}
	r.rest.mu.Lock()
	news, expectsWork, listening := r.rest.news, r.rest.expectsWork, r.rest.listening
	r.rest.expectsWork = false
	r.rest.mu.Unlock()

	members := group.members.Load()
	idler, ok := As[Idler](r.store)
	if !ok || expectsWork || members <= groupPolls {
		return false, nil
	}
	limit, asked := r.config.PollInterval, time.Now()
	if listening {
		limit = max(min(limit*time.Duration(members)/groupPolls, longestRest), limit)
		limit -= rand.N(limit / 4) //nolint:gosec // Relays that started together should not ask together.
	}
	idle, err := idler.IdleFor(ctx, limit)
	r.rest.mu.Lock()
	defer r.rest.mu.Unlock()
	if err != nil || idle <= 0 || news != r.rest.news {
		return false, err
	}
	r.rest.until = asked.Add(min(idle, limit))
	return true, nil
}
