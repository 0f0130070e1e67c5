package postgres

import (
	"context"
	"math"
	"sync"

	"github.com/jackc/pgx/v5"
)

// The shelf's index is by topic. Were a claim to step through it, a dead route with
// ten thousand topics would slow every healthy claim. So the store remembers which
// topics are there, and claims look only at those that they may take.
//
// It learns of what another process shelves from a glance with every claim, and from
// a survey with every RecoverStuck. Neither order nor ownership depends on this.

// shelvedTopic says roughly where a topic's shelved messages lie.
type shelvedTopic struct {
	name  string
	first place
	// newest is the highest seq that this process has shelved, if any.
	newest int64
}

// shelfDirectory lists the topics that may have shelved messages.
type shelfDirectory struct {
	mu     sync.Mutex
	topics map[string]shelvedTopic

	paused       map[string]bool
	pausedDigest string

	// complete says that a survey has reached the end since the list was last found wanting.
	complete bool
	// surveyedUpTo is the topic after which the survey goes on.
	surveyedUpTo string
	// emptyFor is an ordinary claim's filter that allows none of the topics.
	emptyFor *topicFilter
}

// allowedBy returns the topics that a claim may take from, in no order.
func (d *shelfDirectory) allowedBy(filter topicFilter) (allowed []shelvedTopic) {
	d.mu.Lock()
	defer d.mu.Unlock()
	ordinary := filter.only == nil
	if len(d.topics) == 0 || ordinary && d.emptyFor != nil && d.emptyFor.sameSkips(filter) {
		return nil
	}
	allows := filter.matcher()
	for name, topic := range d.topics {
		if allows(name) && !d.paused[name] {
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
	if d.topics == nil {
		d.topics = map[string]shelvedTopic{}
	}
	for _, topic := range topics {
		known, ok := d.topics[topic.name]
		if !ok {
			d.emptyFor = nil
		} else if !exact && known.first.compare(topic.first) < 0 {
			topic.first = known.first
		}
		topic.newest = max(topic.newest, known.newest)
		d.topics[topic.name] = topic
	}
}

func (d *shelfDirectory) locked(work func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	work()
}

// doubt has the next claim begin with a whole survey.
func (d *shelfDirectory) doubt() {
	d.locked(func() { d.complete, d.surveyedUpTo = false, "" })
}

func (d *shelfDirectory) isComplete() (complete bool) {
	d.locked(func() { complete = d.complete })
	return complete
}

func (d *shelfDirectory) anyPaused() (paused bool) {
	d.locked(func() { paused = len(d.paused) > 0 })
	return paused
}

func collectShelved(rows pgx.Rows) ([]shelvedTopic, error) {
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (topic shelvedTopic, err error) {
		err = row.Scan(&topic.name, &topic.first.priority, &topic.first.seq, &topic.newest)
		return topic, err
	})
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
SELECT topic, priority, seq, 0 FROM shelf LIMIT $2::integer`

// queueSurvey reads the next sweepStep of the shelf's topics.
func (s *table) queueSurvey(batch *pgx.Batch) {
	d := &s.shelf
	var after string
	d.locked(func() { after = d.surveyedUpTo })
	batch.Queue(s.names.sql(surveySQL), after, sweepStep).Query(func(rows pgx.Rows) error {
		topics, err := collectShelved(rows)
		if err != nil {
			return err
		}
		d.add(topics, true)
		d.locked(func() {
			switch {
			case d.surveyedUpTo != after: // Another call got there first, or the survey began again.
			case len(topics) == sweepStep:
				d.surveyedUpTo = topics[sweepStep-1].name
			default:
				d.complete, d.surveyedUpTo = true, ""
			}
		})
		return nil
	})
}

// glanceSQL returns the shelf's first and last topics, and the paused topics unless
// their digest is still $1.
const glanceSQL = `
SELECT first, CASE WHEN first IS NOT NULL THEN (SELECT topic FROM {outbox} WHERE state = 'shelved' ORDER BY topic DESC LIMIT 1) END,
       digest, CASE WHEN digest <> $1::text THEN ARRAY(SELECT topic FROM {paused}) END
FROM (
    SELECT (SELECT topic FROM {outbox} WHERE state = 'shelved' ORDER BY topic LIMIT 1) AS first,
           coalesce(sum(hashtextextended(topic, 0))::text, '') AS digest
    FROM {paused}
) AS glance`

// queueGlance sets outdated if the directory has missed something.
func (s *table) queueGlance(batch *pgx.Batch, outdated *bool) {
	d := &s.shelf
	var known string
	d.locked(func() { known = d.pausedDigest })
	batch.Queue(s.names.sql(glanceSQL), known).QueryRow(func(row pgx.Row) error {
		var (
			first, last *string
			digest      string
			paused      []string
		)
		if err := row.Scan(&first, &last, &digest, &paused); err != nil {
			return err
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		if digest != known {
			d.paused, d.pausedDigest, d.emptyFor, *outdated = make(map[string]bool, len(paused)), digest, nil, true
			for _, topic := range paused {
				d.paused[topic] = true
			}
			s.backToTheFront() // Only this glance sees the change, and it may be a probe's or a survey's.
		}
		for _, end := range []*string{first, last} {
			if end != nil && *end != "" && d.topics[*end].name == "" && d.complete {
				d.complete, d.surveyedUpTo, *outdated = false, "", true
			}
		}
		return nil
	})
}

// refreshSQL leaves out the topics that have left the shelf. One whose messages are
// all in claims stays, in the last place, since they may be given back.
const refreshSQL = `
SELECT name, coalesce(first.priority, -32768), coalesce(first.seq, $2::bigint), 0
FROM unnest($1::text[]) AS name
LEFT JOIN LATERAL (
    SELECT priority, seq FROM {outbox} WHERE state = 'shelved' AND topic = name AND claim IS NULL ORDER BY priority DESC, seq LIMIT 1
) AS first ON true
WHERE first.seq IS NOT NULL OR (SELECT true FROM {outbox} WHERE state = 'shelved' AND topic = name ORDER BY priority DESC, seq LIMIT 1)`

// queueRefresh reads again where the topics begin.
func (s *table) queueRefresh(batch *pgx.Batch, names []string) {
	if len(names) == 0 {
		return
	}
	batch.Queue(s.names.sql(refreshSQL), names, int64(math.MaxInt64)).Query(func(rows pgx.Rows) error {
		topics, err := collectShelved(rows)
		if err != nil {
			return err
		}
		left := make(map[string]bool, len(topics))
		for _, topic := range topics {
			left[topic.name] = true
		}
		s.shelf.add(topics, true)
		s.shelf.locked(func() {
			for _, name := range names {
				if !left[name] {
					delete(s.shelf.topics, name)
				}
			}
		})
		return nil
	})
}

func (s *table) refresh(ctx context.Context, names []string) error {
	if len(names) == 0 {
		return nil
	}
	return s.transact(ctx, func(batch *pgx.Batch) { s.queueRefresh(batch, names) })
}
