package postgres

import "fmt"

// readOnSQL reads some messages of an index whose last columns are priority DESC and
// seq, after a place. No one comparison can say that, since their directions differ.
func readOnSQL(condition, priority, seq, limit string) string {
	const part = "(SELECT id, priority, seq, {key} AS key FROM {outbox} WHERE %s AND " + isWantedSQL + " AND %s ORDER BY priority DESC, seq LIMIT %s)"
	return "(" + fmt.Sprintf(part, condition, "priority = "+priority+" AND seq > "+seq, limit) +
		"\n     UNION ALL " + fmt.Sprintf(part, condition, "priority < "+priority, limit) + " LIMIT " + limit + ")"
}

const isWantedSQL = "claim IS NULL AND {suspicion} < $1::integer AND id NOT IN (SELECT unnest($2::text[]))"

// searchSQL takes one step along every lane. Its arguments: $1 suspect gap, $2 IDs to
// pass over, $3 IDs to return, $4 step, $5 and $6 the ready lane's place, $7 step for
// each shelved topic, $8 to $10 those topics and their places.
var searchSQL = `
WITH seen AS MATERIALIZED (
    SELECT 0 AS lane, * FROM ` + readOnSQL("{is ready} AND {topic is allowed}", "$5::integer", "$6::bigint", "$4::integer") + ` AS ready
    UNION ALL (
        SELECT -1, id, priority, seq, {key} FROM {outbox}
        WHERE {has come due} AND {topic is allowed} AND ` + isWantedSQL + `
        ORDER BY coalesce(retry_at, deliver_after)
        LIMIT $4::integer
    )
    UNION ALL
    SELECT lane.number::integer, shelved.*
    FROM unnest($8::text[], $9::integer[], $10::bigint[]) WITH ORDINALITY AS lane (name, last_priority, last_seq, number),
    LATERAL ` + readOnSQL("state = 'shelved' AND topic = lane.name", "lane.last_priority", "lane.last_seq", "$7::integer") + ` AS shelved
    WHERE lane.name NOT IN (SELECT topic FROM {paused})
), blocked AS MATERIALIZED (
    -- One look at each key, however many of its messages were seen.
    SELECT line.*, earlier.stalled
    FROM (SELECT key, min(seq) AS first, count(*) AS length FROM seen WHERE key IS NOT NULL GROUP BY key) AS line,
    LATERAL (
        SELECT claim IS NULL OR {claimed long ago} AS stalled FROM {outbox}
        WHERE {is in line} AND ordering_key = line.key AND seq < line.first
        ORDER BY seq
        LIMIT 1
    ) AS earlier
), picked AS MATERIALIZED (
    -- As in a claim, a message ranks no higher than those before it on its key.
    SELECT *, CASE WHEN key IS NULL THEN priority ELSE min(priority) OVER (PARTITION BY key ORDER BY seq) END AS rank
    FROM seen
    WHERE key IS NULL OR key NOT IN (SELECT unnest(ARRAY(SELECT key FROM blocked)))
    ORDER BY rank DESC, seq
    LIMIT $3::integer
), room AS MATERIALIZED (
    SELECT $3::integer - count(*) AS spare, greatest(count(DISTINCT key), 1) AS keys FROM picked
), follower AS (
    -- What is parked behind those fills the batch.
    SELECT next.id
    FROM (SELECT DISTINCT key FROM picked WHERE key IS NOT NULL) AS line,
    LATERAL (
        SELECT id FROM {outbox} WHERE state = 'parked' AND ordering_key = line.key ORDER BY seq LIMIT (SELECT (spare + keys - 1) / keys FROM room)
    ) AS next
    LIMIT (SELECT spare FROM room)
), progress AS MATERIALIZED (
    SELECT lane, (-last[1])::integer AS priority, last[2] AS seq, length = CASE WHEN lane > 0 THEN $7::integer ELSE $4::integer END AS has_more
    FROM (SELECT lane, max(ARRAY[-priority::bigint, seq]) AS last, count(*) AS length FROM seen GROUP BY lane) AS lanes
)
SELECT ARRAY(SELECT id FROM picked UNION ALL SELECT id FROM follower), onward.*, rest.*, crowding.*, EXISTS (TABLE blocked)
FROM (SELECT coalesce(max(rank), (SELECT priority FROM progress WHERE lane = 0), 0),
             coalesce(min(seq), (SELECT seq + 1 FROM progress WHERE lane = 0), 0) FROM picked) AS onward,
     (SELECT array_agg(lane), array_agg(priority), array_agg(seq) FROM progress WHERE has_more) AS rest,
     (SELECT array_agg(key), array_agg(first), bool_or(stalled) IS TRUE
      FROM (SELECT * FROM blocked WHERE stalled OR length >= 16 LIMIT 4000) AS worth_parking) AS crowding`

// newestSQL reads the ends of the lanes, and goes from each message to the first on its
// key. Its arguments: $1 suspect gap, $2 messages of each priority that is ready, $3
// messages of each shelved topic, $4 and $5 those topics and their highest priorities.
const newestSQL = `
WITH RECURSIVE level (priority) AS (
    (SELECT priority FROM {outbox} WHERE {is ready} ORDER BY priority DESC LIMIT 1)
    UNION ALL
    SELECT (SELECT priority FROM {outbox} WHERE {is ready} AND priority < level.priority ORDER BY priority DESC LIMIT 1)
    FROM level WHERE priority IS NOT NULL
), recent AS (
    SELECT tail.* FROM (SELECT priority FROM level LIMIT 8) AS highest, LATERAL (
        SELECT id, {key} AS key FROM {outbox}
        WHERE {is ready} AND priority = highest.priority AND claim IS NULL AND {topic is allowed}
        ORDER BY seq DESC
        LIMIT $2::integer
    ) AS tail
    UNION ALL
    SELECT tail.* FROM unnest($4::text[], $5::integer[]) AS lane (name, highest), LATERAL (
        (SELECT id, {key} FROM {outbox} WHERE state = 'shelved' AND topic = lane.name AND priority = lane.highest
         ORDER BY priority, seq DESC LIMIT $3::integer)
        UNION ALL
        (SELECT id, {key} FROM {outbox} WHERE state = 'shelved' AND topic = lane.name AND priority < lane.highest
         ORDER BY priority, seq DESC LIMIT $3::integer)
    ) AS tail
)
SELECT ARRAY(
    SELECT id FROM {outbox}
    WHERE id = ANY (ARRAY(
        SELECT coalesce((SELECT id FROM {outbox} WHERE {is in line} AND ordering_key = recent.key ORDER BY seq LIMIT 1), id) FROM recent
    )) AND claim IS NULL AND {suspicion} < $1::integer AND {topic is allowed} AND ` + isDueSQL + `
    ORDER BY finished, seq DESC
    LIMIT 1
)`
