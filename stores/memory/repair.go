package memory

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Repair applies an action to listed messages, as [evtoutbox.AdminStore] describes.
func (s *table) Repair(ctx context.Context, action evtoutbox.Action, records ...evtoutbox.Record) ([]string, error) {
	return locked(ctx, s, func(now time.Time) (ids []string) {
		repaired := make(map[string]bool, len(records))
		for _, record := range records {
			e := s.entries[record.ID]
			if e == nil || repaired[e.ID] {
				continue
			}
			switch changed, deleted := e.Repair(action, record, now); {
			case deleted:
				s.remove(e, now)
			case changed:
				s.reindex(e, now)
			default:
				continue
			}
			ids, repaired[record.ID] = append(ids, record.ID), true
			s.wakeListeners()
		}
		return ids
	})
}
