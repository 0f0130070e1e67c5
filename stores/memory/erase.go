package memory

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Erase deletes listed messages in any status, as [evtoutbox.Eraser] describes.
func (s *table) Erase(ctx context.Context, records ...evtoutbox.Record) ([]evtoutbox.Record, error) {
	return s.erase(ctx, records, s.remove)
}

// Erase wipes listed messages and keeps their IDs for good, as [evtoutbox.Eraser] describes.
func (in *Inbox) Erase(ctx context.Context, records ...evtoutbox.Record) ([]evtoutbox.Record, error) {
	return in.erase(ctx, records, func(e *entry, now time.Time) {
		e.PublishedAt = now
		in.reindex(e, now) // It leaves its line while it still has a key.
		e.Wipe(now)
		in.reindex(e, now)
	})
}

func (s *table) erase(ctx context.Context, records []evtoutbox.Record, remove func(*entry, time.Time)) ([]evtoutbox.Record, error) {
	return locked(ctx, s, func(now time.Time) (erased []evtoutbox.Record) {
		done := make(map[string]bool, len(records))
		for _, record := range records {
			if e := s.entries[record.ID]; e != nil && !done[e.ID] && e.IsListed(record) {
				done[e.ID] = true
				erased = append(erased, evtoutbox.Record{Message: evtoutbox.Message{ID: e.ID}, Status: e.Status(now)})
				remove(e, now)
				s.wakeListeners()
			}
		}
		return erased
	})
}
