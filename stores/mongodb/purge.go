package mongodb

import (
	"context"
	"time"
)

// Purge implements [evtoutbox.Store].
func (s *table) Purge(ctx context.Context, limit int) (int, error) {
	return call(ctx, s, "purge", func(ctx context.Context) (int, error) { return s.purge(ctx, limit, 0) })
}

// purge deletes what has been expired for at least the grace.
func (s *table) purge(ctx context.Context, most int, grace time.Duration) (purged int, err error) {
	due, err := s.messages.first(ctx, timedIndex.Name, expiryTimer.firstIfDue()...)
	if err != nil || due == nil || most <= 0 {
		return 0, err
	}
	expired := expiryTimer.dueBy(date(due.Lookup("now")).Add(-grace))
	// Relays that purge at once choose the same messages, and conflict over each. Small
	// steps keep that short. There is no time limit, since a short count means the end.
	_, err = budget{time.Now(), unlimited}.inSteps(minWindow, maxIDs, func(size int) (more bool, err error) {
		wanted := min(most-purged, size)
		ids, err := s.messages.ids(ctx, timedIndex.Name, match(expired), sortBy(timedIndex.Key), limit(wanted))
		if err != nil {
			return false, err
		}
		count, err := s.messages.remove(ctx, join(in("_id", ids), expired))
		purged += count
		// A relay that deleted nothing leaves the work to the others. One that deleted only some
		// goes on, or every relay would take its short count for the end.
		return purged < most && len(ids) == wanted && count > 0, err
	})
	return purged, err
}
