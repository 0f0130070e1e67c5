package memory

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Count sums up what the store holds.
func (s *table) Count(ctx context.Context) (evtoutbox.Counts, error) {
	return storekit.CountAll(ctx, s)
}

// Summarize counts messages in groups, as [evtoutbox.AdminStore] describes. It
// never estimates.
func (s *table) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	now := time.Now()
	return storekit.Summarize(req, now, func(yield func(evtoutbox.Record) bool) {
		for _, e := range s.entries {
			if !yield(e.Record(now)) {
				return
			}
		}
	})
}
