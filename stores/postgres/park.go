package postgres

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// A claim looks at a bounded window of the ready index, so messages that cannot
// go yet are kept out of that index:
//
//   - waiting, or new with a deliver_after: until their time comes;
//   - parked: while they are behind a blocked message on their key;
//   - shelved: once their topic is paused or skipped, until they are claimed from there.
//
// These states affect only what a claim finds. Order never depends on them. Reading past a message is
// far cheaper than changing its state, so claims read past first. RecoverStuck and empty claims change
// the states.

const (
	setAsideStep  = 2000 // Messages that one statement looks at, to shelve or wake them.
	parkStep      = 4000 // Messages parked by one statement, over all its keys.
	maxUnparkStep = 64   // Messages of one key that come back together.

	// minToSetAside is the fewest skipped messages that are worth moving.
	minToSetAside = 16

	// setAsideTime is how long one RecoverStuck goes on setting messages aside.
	setAsideTime = 750 * time.Millisecond
)

// skipTracker remembers the topics and keys that claims have had to read past.
type skipTracker struct {
	// skips is nil until there has been a claim.
	skips atomic.Pointer[topicFilter]

	mu sync.Mutex
	// blocked has, for each blocked key, the seq from which to park its messages.
	blocked map[string]int64
}

// noteSkips remembers the filter of the last ordinary claim. While every route is paused there are
// only probes, so it adds each probe's topics, which an ordinary claim would skip.
func (c *skipTracker) noteSkips(filter topicFilter) {
	const maxPatterns = 64
	if only := filter.only; only != nil {
		filter = *cmp.Or(c.skips.Load(), &topicFilter{})
		known := slices.ContainsFunc(filter.skipPatterns, func(p evtoutbox.TopicPattern) bool { return samePattern(p, *only) })
		if known || len(filter.skipPatterns) >= maxPatterns {
			return
		}
		filter.skipPatterns = append(slices.Clip(filter.skipPatterns), *only)
	}
	c.skips.Store(&filter)
}

// noteBlockedKeys remembers blocked keys for parking, and reports whether there are any.
func (c *claim) noteBlockedKeys(blocked blockedKeys) bool {
	c.skipTracker.noteBlocked(blocked)
	c.worthSettingAside = c.worthSettingAside || len(blocked.keys) > 0
	return len(blocked.keys) > 0
}

// noteBlocked adds keys to be parked, each from the earliest message that was met.
func (c *skipTracker) noteBlocked(blocked blockedKeys) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, key := range blocked.keys {
		if seq, known := c.blocked[key]; known {
			c.blocked[key] = min(seq, blocked.seqs[i])
		} else if len(c.blocked) < maxSearchStep {
			c.blocked[key] = blocked.seqs[i]
		}
	}
}

// takeBlocked removes up to limit of the noted keys.
func (c *skipTracker) takeBlocked(limit int) (blocked blockedKeys) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, seq := range c.blocked {
		if len(blocked.keys) == limit {
			break
		}
		blocked.keys, blocked.seqs = append(blocked.keys, key), append(blocked.seqs, seq)
		delete(c.blocked, key)
	}
	return blocked
}

// setAsideInSteps sets messages aside for setAsideTime, or for less than half of the caller's time.
func (s *table) setAsideInSteps(ctx context.Context, began time.Time) error {
	until := began.Add(setAsideTime)
	if deadline, limited := ctx.Deadline(); limited {
		until = began.Add(min(setAsideTime, deadline.Sub(began)/3))
	}
	for {
		// Each call takes at least one step, however little time is left.
		if moved, err := s.setAside(ctx); err != nil || !moved || time.Now().After(until) {
			return err
		}
	}
}

// setAside takes one step, and reports whether there may be more to do.
func (s *table) setAside(ctx context.Context) (bool, error) {
	if shelved, err := s.shelve(ctx); shelved || err != nil {
		return shelved, err
	}
	return s.parkNoted(ctx, parkStep)
}

// blockedKeys are keys, and the first message on each that a claim could not take.
type blockedKeys struct {
	keys []string
	seqs []int64
}

// parkSQL parks a key's messages only while it holds a lock on an earlier message of that key.
// Settling the earlier message has to wait for this commit, and so sees the parked messages and
// unparks them. The statement looks at $3 messages of each key, and returns the keys that may have
// more, each with the seq at which to go on.
const parkSQL = `
WITH follower AS MATERIALIZED (
    SELECT next.*
    FROM unnest($1::text[], $2::bigint[]) AS blocked (key, seq),
    LATERAL (
        SELECT ordering_key FROM {outbox}
        WHERE {is in line} AND ordering_key = blocked.key AND seq < blocked.seq AND {above the floor of blocked.key}
        ORDER BY seq
        LIMIT 1
        FOR SHARE SKIP LOCKED
    ) AS earlier,
    LATERAL (
        SELECT id, ordering_key, seq FROM {outbox}
        WHERE {is in line} AND ordering_key = earlier.ordering_key AND seq >= blocked.seq
        ORDER BY seq
        LIMIT $3::integer
    ) AS next
), moved AS (
    UPDATE {outbox} SET state = 'parked'
    WHERE id = ANY (ARRAY(
        SELECT id FROM {outbox}
        WHERE claim IS NULL AND state IN ('new', 'ready', 'shelved') AND id = ANY (ARRAY(SELECT id FROM follower))
        FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING 1
)
SELECT array_agg(ordering_key), array_agg(seq), EXISTS (TABLE moved)
FROM (SELECT ordering_key, max(seq) + 1 AS seq FROM follower GROUP BY ordering_key HAVING count(*) = $3::integer) AS rest`

// parkNoted parks about step messages of the keys that claims found blocked, and
// reports whether it parked any.
func (s *table) parkNoted(ctx context.Context, step int) (parked bool, err error) {
	blocked := s.skipTracker.takeBlocked(step)
	if len(blocked.keys) == 0 {
		return false, nil
	}
	var rest blockedKeys
	err = s.transact(ctx, func(t *trip) {
		t.skipStandby()
		t.queue(parkSQL, blocked.keys, blocked.seqs, step/len(blocked.keys)+1).Query(into(&rest.keys, &rest.seqs, &parked))
	})
	if parked {
		s.skipTracker.noteBlocked(rest)
	}
	return parked, err
}

// unparkSQL brings back the next $2 messages of each key whose first in line is
// parked. When nothing is parked, it costs one look at an empty index.
const unparkSQL = `
UPDATE {outbox} SET state = 'ready'
WHERE id = ANY (ARRAY(
    SELECT next.id
    FROM unnest($1::text[]) AS freed (key),
    LATERAL (
        SELECT ordering_key, seq, state FROM {outbox}
        WHERE {is in line} AND ordering_key = freed.key AND {above the floor of freed.key}
        ORDER BY seq
        LIMIT 1
    ) AS head,
    LATERAL (
        SELECT id FROM {outbox}
        WHERE state = 'parked' AND ordering_key = head.ordering_key AND seq >= head.seq AND head.state = 'parked'
        ORDER BY seq
        LIMIT $2::integer
        FOR NO KEY UPDATE
    ) AS next
    WHERE {there is a floor} OR EXISTS (SELECT FROM {outbox} WHERE state = 'parked')
))`

func (s *table) queueUnpark(t *trip, keys []string, step int, unparked *int) {
	s.queueReadying(t, unparked, func(template string) *pgx.QueuedQuery { return t.queue(template, keys, step) }, unparkSQL)
}
