package dashboard

import (
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
)

// chartWindow is the furthest back that a chart goes.
const chartWindow = 15 * time.Minute

// history is the store's recent readings.
type history struct {
	mu       sync.Mutex
	readings []reading
}

type reading struct {
	at      time.Time
	backlog int
	oldest  time.Duration
}

func (h *history) add(now time.Time, counts evtoutbox.Counts) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if n := len(h.readings); n >= 2 && now.Sub(h.readings[n-2].at) < 2*time.Second {
		h.readings = h.readings[:n-1] // That bounds their number, whatever the interval.
	}
	h.readings = slices.DeleteFunc(h.readings, func(r reading) bool { return now.Sub(r.at) > chartWindow })
	h.readings = append(h.readings, reading{at: now, backlog: inspect.Backlog(counts), oldest: counts.OldestUndelivered})
}

// lines returns the backlog, and the oldest wait in seconds.
func (h *history) lines(now time.Time) (backlog, oldest []point) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range h.readings {
		if now.Sub(r.at) <= chartWindow {
			backlog = append(backlog, point{r.at, float64(r.backlog)})
			oldest = append(oldest, point{r.at, r.oldest.Seconds()})
		}
	}
	return backlog, oldest
}
