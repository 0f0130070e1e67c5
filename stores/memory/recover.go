package memory

import (
	"context"
	"time"
)

// RecoverStuck frees the claims whose leases have run out, and returns the
// number of messages freed.
func (s *table) RecoverStuck(ctx context.Context) (int, error) {
	if err := s.lock(ctx); err != nil {
		return 0, err
	}
	defer s.mu.Unlock()

	now, freed := time.Now(), 0
	for b := range s.claims {
		if b.expiresAt.After(now) {
			continue
		}
		// The starts stay counted: the gap is how a crash is remembered.
		for _, e := range b.owned {
			b.disown(e, now)
			freed++
		}
		b.handled = nil
		delete(s.claims, b)
	}
	return freed, nil
}
