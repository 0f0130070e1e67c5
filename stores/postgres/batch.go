package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// isOwnedSQL limits a settle to the rows that the claim still owns: $1 is the token and $2 the IDs. It
// locks the claim first, so that recovery cannot lock the same rows in another order and deadlock.
const isOwnedSQL = `
WHERE id = ANY ($2::text[]) AND claim = $1::uuid
  AND EXISTS (SELECT FROM {claims} WHERE token = $1::uuid FOR KEY SHARE)`

const (
	deleteSQL = "DELETE FROM {outbox}"

	markPublishedSQL = `
UPDATE {outbox}
SET state = 'published', claim = NULL, finished = least(finished, ` + counterCeilingSQL + `) + 1, interrupted = false, retry_at = NULL,
    published_at = statement_timestamp(), expires_at = statement_timestamp() + $3::interval`

	findClaimSQL = "SELECT FROM {claims} WHERE token = $1::uuid"

	failSQL = `
UPDATE {outbox}
SET claim = NULL, finished = least(finished, ` + counterCeilingSQL + `) + 1,
    (state, failed, last_error, reason, frees_key, retry_at, interrupted, cleared) = (
        SELECT CASE WHEN why = '' THEN 'waiting' ELSE 'abandoned' END,
               least(failed, ` + counterCeilingSQL + `) + ($5::boolean[])[place]::integer,
               ($3::text[])[place],
               nullif(why, ''),
               why <> '' AND ($7::boolean[])[place],
               CASE WHEN why = '' THEN now() + ($4::bigint[])[place] * interval '1 microsecond' END,
               why = '' AND interrupted,
               CASE WHEN ($8::boolean[])[place] THEN greatest(started::bigint - finished - 1, 0) ELSE cleared END
        FROM array_position($2::text[], id) AS place, LATERAL (SELECT ($6::text[])[place]) AS abandon (why)
    )` + isOwnedSQL

	releaseSQL = "UPDATE {outbox} SET claim = NULL, started = started - 1" + isOwnedSQL

	extendSQL = "UPDATE {claims} SET lease_until = clock_timestamp() + $2::interval WHERE token = $1::uuid"

	endClaimSQL = "DELETE FROM {claims} WHERE token = $1::uuid"

	// A row with no IDs is a reserved token, which has to stay.
	closeSQL = `
WITH ended AS (DELETE FROM {claims} WHERE token = $1::uuid AND cardinality(ids) > 0 RETURNING ids)
UPDATE {outbox} SET claim = NULL, started = started - 1
WHERE id = ANY ((SELECT ids FROM ended)::text[]) AND claim = $1::uuid`
)

// byAddress builds a fenced statement that finds the claim's rows by ctid, which for most of a batch
// is cheaper than a search for each ID. If any row has moved, as after VACUUM FULL, it falls back to
// the IDs.
func byAddress(change string) string {
	return `
WITH in_place AS (` + change + `
    WHERE ctid = ANY ((SELECT addresses FROM {claims} WHERE token = $1::uuid FOR KEY SHARE)::tid[])
      AND claim = $1::uuid AND (id IN (SELECT unnest($2::text[]))) IS TRUE
    RETURNING 1
), moved AS (` + change + isOwnedSQL + `
      AND (SELECT count(*) FROM in_place) < cardinality($2::text[])
    RETURNING 1
)
SELECT FROM (TABLE in_place UNION ALL TABLE moved) AS settled LIMIT 1`
}

var (
	deleteManySQL = byAddress(deleteSQL)
	retainManySQL = byAddress(markPublishedSQL)
)

var errQueueGone = errors.New("a subscription has been removed since these messages were claimed")

// Settle implements [storekit.Claim]. It also unparks what waited behind the messages.
func (c *claim) Settle(ctx context.Context, s storekit.Settlement) error {
	if c.withdrawDeferral(); c.ackStored.Load() {
		return nil
	}
	var settled, ended, unparked int
	released := s.Outcome == storekit.Released
	closes := released && s.EndsClaim
	copies, err := c.planCopies(s)
	if err != nil {
		return err
	}
	unprotect := c.protect()
	err = c.transact(ctx, func(t *trip) {
		if released {
			t.skipStandby()
		}
		c.queueCopies(t, copies)
		if closes {
			t.queue(closeSQL, c.token)
		} else {
			c.queueOutcomes(t, s).Exec(countInto(&settled))
		}
		if !released && (c.names.kind == storekit.KindInbox || s.InDoubt) {
			// A handler or an earlier try may have settled these rows, so only the claim's row shows
			// whether the claim was lost.
			t.queue(findClaimSQL, c.token).Exec(countInto(&settled))
		}
		// Whatever the outcome, a handler may have marked any of them as published.
		if keys := (storekit.Settlement{Outcome: storekit.Published, Messages: s.Messages}).FreedKeys(); len(keys) > 0 {
			c.queueUnpark(t, keys, c.unparkStep, &unparked)
		}
		switch {
		case !s.EndsClaim || closes:
		case len(s.Messages) < len(c.messages):
			// A failover can undo an earlier settle. Without its claim, nothing would free that message.
			t.queue(closeSQL, c.token)
		default:
			t.queue(endClaimSQL, c.token).Exec(countInto(&ended))
		}
	})
	if err == nil && settled == 0 && !released && !s.EndsClaim {
		// The messages may have been erased, while the claim still owns the rest of the batch.
		err = c.transact(ctx, func(t *trip) { t.queue(findClaimSQL, c.token).Exec(countInto(&settled)) })
	}
	defer unprotect(err)
	c.reviewBookmark(s, unparked > 0)
	switch {
	case err != nil && closes:
		c.unconfirmed.toRelease.Store(c.token, blocksClaims)
		return err
	case err == nil && settled+ended == 0 && !closes:
		return evtoutbox.ErrClaimLost
	case len(copies) > 0 && sqlState(err) == "42P01": // undefined_table
		return errQueueGone // The next claim reads the list again, so nothing is set up wrongly.
	}
	return c.explainTimeout(ctx, err)
}

func (c *claim) queueOutcomes(t *trip, s storekit.Settlement) *pgx.QueuedQuery {
	ids := column(s.Messages, storekit.MessageID)
	remove, retain := deleteSQL+isOwnedSQL, markPublishedSQL+isOwnedSQL
	if len(ids) >= max(len(c.messages)/4, minWindow) {
		remove, retain = deleteManySQL, retainManySQL
	}
	switch {
	case s.Outcome == storekit.Released:
		return t.queue(releaseSQL, c.token, ids)
	case s.Outcome == storekit.Published && c.retention > 0:
		return t.queue(retain, c.token, ids, c.retention)
	case s.Outcome == storekit.Published:
		return t.queue(remove, c.token, ids)
	}
	return t.queue(failSQL, c.token, ids,
		column(s.Failures, func(f evtoutbox.Failure) string { return f.Error }),
		column(s.Failures, func(f evtoutbox.Failure) int64 { return f.Delay.Microseconds() }),
		column(s.Failures, func(f evtoutbox.Failure) bool { return f.Counted }),
		column(s.Failures, func(f evtoutbox.Failure) string { return string(f.Abandon) }),
		column(s.Failures, func(f evtoutbox.Failure) bool { return f.FreesKey }),
		column(s.Failures, func(f evtoutbox.Failure) bool { return f.ClearsSuspicion }),
	)
}

// Extend implements [storekit.Claim].
func (c *claim) Extend(ctx context.Context) error {
	var extended int
	err := c.transact(ctx, func(t *trip) {
		t.skipStandby()
		t.queue(extendSQL, c.token, c.req.Lease).Exec(countInto(&extended))
	})
	if err == nil && extended == 0 {
		return evtoutbox.ErrClaimLost
	}
	return err
}
