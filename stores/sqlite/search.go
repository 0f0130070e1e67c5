package sqlite

import (
	"maps"
	"math"
	"slices"
)

const (
	readySQL          = selectCandidatesSQL + "{outbox} AS message INDEXED BY {ready index} WHERE {is ready}"
	readyFrontSQL     = readySQL + " ORDER BY priority DESC, seq"
	restOfPrioritySQL = readySQL + " AND priority = ?2 AND seq > ?3 ORDER BY seq"
	belowPrioritySQL  = readySQL + " AND priority < ?2 ORDER BY priority DESC, seq"

	// skimSQL returns the seq, from ?2 to ?3, up to which all of the priority ?1 is blocked
	// or on the topics ?4.
	skimSQL = `
SELECT coalesce((
    SELECT seq - 1 FROM {outbox} AS message INDEXED BY {ready index}
    WHERE {is ready} AND priority = ?1 AND seq > ?2 AND seq <= ?3
      AND topic NOT IN (SELECT value FROM json_each(?4)) AND ` + previousSQL + ` IS NULL
    ORDER BY seq LIMIT 1
), max(?2, min(?3, coalesce((SELECT max(seq) FROM {outbox}), 0))))`

	// These two are not in the order of rank. Both are given the suspect gap as ?2.
	fromDueSQL      = "{outbox} AS message INDEXED BY {timed index} WHERE {is timed} AND coalesce(retry_at, deliver_after) <= {now}"
	fromIsolatedSQL = "{outbox} AS message INDEXED BY {isolated index} WHERE state = 'isolated' AND started - finished < ?2"
	dueSQL          = selectCandidatesSQL + fromDueSQL + " ORDER BY coalesce(retry_at, deliver_after)"
	isolatedSQL     = selectCandidatesSQL + fromIsolatedSQL

	// surveySQL saves compiling the queries that would find nothing.
	surveySQL = `
SELECT EXISTS (SELECT 1 FROM {outbox} INDEXED BY {ready index} WHERE {is ready}),
       EXISTS (SELECT 1 FROM ` + fromDueSQL + `),
       EXISTS (SELECT 1 FROM ` + fromIsolatedSQL + `),
       EXISTS (SELECT 1 FROM {paused}), ` + repairsSQL

	// recentSQL lists the last rows, and says of each whether it is first in line and has yet to fail.
	recentSQL = `
SELECT seq, topic, iif(state IN ('new', 'ready', 'shelved') AND retry_at IS NULL, ` + previousSQL + ` IS NULL, false)
FROM {outbox} AS message NOT INDEXED ORDER BY seq DESC LIMIT 1000`
)

// search passes a view's best candidates to a choice, from every index that can hold one. Messages
// are claimed from their own index, so those that are left are not rewritten.
type search struct {
	*choice

	view                          *view
	hasReady, hasDue, hasIsolated bool

	walked     []rank         // What the walk of the ready index passed over.
	unfinished bool           // The walk stopped, after passing over as many as it may.
	cutShort   []string       // The other queries that stopped for that reason.
	gone       map[int64]bool // The bookmark's exceptions that are no longer candidates.
	overdue    []move         // What the ready index should have, since too many are due to compare.
}

func (s *search) run() {
	if s.req.Limit > 1 { // Otherwise no follower could join.
		s.horizon = s.view.horizon()
	}
	if s.req.Newest && s.trial {
		if s.findNewest(); s.full {
			return
		}
	}
	s.readUnranked()
	s.leadToExceptions(s.view.exceptions)
	s.leadToShelves(s.view.shelvesByRank())
	if s.walkReady(); !s.unfinished || len(s.places) > 0 {
		s.followLeads(nil)
	}
}

// findNewest tries the table's last rows, and then the last that this store shelved, which
// other routes' messages may have buried.
func (s *search) findNewest() {
	var (
		seq   int64
		topic string
		fresh bool
	)
	for range s.db.rows(recentSQL, nil, &seq, &topic, &fresh) {
		if fresh && s.allows(topic) && s.considerSeq(seq) && s.full {
			return
		}
	}
	if last := s.view.lastShelved(); last != nil && s.db.err == nil {
		s.considerSeq(last.newest)
		last.newest = 0
	}
}

// readUnranked offers what has come due, and what was isolated by a claim with a lower
// suspect gap.
func (s *search) readUnranked() {
	wanted := max(s.req.Limit, fewRows)
	if s.hasIsolated {
		s.offerFirst(isolatedSQL, wanted)
	}
	if !s.hasDue {
		return
	}
	if s.view.setsAside() && !s.trial {
		wanted = max(wanted, sortStep)
	}
	before := len(s.passed)
	if offered := s.offerFirst(dueSQL, wanted); len(offered) >= fewRows {
		s.overdue = offered
	}
	if len(s.passed)-before < fewRows {
		// They stay where they are, or each probe's message would be set aside again.
		s.passed = s.passed[:before]
	}
}

// offerFirst offers the first of a query's candidates that can go, and returns the moves
// that would make them ready.
func (s *search) offerFirst(template string, wanted int) (offered []move) {
	passed := 0
	for m := range s.candidates(template, s.req.SuspectGap) {
		if s.passOver(m) {
			if passed++; passed < sortStep {
				continue
			}
			s.cutShort = append(s.cutShort, template)
			break
		}
		if s.req.Newest { // Any that has not failed is a better probe.
			s.offer(rank{math.MinInt64, -m.seq}, m)
		} else {
			s.offer(m.rank, m)
		}
		if offered = append(offered, move{m, "ready"}); len(offered) == wanted {
			break
		}
	}
	return offered
}

// leadToExceptions reads each of a bookmark's exceptions only when the search reaches its rank.
func (s *search) leadToExceptions(exceptions []rank) {
	if len(exceptions) == 0 {
		return
	}
	s.addLead(exceptions[0], func() {
		s.leadToExceptions(exceptions[1:])
		if seq := exceptions[0].seq; !s.took(seq) {
			s.gone[seq] = !s.considerSeq(seq)
		}
	})
}

// walkReady goes down the ready index, and jumps over what the view has bookmarked.
func (s *search) walkReady() {
	template, args := readyFrontSQL, []any(nil)
	for s.hasReady {
		var jump []any
		for m := range s.candidates(template, args...) {
			if s.view.hides(m.rank) {
				jump = []any{m.priority, s.view.marks[m.priority]}
				break
			}
			if !s.considerInTurn(m) {
				return
			}
			if !s.took(m.seq) && m.priority != oddPriority {
				s.walked = append(s.walked, m.rank)
			}
			if s.unfinished = len(s.walked) >= sortStep; s.unfinished {
				return
			}
		}
		switch {
		case jump != nil:
			template, args = restOfPrioritySQL, jump
		case template == restOfPrioritySQL:
			template, args = belowPrioritySQL, args[:1]
		default:
			return
		}
	}
}

// skim returns how far beyond a place in the ready index there is nothing but more of what
// the view's bookmark hides. That is several times faster than reading each candidate.
func (s *search) skim(from rank, most int64) int64 {
	var topics []string
	if len(s.view.topics) <= skimStep { // Or the list would cost more than it saved.
		topics = slices.Collect(maps.Keys(s.view.topics))
	}
	s.db.scan(skimSQL, []any{from.priority, from.seq, from.seq + most, jsonList(topics)}, &from.seq)
	return from.seq
}

// remember has the view keep what was learnt. With bookmark, later searches jump over
// what this one walked past.
func (s *search) remember(bookmark bool) {
	if bookmark {
		for _, r := range s.walked {
			s.view.marks[r.priority] = r.seq
		}
	}
	for _, m := range s.passed {
		s.gone[m.seq] = true
		s.view.notePassed(m)
	}
	s.view.exceptions = slices.DeleteFunc(s.view.exceptions, func(r rank) bool { return s.gone[r.seq] || !s.trial && s.took(r.seq) })
	s.view.dueWasCutShort = slices.Contains(s.cutShort, dueSQL)
}
