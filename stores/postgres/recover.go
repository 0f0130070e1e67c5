package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// Only here does a gap in the counters outlive a claim, so only interrupted
// messages can be suspects. $1 has the claims to spare.
const recoverSQL = `
WITH expired AS (
    DELETE FROM {claims}
    WHERE token = ANY (ARRAY(SELECT token FROM {claims} WHERE lease_until < now() AND token::text <> ALL ($1::text[]) FOR UPDATE SKIP LOCKED))
    RETURNING token, ids
)
UPDATE {outbox} SET claim = NULL, interrupted = true
WHERE id = ANY (ARRAY(SELECT unnest(ids) FROM expired))
  AND claim = ANY (ARRAY(SELECT token FROM expired))`

// parkedKeysSQL steps down the index from one key to the next, after $1.
const parkedKeysSQL = `
WITH RECURSIVE parked (key) AS (
    (SELECT ordering_key FROM {outbox} WHERE state = 'parked' AND ordering_key > $1::text ORDER BY ordering_key LIMIT 1)
    UNION ALL
    SELECT (SELECT ordering_key FROM {outbox} WHERE state = 'parked' AND ordering_key > parked.key ORDER BY ordering_key LIMIT 1)
    FROM parked WHERE key IS NOT NULL
)
SELECT key FROM parked WHERE key IS NOT NULL LIMIT $2::integer`

const sweepStep = 5000

// RecoverStuck implements [evtoutbox.Store].
func (s *table) RecoverStuck(ctx context.Context) (int, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	began := time.Now()
	// Those that cannot be given back yet are spared, and every claim reports the cause.
	_ = s.giveBackUnheard(ctx, true)
	var (
		freed  int64
		parked []string
	)
	after, _ := s.sweptUpTo.Load().(string)
	var batch pgx.Batch
	s.queueTransaction(&batch, func() { batch.Queue(s.names.sql(recoverSQL), s.unheard.spared()).Exec(countInto(&freed)) })
	s.queueTransaction(&batch, func() {
		batch.Queue(s.names.sql(parkedKeysSQL), after, sweepStep).Query(func(rows pgx.Rows) (err error) {
			parked, err = pgx.CollectRows(rows, pgx.RowTo[string])
			return err
		})
		s.queueSurvey(&batch)
	})
	if err := s.send(ctx, &batch); err != nil {
		return 0, fmt.Errorf("recover stuck claims: %w", err)
	}
	defer s.crowdMark.drop()
	if freed > 0 {
		s.bookmark.drop()
	}
	// The sweep finds what no settle will, such as a key whose head was deleted by hand.
	if after = ""; len(parked) == sweepStep {
		after = parked[sweepStep-1]
	}
	s.sweptUpTo.Store(after)
	if err := s.unpark(ctx, parked); err != nil {
		return int(freed), fmt.Errorf("sweep parked messages: %w", err)
	}
	if err := s.tidy(ctx, began); err != nil {
		return int(freed), fmt.Errorf("set waiting messages aside: %w", err)
	}
	return int(freed), nil
}
