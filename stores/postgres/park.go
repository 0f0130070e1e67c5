package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A claim looks at a bounded window of the ready index, so messages that cannot
// go yet are kept out of that index:
//
//   - waiting, or new with a deliver_after: until their time comes;
//   - shelved: while their topic is paused, or skipped by claims;
//   - parked: while they are behind a blocked message on their key.
//
// This only steers what a claim finds. Order never depends on it.

const (
	shelfStep = 2000 // Messages shelved or restored by one claim.
	parkStep  = 5000 // Messages parked by one statement, over all its keys.
)

const skippedSQL = "SELECT unnest($1::text[]) UNION ALL SELECT topic FROM {paused}"

// restoreSQL makes ready what has come due, and the front of each shelved topic
// that is no longer skipped. Each topic costs one step down the index.
const restoreSQL = `
WITH RECURSIVE shelf (topic) AS (
    (SELECT topic FROM {outbox} WHERE state = 'shelved' ORDER BY topic LIMIT 1)
    UNION ALL
    SELECT (SELECT topic FROM {outbox} WHERE state = 'shelved' AND topic > shelf.topic ORDER BY topic LIMIT 1)
    FROM shelf WHERE topic IS NOT NULL
)
UPDATE {outbox} SET state = 'ready'
WHERE id = ANY (ARRAY(
    SELECT id FROM {outbox}
    WHERE {is timed} AND coalesce(retry_at, deliver_after) <= now() AND claim IS NULL
    ORDER BY coalesce(retry_at, deliver_after)
    LIMIT $3::integer
    FOR NO KEY UPDATE SKIP LOCKED
) || ARRAY(
    SELECT id
    FROM (SELECT topic FROM shelf WHERE topic NOT IN (` + skippedSQL + `)) AS wanted,
    LATERAL (
        SELECT id FROM {outbox}
        WHERE state = 'shelved' AND topic = wanted.topic AND claim IS NULL
        ORDER BY priority DESC, seq
        LIMIT $2::integer
        FOR NO KEY UPDATE SKIP LOCKED
    ) AS front
    LIMIT greatest($2::integer, $3::integer)
))`

// shelveSQL looks only at the front of the index, so that it stays cheap when the
// backlog is on other topics.
const shelveSQL = `
UPDATE {outbox} SET state = 'shelved'
WHERE id = ANY (ARRAY(
    SELECT id FROM {outbox}
    WHERE claim IS NULL AND state IN ('new', 'ready') AND id = ANY (ARRAY(
        SELECT id
        FROM (
            SELECT id, topic FROM {outbox}
            WHERE {is ready} AND claim IS NULL
            ORDER BY priority DESC, seq
            LIMIT $2::integer
        ) AS front
        WHERE topic = ANY (ARRAY(` + skippedSQL + `))
    ))
    FOR NO KEY UPDATE SKIP LOCKED
)) AND EXISTS (` + skippedSQL + `)`

// queueSorting brings the ready index up to date for a claim that skips the
// topics. It restores up to step messages of each other topic.
func (s *table) queueSorting(batch *pgx.Batch, skip []string, step int, restored *int64) {
	batch.Queue(s.names.sql(restoreSQL), skip, step, shelfStep).Exec(countInto(restored))
	batch.Queue(s.names.sql(shelveSQL), skip, shelfStep)
}

func countInto(count *int64) func(pgconn.CommandTag) error {
	return func(tag pgconn.CommandTag) error {
		*count = tag.RowsAffected()
		return nil
	}
}

// blockedKeys are keys, and the first message on each that a claim could not take.
type blockedKeys struct {
	keys []string
	seqs []int64
}

// parkSQL parks a key's messages only while it holds a lock on an earlier one.
// Settling that one has to wait for this to commit, and so finds them to unpark.
const parkSQL = `
UPDATE {outbox} SET state = 'parked'
WHERE id = ANY (ARRAY(
    SELECT id FROM {outbox}
    WHERE claim IS NULL AND state IN ('new', 'ready') AND id = ANY (ARRAY(
        SELECT follower.id
        FROM unnest($1::text[], $2::bigint[]) AS blocked (key, seq),
        LATERAL (
            SELECT ordering_key FROM {outbox}
            WHERE {is in line} AND ordering_key = blocked.key AND seq < blocked.seq
            ORDER BY seq
            LIMIT 1
            FOR SHARE SKIP LOCKED
        ) AS earlier,
        LATERAL (
            SELECT id FROM {outbox}
            WHERE {is in line} AND ordering_key = earlier.ordering_key AND seq >= blocked.seq
            ORDER BY seq
            LIMIT $3::integer
        ) AS follower
    ))
    FOR NO KEY UPDATE SKIP LOCKED
))`

func (s *table) park(ctx context.Context, blocked blockedKeys) (parked int64, err error) {
	if len(blocked.keys) == 0 {
		return 0, nil
	}
	err = s.transact(ctx, func(batch *pgx.Batch) {
		batch.Queue(s.names.sql(parkSQL), blocked.keys, blocked.seqs, parkStep/len(blocked.keys)+1).Exec(countInto(&parked))
	})
	return parked, err
}

// unparkSQL brings back the next few messages of each key whose first in line is
// parked. When nothing is parked, it costs one look at an empty index.
const unparkSQL = `
UPDATE {outbox} SET state = 'ready'
WHERE id = ANY (ARRAY(
    SELECT next.id
    FROM unnest($1::text[]) AS freed (key),
    LATERAL (
        SELECT ordering_key, state FROM {outbox}
        WHERE {is in line} AND ordering_key = freed.key
        ORDER BY seq
        LIMIT 1
    ) AS head,
    LATERAL (
        SELECT id FROM {outbox}
        WHERE state = 'parked' AND ordering_key = head.ordering_key AND head.state = 'parked'
        ORDER BY seq
        LIMIT 64
        FOR NO KEY UPDATE
    ) AS next
    WHERE EXISTS (SELECT FROM {outbox} WHERE state = 'parked')
))`

func (s *table) unpark(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	return s.transact(ctx, func(batch *pgx.Batch) { batch.Queue(s.names.sql(unparkSQL), keys) })
}
