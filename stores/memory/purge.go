package memory

import (
	"context"
	"time"
)

// Purge deletes up to limit published messages whose retention has run out, and
// returns their number.
func (s *Store) Purge(ctx context.Context, limit int) (int, error) {
	if err := s.lock(ctx); err != nil {
		return 0, err
	}
	defer s.mu.Unlock()

	now, purged := time.Now(), 0
	for purged < limit && len(s.retained) > 0 && !s.expiry(s.retained[0]).After(now) {
		delete(s.entries, s.retained[0].ID)
		s.retained[0] = nil // The slice's array must not keep it alive.
		s.retained = s.retained[1:]
		purged++
	}
	return purged, nil
}

func (s *Store) expiry(published *entry) time.Time {
	return published.publishedAt.Add(s.config.Retention)
}
