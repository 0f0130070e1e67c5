package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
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
	var purged int64
	err := s.transact(ctx, func(batch *pgx.Batch) {
		batch.Queue(s.names.sql(purgeSQL), max(limit, 0)).Exec(countInto(&purged))
	})
	if err != nil {
		return 0, fmt.Errorf("purge: %w", err)
	}
	return int(purged), nil
}
