package memory

import (
	"context"
	"time"
)

// Purge deletes up to limit published messages whose retention has run out, and
// returns their number.
func (s *table) Purge(ctx context.Context, limit int) (int, error) {
	return locked(ctx, s, func(now time.Time) (purged int) {
		for e := s.retained.best(); purged < limit && e != nil && !e.ExpiresAt.After(now); e = s.retained.best() {
			s.remove(e, now)
			purged++
		}
		return purged
	})
}
