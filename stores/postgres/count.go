package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const countSQL = "SELECT " + statusSQL + `,
       count(*), now(), min(greatest(created_at, deliver_after))
FROM {outbox}
GROUP BY 1`

// Count implements [evtoutbox.Counter]. It reads the whole table.
func (s *Store) Count(ctx context.Context) (evtoutbox.Counts, error) {
	var (
		counts      = evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{}}
		status      evtoutbox.Status
		count       int
		now, oldest time.Time
	)
	rows, _ := s.pool.Query(ctx, s.names.sql(countSQL))
	_, err := pgx.ForEachRow(rows, []any{&status, &count, &now, &oldest}, func() error {
		counts.ByStatus[status] = count
		if status == evtoutbox.StatusPending || status == evtoutbox.StatusProcessing || status == evtoutbox.StatusRetrying {
			counts.OldestUndelivered = max(counts.OldestUndelivered, now.Sub(oldest))
		}
		return nil
	})
	if err != nil {
		return evtoutbox.Counts{}, fmt.Errorf("count messages: %w", s.explain(err))
	}
	return counts, nil
}
