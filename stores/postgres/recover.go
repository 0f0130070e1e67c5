package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Only here does a gap in the counters outlive a claim, so only interrupted
// messages can be suspects.
const recoverSQL = `
WITH expired AS (
    DELETE FROM {claims}
    WHERE token = ANY (ARRAY(SELECT token FROM {claims} WHERE lease_until < now() FOR UPDATE SKIP LOCKED))
    RETURNING token, ids
)
UPDATE {outbox} SET claim = NULL, interrupted = true
WHERE id = ANY (ARRAY(SELECT unnest(ids) FROM expired))
  AND claim = ANY (ARRAY(SELECT token FROM expired))`

// RecoverStuck implements [evtoutbox.Store].
func (s *table) RecoverStuck(ctx context.Context) (int, error) {
	var freed int64
	err := s.transact(ctx, func(batch *pgx.Batch) {
		batch.Queue(s.names.sql(recoverSQL)).Exec(countInto(&freed))
		batch.Queue(s.names.sql(unparkAllSQL))
	})
	if err != nil {
		return 0, fmt.Errorf("recover stuck claims: %w", err)
	}
	return int(freed), nil
}
