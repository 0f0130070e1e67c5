package mongodb

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Purge implements [evtoutbox.Store].
func (s *table) Purge(ctx context.Context, limit int) (int, error) {
	if err := ctx.Err(); err != nil || limit <= 0 {
		return 0, err
	}
	purged, err := s.purge(withoutSession(ctx), limit, 0)
	if err != nil {
		return purged, fmt.Errorf("purge: %w", s.explain(err))
	}
	return purged, nil
}

// purge deletes what has been expired for at least the grace.
func (s *table) purge(ctx context.Context, most int, grace time.Duration) (purged int, err error) {
	var now time.Time
	err = s.messages.each(ctx, timedIndex.name, expiryTimer.firstIfDue(), func(due bson.Raw) { now = date(due.Lookup("now")) })
	if err != nil || now.IsZero() {
		return 0, err
	}
	expired := expiryTimer.dueBy(now.Add(-grace))
	// Relays that purge at once choose the same messages, and conflict over each. Small
	// steps keep that short. There is no time limit, since a short count means the end.
	_, err = budget{time.Now(), unlimited}.inSteps(minWindow, maxIDs, func(size int) (more bool, err error) {
		wanted := min(most-purged, size)
		ids, err := s.messages.ids(ctx, timedIndex.name, match(expired), sortBy(timedIndex.key), limit(wanted))
		if err != nil {
			return false, err
		}
		count, err := remove(ctx, s.messages.Collection, among(ids, expired))
		purged += count
		// One that got none leaves the work to the others. One that got some goes on, or
		// all would take the short count for the end.
		return purged < most && len(ids) == wanted && count > 0, err
	})
	return purged, err
}
