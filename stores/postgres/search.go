package postgres

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
)

// A search finds messages that the front of the ready index does not show: those on
// the shelf, behind blocked keys, or among other topics. It writes and locks nothing.
// What it finds is then claimed by ID, under all of a claim's rules.

const (
	maxSearchStep  = 32768 // Messages read from one index by one statement.
	maxSearchLanes = 2048  // Shelved topics read by one statement.
)

// lane is a shelved topic, and how far it has been read.
type lane struct {
	topic string
	after place
	// next is roughly where the lane's next message lies.
	next place
}

var beforeAll, afterAll = place{priority: math.MaxInt16 + 1}, place{priority: math.MinInt16 - 1}

// searchRound is the result of one searchSQL, which reads a step of each lane.
type searchRound struct {
	// ids can be claimed together.
	ids []string
	// onward is the place of the first of the ids. With no ids, it is the place after what was read of
	// the ready index.
	onward place

	// The lanes that have more, by number, and the last place read in each.
	numbers, priorities []int32
	seqs                []int64

	blocked blockedKeys
	// stalled says that some key is not moving, and anyBlocked that any message has to wait.
	stalled, anyBlocked bool
}

// The ready index and what has come due are read as lanes too. The topics count from one.
const readyLane, dueLane = 0, -1

// takeOnly is for a probe, or for a route that other claims skip.
func (c *claim) takeOnly(ctx context.Context, shelved []shelvedTopic) error {
	// A search claims parked messages directly, so only the first of each key has to be unparked.
	c.unparkStep, c.behindSkipped = 1, true
	if c.req.Newest {
		if err := c.takeNewest(ctx, shelved); err != nil || c.found() {
			return err
		}
	}
	return c.search(ctx, shelved)
}

// search reads ever longer steps until it has claimed something or read everything.
func (c *claim) search(ctx context.Context, shelved []shelvedTopic) error {
	var (
		ready    = beforeAll
		lanes    = column(shelved, func(t shelvedTopic) lane { return lane{topic: t.name, after: beforeAll, next: t.first} })
		lost     = []string{} // Another transaction had these locked.
		readPast = 0
	)
	for step := max(c.req.Limit, minWindow); ; {
		slices.SortFunc(lanes, func(a, b lane) int { return a.next.compare(b.next) })
		nearest := lanes[:min(len(lanes), step, maxSearchLanes)]
		topics := column(nearest, func(l lane) string { return l.topic })
		round, err := c.searchOnce(ctx, ready, nearest, step, lost)
		if err != nil {
			return err
		}
		if readPast >= manySkipped && round.onward.seq > 0 {
			c.bookmarkSkipped(round.onward)
		}
		if len(round.ids) > 0 {
			from := fromIDs(round.ids)
			from.afterwards = func(t *trip) { c.queueRefresh(t, topics) }
			_, err = c.take(ctx, from)
			if lost = append(lost, round.ids...); err != nil || c.found() || c.outOfTime(ctx) {
				return err
			}
			continue
		}
		if len(topics) > 0 {
			if err := c.transact(ctx, func(t *trip) { c.queueRefresh(t, topics) }); err != nil {
				return err
			}
		}
		if round.anyBlocked && len(round.blocked.keys) == 0 {
			return nil // These keys were claimed a moment ago, and will soon move or count as stalled.
		}

		// What has come due is read from its start each time, so only a longer step sees more.
		moreDue := step < maxSearchStep && slices.Contains(round.numbers, dueLane)
		if ready != afterAll && round.stalled && len(shelved) == 0 && c.req.Only == nil {
			readPast += step
		}
		ready, lanes = round.advance(nearest, lanes[len(nearest):])
		if ready == afterAll && len(lanes) == 0 && !moreDue || c.outOfTime(ctx) {
			return nil
		}
		step = max(step, min(8*step, maxSearchStep))
	}
}

// advance returns the lanes that are left to read after this round.
func (r searchRound) advance(read, unread []lane) (ready place, lanes []lane) {
	ready = afterAll
	for i, number := range r.numbers {
		last := place{priority: r.priorities[i], seq: r.seqs[i]}
		if number == readyLane {
			ready = last
		} else if number != dueLane {
			lanes = append(lanes, lane{topic: read[number-1].topic, after: last, next: last})
		}
	}
	return ready, append(lanes, unread...)
}

func (c *claim) searchOnce(ctx context.Context, ready place, lanes []lane, step int, lost []string) (round searchRound, err error) {
	err = c.transact(ctx, func(t *trip) {
		t.queueFiltered(searchSQL, c.filter, c.req.SuspectGap, lost, max(c.req.Limit, len(lost)), step, ready.priority, ready.seq,
			// Twice a lane's share, since topics are seldom even.
			min(step, 2*step/max(len(lanes), 1)),
			column(lanes, func(l lane) string { return l.topic }),
			column(lanes, func(l lane) int32 { return l.after.priority }),
			column(lanes, func(l lane) int64 { return l.after.seq }),
		).Query(into(&round.ids, &round.onward.priority, &round.onward.seq, &round.numbers, &round.priorities, &round.seqs,
			&round.blocked.keys, &round.blocked.seqs, &round.stalled, &round.anyBlocked))
		c.queueEmptyClaimChecks(t)
	})
	c.noteBlockedKeys(round.blocked)
	return round, err
}

// takeNewest looks at the keys of the newest messages, and claims the first message of one key. It
// prefers the least tried message, and then the newest.
func (c *claim) takeNewest(ctx context.Context, shelved []shelvedTopic) error {
	slices.SortFunc(shelved, func(a, b shelvedTopic) int {
		return cmp.Compare(max(b.newest, b.first.seq), max(a.newest, a.first.seq))
	})
	shelved = shelved[:min(len(shelved), minWindow)]
	var ids []string
	err := c.transact(ctx, func(t *trip) {
		t.queueFiltered(newestSQL, c.filter, c.req.SuspectGap, minWindow, minWindow/max(len(shelved), 1),
			column(shelved, func(t shelvedTopic) string { return t.name }),
			column(shelved, func(t shelvedTopic) int32 { return t.first.priority }),
		).Query(into(&ids))
	})
	if err == nil && len(ids) > 0 {
		_, err = c.take(ctx, fromIDs(ids))
	}
	return err
}

// readOnSQL reads the messages after a place, from an index whose last columns are priority DESC and
// seq. It needs two scans, since a row comparison cannot mix directions.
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
    SELECT 0 AS lane, * FROM ` + readOnSQL("{is ready} AND {above the ready floor} AND {topic is allowed}", "$5::integer", "$6::bigint", "$4::integer") + ` AS ready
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
    WHERE lane.name NOT IN (SELECT topic FROM {paused}) AND lane.name NOT LIKE ALL (` + pausedPatternsSQL + `)
), blocked AS MATERIALIZED (
    -- One look at each key, however many of its messages were seen.
    SELECT line.*, earlier.stalled
    FROM (SELECT key, min(seq) AS first, count(*) AS length FROM seen WHERE key IS NOT NULL GROUP BY key) AS line,
    LATERAL (
        SELECT claim IS NULL OR {claimed long ago} AS stalled FROM {outbox}
        WHERE {is in line} AND ordering_key = line.key AND seq < line.first AND {above the floor of line.key}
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
        SELECT id FROM {outbox} WHERE state = 'parked' AND ordering_key = line.key AND {above the floor of line.key}
        ORDER BY seq LIMIT (SELECT (spare + keys - 1) / keys FROM room)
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

// levelSQL is a WITH clause that steps down the priorities in the ready index.
const levelSQL = `level (priority) AS (
    (SELECT priority FROM {outbox} WHERE {is ready} ORDER BY priority DESC LIMIT 1)
    UNION ALL
    SELECT (SELECT priority FROM {outbox} WHERE {is ready} AND priority < level.priority ORDER BY priority DESC LIMIT 1)
    FROM level WHERE priority IS NOT NULL
)`

// newestSQL reads the ends of the lanes, and goes from each message to the first on its
// key. Its arguments: $1 suspect gap, $2 messages of each priority that is ready, $3
// messages of each shelved topic, $4 and $5 those topics and their highest priorities.
const newestSQL = `
WITH RECURSIVE ` + levelSQL + `, recent AS (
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
