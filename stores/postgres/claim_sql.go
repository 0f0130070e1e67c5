package postgres

import "strings"

// claimSQL takes a window of candidates, and claims those that have nothing
// before them on their keys except other candidates. Its arguments: $1 token,
// $2 lease, $3 window, $4 limit, $5 bytes, $6 topics to skip, $7 suspect gap.
// The source has any more.
const claimSQL = `
WITH skipped (topic) AS (
    SELECT unnest($6::text[]) UNION ALL SELECT topic FROM {paused}
), halt (copied) AS MATERIALIZED (
    SELECT EXISTS (SELECT FROM {copied} WHERE only_row)
), candidate AS MATERIALIZED (
    SELECT ctid AS address, seq, priority,
           CASE WHEN deliver_after IS NULL THEN nullif(ordering_key, '') END AS key,
           octet_length(id) + octet_length(topic) + octet_length(payload)
               + coalesce(octet_length(ordering_key), 0) + coalesce(octet_length(headers::text), 0) AS size
    FROM {outbox} AS message
    WHERE claim IS NULL AND NOT (SELECT copied FROM halt)
      AND topic NOT IN (SELECT topic FROM skipped)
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
        SELECT seq, CASE WHEN claim IS NOT NULL THEN claimed_at < now() - interval '500 milliseconds'
                         ELSE state NOT IN ('new', 'ready') OR priority < line.priority
                              OR started::bigint - finished >= $7::integer OR topic IN (SELECT topic FROM skipped)
                    END AS stalled
        FROM {outbox}
        WHERE {is in line} AND ordering_key = line.key AND seq < line.last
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
    UPDATE {outbox} SET claim = $1::uuid, claimed_at = now(), started = least(started, ` + counterCeilingSQL + `) + 1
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
    SELECT array_agg(key) AS keys, array_agg(seq) AS seqs
    FROM queue
    WHERE (SELECT sum(length) >= 16 FROM queue) AND (length >= 16 OR (SELECT stalled_keys FROM blocker) ? key)
)
SELECT cardinality(addresses), keys, seqs,
       (candidates = $3::integer AND lowest = highest) IS TRUE, coalesce(lowest, 0),
       coalesce(CASE WHEN cardinality(addresses) = candidates THEN last + 1 ELSE first END, 0), copied
FROM chosen, crowding, survey, halt`

// Where candidates come from.
const (
	fromReadySQL = `{is ready} AND started::bigint - finished < $7::integer`

	// A bookmark is $8 and $9. It gives way to anything of a higher priority.
	fromBookmarkSQL = fromReadySQL + ` AND priority = $8::smallint AND seq >= $9::bigint AND (
          SELECT true FROM {outbox}
          WHERE {is ready} AND priority > $8::smallint AND claim IS NULL
          ORDER BY priority DESC, seq LIMIT 1
      ) IS NULL`

	// The other two take IDs as $8, and read past parking and shelving, which only
	// steer discovery.
	isDueSQL = `state NOT IN ('published', 'abandoned') AND coalesce(retry_at, deliver_after, now()) <= now()`

	fromIDsSQL = `id = ANY ($8::text[]) AND started::bigint - finished < $7::integer AND ` + isDueSQL

	// Suspects are not parked, so the window must hold only heads of their keys.
	fromSuspectsSQL = `interrupted AND started::bigint - finished >= $7::integer AND ` + isDueSQL + `
      AND ($8::text[] IS NULL OR id = ANY ($8::text[]))
      AND (deliver_after IS NOT NULL OR (
          SELECT true FROM {outbox}
          WHERE {is in line} AND ordering_key = message.ordering_key AND seq < message.seq
          ORDER BY seq LIMIT 1
      ) IS NULL)`
)

var (
	claimReadySQL    = strings.Replace(claimSQL, "{source}", fromReadySQL, 1)
	claimBookmarkSQL = strings.Replace(claimSQL, "{source}", fromBookmarkSQL, 1)
	claimIDsSQL      = strings.Replace(claimSQL, "{source}", fromIDsSQL, 1)
	claimSuspectSQL  = strings.Replace(claimSQL, "{source}", fromSuspectsSQL, 1)
)

// readClaimedSQL finds rows by address, which is much cheaper than by ID.
const readClaimedSQL = `
SELECT ` + messageColumns + `
FROM {outbox}
WHERE ctid = ANY ((SELECT addresses FROM {claims} WHERE token = $1::uuid)::tid[]) AND claim = $1::uuid`
