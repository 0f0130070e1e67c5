package memory

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Count sums up what the store holds.
func (s *table) Count(ctx context.Context) (evtoutbox.Counts, error) {
	if err := s.lock(ctx); err != nil {
		return evtoutbox.Counts{}, err
	}
	defer s.mu.Unlock()

	now := time.Now()
	counts := evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{}}
	for _, e := range s.entries {
		e.countIn(&counts, now)
	}
	return counts, nil
}

func (e *entry) countIn(counts *evtoutbox.Counts, now time.Time) {
	status := e.status(now)
	counts.ByStatus[status]++
	if status == evtoutbox.StatusPending || status == evtoutbox.StatusProcessing || status == evtoutbox.StatusRetrying {
		waited := min(now.Sub(e.createdAt), now.Sub(e.DeliverAfter))
		counts.OldestUndelivered = max(counts.OldestUndelivered, waited)
	}
}
