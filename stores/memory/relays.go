package memory

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

type savedRelay struct {
	record []byte
	at     time.Time
}

// SaveRelay implements [evtoutbox.RelayRegistry].
func (s *table) SaveRelay(ctx context.Context, id string, record []byte, keep time.Duration) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.mu.Unlock()
	maps.DeleteFunc(s.relays, func(_ string, r savedRelay) bool { return time.Since(r.at) > keep })
	s.relays[id] = savedRelay{slices.Clone(record), time.Now()}
	return nil
}

// Relays implements [evtoutbox.RelayRegistry].
func (s *table) Relays(ctx context.Context) (evtoutbox.StoredRelays, error) {
	return locked(ctx, s, func(now time.Time) evtoutbox.StoredRelays {
		var all []evtoutbox.StoredRelay
		for _, r := range s.relays {
			all = append(all, evtoutbox.StoredRelay{Record: slices.Clone(r.record), Age: now.Sub(r.at)})
		}
		slices.SortFunc(all, func(a, b evtoutbox.StoredRelay) int { return cmp.Compare(a.Age, b.Age) })
		return evtoutbox.StoredRelays{Relays: all[:min(len(all), evtoutbox.MaxPerRequest)]}
	})
}
