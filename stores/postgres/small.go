package postgres

import (
	"context"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Everyday traffic is a few messages at a time, and its cost is the number of statements and
// commits. So while claims are small, one short statement is tried first. It takes all that is
// ready or nothing, and its transaction also stores the acks that were deferred to it.

const (
	// These keep the reply within a socket's buffer, so that a client that freezes holds no lock.
	smallClaimMessages = 32
	smallClaimBytes    = 16 << 10

	// mostSmallClaimsSkipped bounds the back-off after small claims that fell back to the usual claim.
	mostSmallClaimsSkipped = 64
)

// smallClaimSQL: $1 token, $2 lease, $3 limit, $4 bytes. It returns nothing unless the case is
// simple, and then a row for each message, or one row of nulls. Each row ends with the number
// chosen, and with whether every older transaction had ended.
const smallClaimSQL = `
WITH front AS MATERIALIZED (
    SELECT chosen FROM (
        SELECT coalesce(array_agg(ctid), '{}') AS chosen
        FROM (
            SELECT ctid, seq, started = finished AS trusted, {size} AS size, coalesce((
                SELECT seq FROM {outbox}
                WHERE {is in line} AND ordering_key = message.ordering_key AND seq < message.seq AND message.deliver_after IS NULL
                ORDER BY seq DESC
                LIMIT 1
            ), seq) AS previous
            FROM {outbox} AS message
            WHERE {is ready} AND claim IS NULL
            ORDER BY priority DESC, seq
            LIMIT $3::integer + 1
            FOR NO KEY UPDATE SKIP LOCKED
        ) AS candidate
        -- If each message's predecessor on its key is among them, each key has a run from its head.
        HAVING count(*) <= $3::integer
           AND (sum(size) <= $4::integer AND bool_and(trusted) AND array_agg(previous) <@ array_agg(seq)) IS NOT FALSE
    ) AS all_ready
    WHERE NOT EXISTS (SELECT FROM {copied} WHERE only_row)
      AND NOT EXISTS (SELECT FROM {paused})
      AND NOT EXISTS (SELECT FROM {outbox} WHERE {has come due} AND claim IS NULL)
      AND NOT EXISTS (SELECT FROM {outbox} WHERE state = 'parked')
      AND NOT EXISTS (SELECT FROM {outbox} WHERE state = 'shelved')
), taken AS (
    UPDATE {outbox} SET claim = $1::uuid, claimed_at = now(), cleared = 0, started = least(started, ` + counterCeilingSQL + `) + 1
    WHERE ctid = ANY ((SELECT chosen FROM front)::tid[])
    RETURNING ctid AS address, id, topic, ordering_key, payload, headers, priority, deliver_after,
              seq, created_at, started, finished, failed, replays, cleared
), leased AS (
    INSERT INTO {claims} (token, lease_until, ids, addresses)
    SELECT $1::uuid, clock_timestamp() + $2::interval, array_agg(id), array_agg(address) FROM taken HAVING count(*) > 0
)
SELECT ` + messageColumns + `, cleared, cardinality(chosen),
       (pg_snapshot_xmin(pg_current_snapshot()) = pg_current_xact_id_if_assigned()) IS TRUE
FROM front LEFT JOIN taken ON true`

// The claims go first, so that locks are taken in the same order as by recovery.
const (
	endClaimsSQL      = "DELETE FROM {claims} WHERE token = ANY ($1::uuid[])"
	isOwnedByOneOfSQL = " WHERE id = ANY ($2::text[]) AND claim = ANY ($1::uuid[])"
)

// smallClaims is what a table remembers between small claims.
type smallClaims struct {
	mu sync.Mutex
	// toSkip is how many claims skip the small statement before it is tried again. backOff is the next
	// value of toSkip.
	toSkip, backOff int
	// deferring says that the last claim left nothing behind, so no message waits for an ack.
	deferring bool
	deferred  []*claim
}

// maySmallClaim reports whether the small statement would honour the request.
func (c *claim) maySmallClaim() bool {
	unfiltered := len(c.filter.skipTopics)+len(c.filter.skipPatterns) == 0 && c.filter.only == nil
	if !unfiltered || c.floors.current.Load() != nil || c.bookmark.Load() != nil {
		return false
	}
	c.small.mu.Lock()
	defer c.small.mu.Unlock()
	c.small.toSkip = max(c.small.toSkip-1, -1)
	return c.small.toSkip < 0
}

// takeSmall reports whether the small statement did the claim's work.
func (c *claim) takeSmall(ctx context.Context) (done bool, _ error) {
	if !c.maySmallClaim() {
		c.small.stopDeferring()
		return false, nil
	}
	heard := c.rechecks.heard.Load()
	round, err := c.take(ctx, source{small: true})
	if c.wasSmall = err == nil && round.tookAll; !c.wasSmall {
		c.small.fallBack()
		return false, err
	}
	if round.noOlderWriter && c.found() {
		c.rechecks.coveredUpTo.Store(heard)
	}
	c.small.mu.Lock()
	defer c.small.mu.Unlock()
	c.small.backOff, c.small.deferring = 0, true
	return true, nil
}

func (s *smallClaims) fallBack() {
	s.mu.Lock()
	s.toSkip, s.backOff = s.backOff, min(2*s.backOff+1, mostSmallClaimsSkipped)
	s.mu.Unlock()
	s.stopDeferring()
}

// queueSmallClaim returns the function that tells the deferred acks how the trip ended.
func (c *claim) queueSmallClaim(t *trip, round *claimRound) (finish func(error)) {
	acks, ended := c.small.takeDeferred(), 0
	if len(acks) > 0 {
		tokens, ids := column(acks, func(acked *claim) string { return acked.token }), []string{}
		for _, acked := range acks {
			ids = append(ids, column(acked.messages, storekit.MessageID)...)
		}
		t.queue(endClaimsSQL, tokens).Exec(countInto(&ended))
		if c.retention > 0 {
			t.queue(markPublishedSQL+isOwnedByOneOfSQL, tokens, ids, c.retention)
		} else {
			t.queue(deleteSQL+isOwnedByOneOfSQL, tokens, ids)
		}
	}
	t.queue(smallClaimSQL, c.token, c.req.Lease, min(c.req.Limit, smallClaimMessages), min(c.req.MaxBytes, smallClaimBytes)).Query(func(rows pgx.Rows) (err error) {
		var chosen *int
		err = round.collect(rows, &chosen, &round.noOlderWriter)
		if round.answered, round.tookAll = err == nil, chosen != nil; chosen != nil {
			round.chosen = *chosen
		}
		return err
	})
	return func(err error) {
		// If the answer is false, Ack still has to store the acks, report a lost claim, or unpark.
		answerDeferred(acks, err == nil && ended == len(acks) && round.tookAll)
	}
}

func (s *smallClaims) takeDeferred() (acks []*claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	acks, s.deferred = s.deferred, nil
	return acks
}

func (s *smallClaims) stopDeferring() {
	s.mu.Lock()
	s.deferring = false
	s.mu.Unlock()
	answerDeferred(s.takeDeferred(), false)
}

func answerDeferred(acks []*claim, stored bool) {
	for _, acked := range acks {
		acked.ackStored.Store(stored)
		acked.deferralAnswer <- stored
	}
}

// smallBatch is the batch of a small claim.
type smallBatch struct {
	evtoutbox.Batch

	claim *claim
}

var _ evtoutbox.AckDeferrer = smallBatch{}

// DeferAck implements [evtoutbox.AckDeferrer].
func (b smallBatch) DeferAck() <-chan bool {
	c := b.claim
	c.small.mu.Lock()
	defer c.small.mu.Unlock()
	if !c.small.deferring || c.deferralAnswer != nil {
		return nil
	}
	c.deferralAnswer, c.small.deferred = make(chan bool, 1), append(c.small.deferred, c)
	return c.deferralAnswer
}

// withdrawDeferral keeps a later claim from storing an ack that is being stored now.
func (c *claim) withdrawDeferral() {
	c.small.mu.Lock()
	defer c.small.mu.Unlock()
	c.small.deferred = slices.DeleteFunc(c.small.deferred, func(other *claim) bool { return other == c })
}
