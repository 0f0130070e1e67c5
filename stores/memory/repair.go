package memory

import (
	"context"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Repair applies an action to listed messages, as [evtoutbox.AdminStore] describes.
func (s *table) Repair(ctx context.Context, action evtoutbox.Action, records ...evtoutbox.Record) ([]string, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()

	now, statuses := time.Now(), action.AppliesTo()
	var changed []string
	met := make(map[string]bool, len(records))
	for _, record := range records {
		e := s.entries[record.ID]
		if e == nil || met[e.ID] || e.status(now) != record.Status || !slices.Contains(statuses, record.Status) {
			continue
		}
		if !record.CreatedAt.IsZero() && !record.CreatedAt.Equal(e.createdAt) {
			continue // A new message has the ID.
		}
		switch {
		case action == evtoutbox.ActionDiscard || action == evtoutbox.ActionCancel:
			s.remove(e, now)
		case action == evtoutbox.ActionReplay:
			e.replays++
			s.startAfresh(e, now)
		case record.Status == evtoutbox.StatusAbandoned:
			s.startAfresh(e, now)
		default:
			e.dueAt = now
			s.reindex(e, now)
		}
		changed, met[e.ID] = append(changed, e.ID), true
	}
	if len(changed) > 0 {
		s.wakeListeners()
	}
	return changed, nil
}

// startAfresh makes the entry as it was when written, in its old place on its key.
func (s *table) startAfresh(e *entry, now time.Time) {
	e.attempts, e.cleared, e.dueAt, e.publishedAt = evtoutbox.Attempts{}, 0, e.DeliverAfter, time.Time{}
	e.hasFailed, e.lastError, e.abandoned = false, "", ""
	s.joinLine(e, now)
	s.reindex(e, now)
}
