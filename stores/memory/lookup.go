package memory

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Lookup returns one record for each distinct ID that is stored, in the order
// of the IDs.
func (s *table) Lookup(ctx context.Context, ids ...string) ([]evtoutbox.Record, error) {
	return locked(ctx, s, func(now time.Time) (found []evtoutbox.Record) {
		for _, id := range ids {
			if e := s.entries[id]; e != nil {
				record := e.Record(now)
				record.Message = clone(record.Message)
				found = append(found, record)
			}
		}
		return storekit.InOrderOf(ids, found)
	})
}
