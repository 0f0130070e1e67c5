package sqlite

import (
	"cmp"
	"database/sql"
	"math"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// previousSQL is the message just before this one in its key's line, if any.
const previousSQL = `CASE WHEN deliver_after IS NULL THEN (
    SELECT seq FROM {outbox} INDEXED BY {line index}
    WHERE {is in line} AND ordering_key = message.ordering_key AND seq < message.seq
    ORDER BY seq DESC LIMIT 1
) END`

// hiddenNextSQL is the message just after it, if a walk of the ready index may not come
// to that one: it was set aside, or is at most the bookmarked seq ?1. With a null there,
// it is not looked for.
const hiddenNextSQL = `CASE WHEN ?1 IS NOT NULL AND deliver_after IS NULL THEN (
    SELECT CASE WHEN state IN ('parked', 'shelved') OR seq <= ?1 AND {is ready} THEN seq END FROM {outbox} INDEXED BY {line index}
    WHERE {is in line} AND ordering_key = message.ordering_key AND seq > message.seq
    ORDER BY seq LIMIT 1
) END`

// oddPriority stands for a priority that an update by hand has made something other than
// an integer. It does not say where in an index the row is.
const oddPriority = 1 << 40

const (
	rankColumns = "iif(typeof(priority) = 'integer', priority, 1 << 40), seq"

	// Unlike length, octet_length does not read the value.
	selectCandidatesSQL = "SELECT " + rankColumns + `, state, topic, retry_at IS NOT NULL,
       coalesce(CAST(started - finished AS INTEGER), 0), ` + clearedColumn + `,
       octet_length(id) + octet_length(topic) + octet_length(payload)
           + coalesce(octet_length(ordering_key), 0) + coalesce(octet_length(headers), 0),
       ` + previousSQL + ", " + hiddenNextSQL + "\nFROM "
)

// rank is a place in the order in which claims take messages.
type rank struct{ priority, seq int64 }

var topRank = rank{math.MaxInt64, math.MinInt64}

// compare is negative if r goes first.
func (r rank) compare(other rank) int {
	return cmp.Or(cmp.Compare(other.priority, r.priority), cmp.Compare(r.seq, other.seq))
}

// candidate is a message that is unowned and due.
type candidate struct {
	rank

	state, topic         string
	hasFailed            bool
	gap, cleared, size   int
	previous, hiddenNext sql.NullInt64
}

// isInReadyIndex does not tell a new message that was scheduled from one that was not.
func (m *candidate) isInReadyIndex() bool { return m.state == "ready" || m.state == "new" }

// candidates runs a query that begins with selectCandidatesSQL.
func (db *session) candidates(template string, args []any, each func(candidate) error) error {
	var m candidate
	targets := []any{&m.priority, &m.seq, &m.state, &m.topic, &m.hasFailed, &m.gap, &m.cleared, &m.size, &m.previous, &m.hiddenNext}
	return db.query(template, args, targets, func() error { return each(m) })
}

// rules say which candidates a request may take.
type rules struct {
	req     evtoutbox.ClaimRequest // Its SkipTopics are in skipped, with the paused topics.
	skipped map[string]bool
}

func newRules(req evtoutbox.ClaimRequest, paused []string) rules {
	r := rules{req: req, skipped: make(map[string]bool, len(req.SkipTopics)+len(paused))}
	for _, topics := range [][]string{req.SkipTopics, paused} {
		for _, topic := range topics {
			r.skipped[topic] = true
		}
	}
	r.req.SkipTopics = nil
	return r
}

func (r *rules) allows(topic string) bool { return !r.skipped[topic] && r.req.AllowsTopic(topic) }

// obstacle returns the state that a candidate belongs in if it cannot go, and else "".
func (r *rules) obstacle(m candidate, followsTaken bool) string {
	switch {
	case m.previous.Valid && !followsTaken:
		return "parked"
	case !r.allows(m.topic):
		return "shelved"
	case m.gap-m.cleared >= r.req.SuspectGap && !r.req.Suspect:
		return "isolated"
	}
	return ""
}
