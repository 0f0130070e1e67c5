package postgres

import (
	"context"
	"math"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// The shelf is the set of shelved messages, and its index is by topic. If a claim stepped through that
// index, a dead route with ten thousand topics would slow every healthy claim. So the store remembers
// which topics are shelved, and claims look only at those that they may take.
//
// The store learns what other processes have shelved from a quick check with each claim, and from a
// survey in each RecoverStuck. Neither order nor ownership depends on this.

// shelvedTopic says roughly where a topic's shelved messages lie.
type shelvedTopic struct {
	name  string
	first place
	// newest is the highest seq that this process has shelved, if any.
	newest int64
	// gone says that a refresh found no shelved message on the topic.
	gone bool
}

func scanShelved(row pgx.CollectableRow) (topic shelvedTopic, err error) {
	err = row.Scan(&topic.name, &topic.first.priority, &topic.first.seq, &topic.newest, &topic.gone)
	return topic, err
}

// shelfDirectory lists the topics that may have shelved messages.
type shelfDirectory struct {
	mu     sync.Mutex
	topics map[string]shelvedTopic

	paused       []string
	pausedDigest string

	// complete says that a survey has reached the end since the list was last invalidated.
	complete bool
	// surveyedUpTo is the topic after which the survey goes on.
	surveyedUpTo string
	// emptyFor is an ordinary claim's filter that allows none of the topics.
	emptyFor *topicFilter
}

func (d *shelfDirectory) locked(work func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	work()
}

// allowedBy returns the topics that a claim may take from, in no order.
func (d *shelfDirectory) allowedBy(req evtoutbox.ClaimRequest, filter topicFilter) (allowed []shelvedTopic) {
	d.mu.Lock()
	defer d.mu.Unlock()
	ordinary := filter.only == nil
	if len(d.topics) == 0 || ordinary && d.emptyFor != nil && d.emptyFor.sameSkips(filter) {
		return nil
	}
	allows := storekit.Allowed(req, d.paused)
	for name, topic := range d.topics {
		if allows("", name, 0) {
			allowed = append(allowed, topic)
		}
	}
	if ordinary && len(allowed) == 0 {
		d.emptyFor = &filter
	}
	return allowed
}

// add notes topics. With exact, what is known of their first messages is replaced.
func (d *shelfDirectory) add(topics []shelvedTopic, exact bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, topic := range topics {
		known, ok := d.topics[topic.name]
		switch {
		case topic.gone || topic.name == "":
			delete(d.topics, topic.name)
			continue
		case !ok:
			d.emptyFor = nil
		case !exact && known.first.compare(topic.first) < 0:
			topic.first = known.first
		}
		topic.newest = max(topic.newest, known.newest)
		d.topics[topic.name] = topic
	}
}

// invalidate makes the next claim begin with a whole survey.
func (d *shelfDirectory) invalidate() {
	d.locked(func() { d.complete, d.surveyedUpTo = false, "" })
}

// passesOver reports whether a claim with the filter rules any topic out.
func (s *table) passesOver(filter topicFilter) (paused bool) {
	s.shelf.locked(func() { paused = len(s.shelf.paused) > 0 })
	return paused || len(filter.skipTopics)+len(filter.skipPatterns) > 0
}

// frontSQL is the first $1 messages that are ready, and as many that have come due.
const frontSQL = `(
    (SELECT id, topic FROM {outbox} WHERE {is ready} AND {above the ready floor} AND claim IS NULL ORDER BY priority DESC, seq LIMIT $1::integer)
    UNION ALL
    (SELECT id, topic FROM {outbox} WHERE {has come due} AND claim IS NULL ORDER BY coalesce(retry_at, deliver_after) LIMIT $1::integer)
) AS front`

// isCrowdedSQL returns a row if the claim $2 took nothing although $1 messages are ready or due.
const isCrowdedSQL = `
SELECT true WHERE CASE WHEN EXISTS (SELECT FROM {claims} WHERE token = $2::uuid) THEN false
                       ELSE (SELECT count(*) >= $1::integer FROM ` + frontSQL + `) END`

// shelveSQL sets aside the skipped among the first $1 messages, if there are $2 of them.
// Looking only at the front keeps it cheap when the backlog is on other topics.
//
// A message that has another before it on its key is parked instead, under the same lock as in
// parkSQL. If it were shelved, probes would have to read past it or move it a second time.
const shelveSQL = `
WITH skipped AS MATERIALIZED (
    SELECT id FROM ` + frontSQL + `
    -- A bad row with no topic would never be found on the shelf.
    WHERE NOT {topic is allowed} AND topic <> ''
), crowd AS MATERIALIZED (
    SELECT id, (
        SELECT true FROM {outbox}
        WHERE {is in line} AND ordering_key = message.key AND seq < message.seq AND {above the floor of message.key}
        ORDER BY seq
        LIMIT 1
        FOR SHARE SKIP LOCKED
    ) IS TRUE AS follows
    FROM (
        SELECT id, seq, {key} AS key FROM {outbox}
        WHERE id = ANY (ARRAY(SELECT id FROM skipped)) AND (SELECT count(*) >= $2::integer FROM skipped)
          AND claim IS NULL AND (state IN ('new', 'ready', 'waiting') AND ` + isDueSQL + `) IS TRUE
        FOR NO KEY UPDATE SKIP LOCKED
    ) AS message
), moved AS (
    UPDATE {outbox} SET state = CASE WHEN id IN (SELECT unnest(ARRAY(SELECT id FROM crowd WHERE follows))) THEN 'parked' ELSE 'shelved' END
    WHERE id = ANY (ARRAY(SELECT id FROM crowd))
    RETURNING state, topic, priority, seq
)
-- The parked come as one row with no topic.
SELECT CASE state WHEN 'shelved' THEN topic ELSE '' END, max(priority), min(seq), max(seq), false FROM moved GROUP BY 1`

func (s *table) shelve(ctx context.Context) (moved bool, _ error) {
	skips := s.skipTracker.skips.Load()
	if skips == nil || !s.passesOver(*skips) {
		return false, nil
	}
	var topics []shelvedTopic
	err := s.transact(ctx, func(t *trip) {
		t.skipStandby()
		t.queueFiltered(shelveSQL, *skips, setAsideStep, minToSetAside).Query(allInto(&topics, scanShelved))
	})
	if err != nil {
		s.shelf.invalidate() // It may have committed.
		return false, err
	}
	s.shelf.add(topics, false)
	return len(topics) > 0, nil
}

// surveySQL steps down the index from one topic to the next, after $1.
const surveySQL = `
WITH RECURSIVE shelf AS (
    (SELECT topic, priority, seq FROM {outbox} WHERE state = 'shelved' AND topic > $1::text ORDER BY topic, priority DESC, seq LIMIT 1)
    UNION ALL
    SELECT next.* FROM shelf, LATERAL (
        SELECT topic, priority, seq FROM {outbox} WHERE state = 'shelved' AND topic > shelf.topic ORDER BY topic, priority DESC, seq LIMIT 1
    ) AS next
)
SELECT topic, priority, seq, 0, false FROM shelf LIMIT $2::integer`

func (c *claim) surveyShelf(ctx context.Context) (err error) {
	for complete := false; err == nil; {
		if c.shelf.locked(func() { complete = c.shelf.complete }); complete || c.outOfTime(ctx) {
			break
		}
		err = c.transact(ctx, func(t *trip) {
			c.queueSurvey(t)
			c.queueShelfCheck(t)
		})
	}
	return err
}

// queueSurvey reads the next sweepStep of the shelf's topics.
func (s *table) queueSurvey(t *trip) {
	d := &s.shelf
	var after string
	d.locked(func() { after = d.surveyedUpTo })
	t.queue(surveySQL, after, sweepStep).Query(func(rows pgx.Rows) error {
		topics, err := pgx.CollectRows(rows, scanShelved)
		d.add(topics, true)
		d.locked(func() {
			switch {
			case err != nil:
			case d.surveyedUpTo != after: // Another call got there first, or the survey began again.
			case len(topics) == sweepStep:
				d.surveyedUpTo = topics[sweepStep-1].name
			default:
				d.complete, d.surveyedUpTo = true, ""
			}
		})
		return err
	})
}

// glanceSQL returns the shelf's first and last topics, and the paused topics unless
// their digest is still $1.
const glanceSQL = `
SELECT first, CASE WHEN first IS NOT NULL THEN (SELECT topic FROM {outbox} WHERE state = 'shelved' ORDER BY topic DESC LIMIT 1) END,
       digest, CASE WHEN digest <> $1::text THEN ARRAY(SELECT topic FROM {paused}) END
FROM (
    -- Under a floor this would step over every message that was ever shelved, so it is left to RecoverStuck.
    SELECT (SELECT topic FROM {outbox} WHERE state = 'shelved' AND NOT {there is a floor} ORDER BY topic LIMIT 1) AS first,
           coalesce(sum(hashtextextended(topic, 0))::text, '') AS digest
    FROM {paused}
) AS glance`

// queueShelfCheck finds out whether the directory has missed something.
func (c *claim) queueShelfCheck(t *trip) {
	d := &c.shelf
	var known string
	d.locked(func() { known = d.pausedDigest })
	t.queue(glanceSQL, known).QueryRow(func(row pgx.Row) error {
		var (
			first, last pgtype.Text
			digest      string
			paused      []string
		)
		if err := row.Scan(&first, &last, &digest, &paused); err != nil {
			return err
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		if digest != known {
			d.paused, d.pausedDigest, d.emptyFor, c.outdated = paused, digest, nil, true
			c.dropBookmark() // Only one check sees the change, and it may belong to a probe or a survey.
		}
		if d.complete && (d.topics[first.String].name != first.String || d.topics[last.String].name != last.String) {
			d.complete, d.surveyedUpTo, c.outdated = false, "", true
		}
		return nil
	})
}

// refreshSQL returns where each topic's shelved messages begin, and whether none is left. A topic
// whose messages are all claimed stays listed, in the last place, since they may be released.
const refreshSQL = `
SELECT name, coalesce(first.priority, -32768), coalesce(first.seq, $2::bigint), 0,
       first.seq IS NULL AND (SELECT true FROM {outbox} WHERE state = 'shelved' AND topic = name ORDER BY priority DESC, seq LIMIT 1) IS NULL
FROM unnest($1::text[]) AS name
LEFT JOIN LATERAL (
    SELECT priority, seq FROM {outbox} WHERE state = 'shelved' AND topic = name AND claim IS NULL ORDER BY priority DESC, seq LIMIT 1
) AS first ON true`

// queueRefresh reads again where the topics begin.
func (s *table) queueRefresh(t *trip, names []string) {
	if len(names) > 0 {
		t.queue(refreshSQL, names, int64(math.MaxInt64)).Query(func(rows pgx.Rows) error {
			topics, err := pgx.CollectRows(rows, scanShelved)
			s.shelf.add(topics, true)
			return err
		})
	}
}
