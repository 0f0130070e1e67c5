package sqlite

import (
	"context"
	"fmt"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const countSQL = "SELECT " + statusSQL + `,
       count(*), CAST({now} - min(max(created_at, coalesce(deliver_after, created_at))) AS INTEGER)
FROM {outbox}
GROUP BY 1`

// Count implements [evtoutbox.Counter]. It reads the whole table.
func (s *Store) Count(ctx context.Context) (evtoutbox.Counts, error) {
	var (
		counts = evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{}}
		status evtoutbox.Status
		count  int
		waited int64
	)
	err := s.read(ctx, func(db *session) error {
		return db.query(countSQL, nil, []any{&status, &count, &waited}, func() error {
			counts.ByStatus[status] = count
			if status == evtoutbox.StatusPending || status == evtoutbox.StatusProcessing || status == evtoutbox.StatusRetrying {
				counts.OldestUndelivered = max(counts.OldestUndelivered, time.Duration(waited)*time.Millisecond)
			}
			return nil
		})
	})
	if err != nil {
		return evtoutbox.Counts{}, fmt.Errorf("count messages: %w", err)
	}
	return counts, nil
}
