package postgres

import (
	"context"
)

const purgeSQL = `
DELETE FROM {outbox}
WHERE id = ANY (ARRAY(
    SELECT id FROM {outbox}
    WHERE expires_at <= now() AND state = 'published'
    ORDER BY expires_at
    LIMIT $1::bigint
    FOR UPDATE SKIP LOCKED
))`

// Purge implements [evtoutbox.Store].
func (s *table) Purge(ctx context.Context, limit int) (int, error) {
	var purged int
	err := s.transact(ctx, func(t *trip) { t.queue(purgeSQL, max(limit, 0)).Exec(countInto(&purged)) })
	return outcomeOf("purge", purged, err)
}
