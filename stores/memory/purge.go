package memory

import (
	"context"
	"time"
)

// Purge deletes up to limit published messages whose retention has run out, and
// returns their number.
func (s *table) Purge(ctx context.Context, limit int) (int, error) {
	if err := s.lock(ctx); err != nil {
		return 0, err
	}
	defer s.mu.Unlock()

	now, purged := time.Now(), 0
	for purged < limit && s.retained.Len() > 0 && !s.expiry(s.retained.entries[0]).After(now) {
		s.remove(s.retained.entries[0], now)
		purged++
	}
	return purged, nil
}

func (s *table) expiry(published *entry) time.Time {
	return published.publishedAt.Add(s.retention)
}
