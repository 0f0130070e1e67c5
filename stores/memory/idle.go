package memory

import (
	"context"
	"time"
)

// IdleFor returns how long a relay will have nothing to do, as [evtoutbox.Idler] describes.
func (s *table) IdleFor(ctx context.Context, limit time.Duration) (time.Duration, error) {
	return locked(ctx, s, func(now time.Time) time.Duration {
		for key, entries := range s.lanes {
			if entries.Len() > 0 && !s.isPaused(key.topic) {
				return 0
			}
		}
		idle := limit
		if e := s.notDue.best(); e != nil {
			idle = min(idle, e.dueAt().Sub(now))
		}
		if e := s.retained.best(); e != nil {
			idle = min(idle, e.ExpiresAt.Sub(now))
		}
		for c := range s.claims {
			idle = min(idle, c.expiresAt.Sub(now))
		}
		return max(idle, 0)
	})
}
