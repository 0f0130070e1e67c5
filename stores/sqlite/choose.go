package sqlite

import (
	"cmp"
	"database/sql"
	"iter"
	"math"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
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

// rules say which candidates a request may take.
type rules struct {
	req     evtoutbox.ClaimRequest // It skips what is paused too.
	allowed func(id, topic string, suspicion int) bool
}

func newRules(req evtoutbox.ClaimRequest, paused []string) rules {
	req = storekit.WithPauses(req, paused)
	// The queries filter by ID, and obstacle checks for suspects.
	topics := evtoutbox.ClaimRequest{SkipTopics: req.SkipTopics, SkipPatterns: req.SkipPatterns, Only: req.Only}
	return rules{req, storekit.Allowed(topics.WithDefaults(), nil)}
}

func (r *rules) allows(topic string) bool { return r.allowed("", topic, 0) }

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

// candidateSQL reads one message by seq, whether or not it was set aside.
const candidateSQL = selectCandidatesSQL + `{outbox} AS message
WHERE seq = ?2 AND ({is ready} OR state IN ('parked', 'shelved', 'isolated') OR {is timed} AND coalesce(retry_at, deliver_after) <= {now})`

// lineSQL lists a key's line from the seq ?2 on.
const lineSQL = selectCandidatesSQL + `{outbox} AS message INDEXED BY {line index}
WHERE {is in line} AND ordering_key = (SELECT ordering_key FROM {outbox} WHERE seq = ?2) AND seq >= ?2
ORDER BY seq`

// choice picks the messages of one claim from the candidates that it is given. Under the write
// lock nothing changes while it looks. Without the lock it is a trial, which only finds out
// whether there is work.
type choice struct {
	rules

	db      *session
	trial   bool
	horizon any // As hiddenNextSQL takes it.

	places map[int64]int // The place in the batch of each message taken, by seq.
	runs   map[int64]int // For those that a follower may join, how many of the key have been taken.
	bytes  int
	full   bool

	passed  []move              // Those that cannot go.
	blocked map[int64]candidate // Those that have been read and are not first in line, by whom they wait for.
	leads   []lead              // The best is last.
}

// move is a message and the state that it belongs in.
type move struct {
	candidate

	to string
}

// lead is a deferred read. It runs when the search reaches its rank, and yields candidates that
// rank no higher.
type lead struct {
	rank

	follow func()
}

func newChoice(db *session, r rules, trial bool) *choice {
	if trial {
		r.req.Limit = 1
	}
	return &choice{rules: r, db: db, trial: trial, places: map[int64]int{}, runs: map[int64]int{}, blocked: map[int64]candidate{}}
}

// candidates runs a query that begins with selectCandidatesSQL, with arguments from ?2 on.
func (c *choice) candidates(template string, args ...any) iter.Seq[candidate] {
	return func(yield func(candidate) bool) {
		var m candidate
		targets := []any{&m.priority, &m.seq, &m.state, &m.topic, &m.hasFailed, &m.gap, &m.cleared, &m.size, &m.previous, &m.hiddenNext}
		c.db.rows(template, append([]any{c.horizon}, args...), targets...)(func() bool { return yield(m) })
	}
}

// considerInTurn merges a query's candidates, which must come best first, with the leads.
// It reports whether the batch has room for more.
func (c *choice) considerInTurn(m candidate) bool {
	c.followLeads(&m.rank)
	c.consider(m)
	return !c.full
}

func (c *choice) addLead(at rank, follow func()) {
	place, _ := slices.BinarySearchFunc(c.leads, at, func(l lead, at rank) int { return at.compare(l.rank) })
	c.leads = slices.Insert(c.leads, place, lead{at, follow})
}

// offer has a candidate considered when its rank comes up.
func (c *choice) offer(at rank, m candidate) { c.addLead(at, func() { c.consider(m) }) }

// followLeads runs the leads that outrank the rival, or all of them if the rival is nil.
func (c *choice) followLeads(rival *rank) {
	for len(c.leads) > 0 && !c.full && c.db.err == nil {
		best := c.leads[len(c.leads)-1]
		if rival != nil && rival.compare(best.rank) < 0 {
			return
		}
		c.leads = c.leads[:len(c.leads)-1]
		best.follow()
	}
}

func (c *choice) took(seq int64) bool {
	_, taken := c.places[seq]
	return taken
}

// consider takes a candidate if it can go and fits. It is safe to call twice for one message.
func (c *choice) consider(m candidate) {
	if c.full || c.took(m.seq) || c.passOver(m) {
		return
	}
	if c.full = len(c.places) > 0 && m.size > c.req.MaxBytes-c.bytes; c.full {
		return
	}
	c.places[m.seq] = len(c.places)
	c.bytes += m.size
	c.full = len(c.places) == c.req.Limit

	// A message that has failed may well fail again. Its followers would then be claimed,
	// released and parked at every retry.
	if m.hasFailed && len(c.req.IDs) == 0 {
		return
	}
	c.runs[m.seq] = c.runs[m.previous.Int64] + 1

	// The next on its key may now go too. Unless it is one of these, the walk will come to it.
	if follower, passed := c.blocked[m.seq]; passed {
		c.offer(follower.rank, follower)
	} else if m.hiddenNext.Valid {
		// Until it is read, it is taken to have the same priority.
		next, count := rank{m.priority, m.hiddenNext.Int64}, c.runs[m.seq]
		c.addLead(next, func() { c.readFollowers(next.seq, count) })
	}
}

// readFollowers reads count messages of a key. It offers the first, and keeps the others until
// their turn. The count is the number already taken from the key, so that a long run takes few
// queries.
func (c *choice) readFollowers(first int64, count int) {
	for m := range c.candidates(lineSQL, first) {
		switch {
		case m.seq == first:
			c.offer(m.rank, m)
		case m.state == "parked" || m.isInReadyIndex():
			c.blocked[m.previous.Int64] = m
		default:
			return
		}
		if count--; count == 0 {
			return
		}
	}
}

// passOver notes a candidate that cannot go, and reports whether it is one.
func (c *choice) passOver(m candidate) bool {
	to := c.obstacle(m, c.runs[m.previous.Int64] > 0)
	if to != "" {
		c.passed = append(c.passed, move{m, to})
	}
	if to == "parked" && c.req.Limit > 1 {
		c.blocked[m.previous.Int64] = m
	}
	return to != ""
}

// considerSeq reports whether the message is still a candidate.
func (c *choice) considerSeq(seq int64) (found bool) {
	for m := range c.candidates(candidateSQL, seq) {
		found = true
		c.consider(m)
	}
	return found
}
