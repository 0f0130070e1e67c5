package memory

import (
	"context"
	"time"
)

// RecoverStuck frees the claims whose leases have run out, and returns the
// number of messages freed.
func (s *table) RecoverStuck(ctx context.Context) (int, error) {
	return locked(ctx, s, func(now time.Time) (freed int) {
		for c := range s.claims {
			if c.expiresAt.After(now) {
				continue
			}
			for _, e := range c.taken {
				if e.Owner == c.token {
					e.Owner = "" // The start stays counted: started minus finished counts the crashes.
					s.reindex(e, now)
					freed++
				}
			}
			delete(s.claims, c)
		}
		return freed
	})
}
