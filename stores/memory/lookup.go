package memory

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Lookup returns one record for each distinct ID that is stored, in the order
// of the IDs.
func (s *table) Lookup(ctx context.Context, ids ...string) ([]evtoutbox.Record, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()

	now := time.Now()
	var records []evtoutbox.Record
	seen := make(map[string]bool, len(ids))
	for _, id := range ids {
		if e := s.entries[id]; e != nil && !seen[id] {
			seen[id] = true
			record := s.record(e, now)
			record.Message = clone(record.Message)
			records = append(records, record)
		}
	}
	return records, nil
}

// record shares its payload and headers with the entry.
func (s *table) record(e *entry, now time.Time) evtoutbox.Record {
	record := evtoutbox.Record{
		Message:   e.Message,
		Status:    e.status(now),
		CreatedAt: e.createdAt,
		Attempts:  e.attempts,
		Cleared:   e.cleared,
		Replays:   e.replays,
		LastError: e.lastError,
	}
	switch record.Status {
	case evtoutbox.StatusRetrying:
		record.RetryAt = e.dueAt
	case evtoutbox.StatusAbandoned:
		record.Reason, record.HoldsKey = e.abandoned, e.place != nil
	case evtoutbox.StatusPublished:
		record.PublishedAt, record.ExpiresAt = e.publishedAt, s.expiry(e)
	default:
	}
	return record
}
