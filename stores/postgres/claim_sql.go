package postgres

// claimSQL takes a window of candidates, and claims those that have nothing
// before them on their keys except other candidates. Its arguments: $1 token,
// $2 lease, $3 window, $4 limit, $5 bytes, $6 suspect gap. The source's follow,
// and then those of the topic filter.
const claimSQL = `
WITH halt (copied) AS MATERIALIZED (
    SELECT EXISTS (SELECT FROM {copied} WHERE only_row)
), candidate AS MATERIALIZED (
    SELECT ctid AS address, seq, priority, {key} AS key, {size} AS size
    FROM {outbox} AS message
    WHERE claim IS NULL AND NOT (SELECT copied FROM halt)
      AND {topic is allowed}
      AND {source}
    ORDER BY priority DESC, seq
    LIMIT $3::integer
    FOR NO KEY UPDATE SKIP LOCKED
), survey AS (
    SELECT count(*) AS candidates, count(*) <= $4::integer AND sum(size) <= $5::bigint AS all_fit,
           min(priority) AS lowest, max(priority) AS highest, min(seq) AS first, max(seq) AS last
    FROM candidate
), blocker AS (
    -- The first message of each key that is no candidate. This read takes no lock,
    -- so it sees the rows that SKIP LOCKED passed over. The results are maps by
    -- key, since a join could be planned for an empty table.
    SELECT jsonb_object_agg(line.key, first.seq) AS seq_by_key,
           jsonb_object_agg(line.key, true) FILTER (WHERE first.stalled) AS stalled_keys
    FROM (SELECT key, max(seq) AS last, max(priority) AS priority FROM candidate WHERE key IS NOT NULL GROUP BY key) AS line,
    LATERAL (
        SELECT seq, CASE WHEN claim IS NOT NULL THEN {claimed long ago}
                         ELSE state NOT IN ('new', 'ready') OR priority < line.priority
                              OR {suspicion} >= $6::integer OR NOT {topic is allowed}
                    END AS stalled
        FROM {outbox}
        WHERE {is in line} AND ordering_key = line.key AND seq < line.last AND {above the floor of line.key}
          -- An array is hashed whatever the table's statistics say of its size.
          AND seq NOT IN (SELECT unnest(ARRAY(SELECT seq FROM candidate)))
        ORDER BY seq
        LIMIT 1
    ) AS first
), examined AS NOT MATERIALIZED (
    SELECT *, (((SELECT seq_by_key FROM blocker) -> key)::bigint < seq) IS TRUE AS blocked FROM candidate
), chosen (addresses) AS MATERIALIZED (
    SELECT CASE WHEN (SELECT all_fit FROM survey) THEN ARRAY(SELECT address FROM examined WHERE NOT blocked) ELSE ARRAY(
        SELECT address
        FROM (
            SELECT address, row_number() OVER ranking AS place, sum(size) OVER ranking AS bytes
            FROM (
                -- A message ranks no higher than those before it on its key, so any
                -- cut of the ranking leaves each key a run from its head.
                SELECT *, CASE WHEN key IS NULL THEN priority ELSE min(priority) OVER (PARTITION BY key ORDER BY seq) END AS rank
                FROM examined WHERE NOT blocked
            ) AS free
            WINDOW ranking AS (ORDER BY rank DESC, seq ROWS UNBOUNDED PRECEDING)
        ) AS ranked
        WHERE place <= $4::integer AND (bytes <= $5::bigint OR place = 1)
    ) END
), taken AS (
    UPDATE {outbox} SET claim = $1::uuid, claimed_at = now(), cleared = {cleared}, started = least(started, ` + counterCeilingSQL + `) + 1
    WHERE ctid = ANY ((SELECT addresses FROM chosen)::tid[])
    RETURNING id, ctid
), leased AS (
    INSERT INTO {claims} (token, lease_until, ids, addresses)
    SELECT $1::uuid, clock_timestamp() + $2::interval, array_agg(id), array_agg(ctid) FROM taken HAVING count(*) > 0
), queue AS (
    SELECT key, min(seq) AS seq, count(*) AS length FROM examined WHERE blocked GROUP BY key
), crowding AS (
    -- The keys worth parking: those that are stalled or have a long queue, once
    -- they crowd the window.
    SELECT array_agg(key) AS keys, array_agg(seq) AS seqs, bool_or((SELECT stalled_keys FROM blocker) ? key) AS stalled
    FROM queue
    WHERE (SELECT sum(length) >= 16 FROM queue) AND (length >= 16 OR (SELECT stalled_keys FROM blocker) ? key)
)
SELECT cardinality(addresses), keys, seqs, stalled IS TRUE,
       candidates = $3::integer, (lowest = highest) IS TRUE, cardinality(addresses) = candidates, coalesce(lowest, 0),
       coalesce(CASE WHEN cardinality(addresses) = candidates THEN last + 1 ELSE first END, 0), copied
FROM chosen, crowding, survey, halt`

// Where candidates come from.
const (
	fromReadySQL = `{is ready} AND {suspicion} < $6::integer`

	// The bookmark is $7 and $8. This finds nothing while a message of a higher priority is ready.
	fromBookmarkSQL = fromReadySQL + ` AND priority = $7::smallint AND seq >= $8::bigint AND (
          SELECT true FROM {outbox}
          WHERE {is ready} AND priority > $7::smallint AND claim IS NULL
          ORDER BY priority DESC, seq LIMIT 1
      ) IS NULL`

	// The next two take IDs as $7. They also find parked and shelved messages, since those states only
	// keep messages out of the ready index.
	fromIDsSQL = `id = ANY ($7::text[]) AND {suspicion} < $6::integer AND ` + isDueSQL

	fromSuspectsSQL = `{suspicion} >= $6::integer AND ($7::text[] IS NULL OR id = ANY ($7::text[])) AND ` + mayGoAloneSQL

	isDueSQL = `state NOT IN ('published', 'abandoned') AND coalesce(retry_at, deliver_after, now()) <= now()`

	// Suspects are not parked, so the window must hold only heads of their keys.
	mayGoAloneSQL = `interrupted AND ` + isDueSQL + `
      AND (deliver_after IS NOT NULL OR (
          SELECT true FROM {outbox}
          WHERE {is in line} AND ordering_key = message.ordering_key AND seq < message.seq
          ORDER BY seq LIMIT 1
      ) IS NULL)`
)

// peekSQL finds a suspect that a claim could take. $1 is the suspect gap and $2 the IDs.
const peekSQL = `
SELECT id FROM {outbox} AS message
WHERE claim IS NULL AND {topic is allowed}
  AND {suspicion} >= $1::integer AND ($2::text[] IS NULL OR id = ANY ($2::text[])) AND ` + mayGoAloneSQL + `
ORDER BY priority DESC, seq
LIMIT 1`

// wakeSQL makes ready up to $1 messages that have come due. Messages on topics that the claim skips
// are left as they are, and are shelved later.
const wakeSQL = `
UPDATE {outbox} SET state = 'ready'
WHERE id = ANY (ARRAY(
    SELECT id FROM {outbox}
    WHERE {has come due} AND claim IS NULL AND {topic is allowed}
    ORDER BY coalesce(retry_at, deliver_after)
    LIMIT $1::integer
    FOR NO KEY UPDATE SKIP LOCKED
))`

// readClaimedSQL finds rows by address, which is much cheaper than by ID.
const readClaimedSQL = `
SELECT ` + messageColumns + `, cleared
FROM {outbox}
WHERE ctid = ANY ((SELECT addresses FROM {claims} WHERE token = $1::uuid)::tid[]) AND claim = $1::uuid`
