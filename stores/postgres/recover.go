package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// recoverSQL frees the messages of expired claims, except those of the tokens in $1. No other
// statement ends a claim and leaves started above finished, so only interrupted messages can be
// suspects.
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
    (SELECT ordering_key FROM {outbox} WHERE state = 'parked' AND ordering_key > $1::text AND {above every line's floor} ORDER BY ordering_key LIMIT 1)
    UNION ALL
    SELECT (SELECT ordering_key FROM {outbox} WHERE state = 'parked' AND ordering_key > parked.key AND {above every line's floor} ORDER BY ordering_key LIMIT 1)
    FROM parked WHERE key IS NOT NULL
)
SELECT key FROM parked WHERE key IS NOT NULL LIMIT $2::integer`

const sweepStep = 5000

// RecoverStuck implements [evtoutbox.Store].
func (s *table) RecoverStuck(ctx context.Context) (int, error) {
	began := time.Now()
	// Claims that cannot be released yet are exempt from recovery, and each new claim reports the
	// cause.
	_ = s.giveBackUnconfirmed(ctx, true)
	var (
		freed  int
		parked []string
	)
	after, _ := s.sweptUpTo.Load().(string)
	err := s.transact(ctx, func(t *trip) {
		t.queue(recoverSQL, s.unconfirmed.exemptTokens()).Exec(countInto(&freed))
		t.commitAndBegin()
		t.queue(parkedKeysSQL, after, sweepStep).Query(allInto(&parked, pgx.RowTo[string]))
		s.queueSurvey(t)
	})
	if err != nil {
		return 0, during("recover stuck claims", err)
	}
	if freed > 0 {
		s.dropBookmark()
		s.floors.walkSoon()
	}
	defer s.dropSkippedBookmark()
	// The sweep unparks the keys that no settle will unpark, such as a key whose first message was
	// deleted by hand.
	if after = ""; len(parked) == sweepStep {
		after = parked[sweepStep-1]
	}
	if s.sweptUpTo.Store(after); len(parked) > 0 {
		if err := s.transact(ctx, func(t *trip) { t.skipStandby(); s.queueUnpark(t, parked, maxUnparkStep, new(int)) }); err != nil {
			return freed, during("sweep parked messages", err)
		}
	}
	return freed, during("set waiting messages aside", s.setAsideInSteps(ctx, began))
}
