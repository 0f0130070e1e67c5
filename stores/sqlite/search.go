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

	shelfSQL = selectCandidatesSQL + `{outbox} AS message INDEXED BY {shelved index}
WHERE state = 'shelved' AND topic = ?2
ORDER BY priority DESC, seq LIMIT -1 OFFSET ?3`

	// recentSQL lists the last rows, and says of each whether it is first in line and has yet to fail.
	recentSQL = `
SELECT seq, topic, iif(state IN ('new', 'ready', 'shelved') AND retry_at IS NULL, ` + previousSQL + ` IS NULL, false)
FROM {outbox} AS message NOT INDEXED ORDER BY seq DESC LIMIT 1000`
)

// search shows a choice the best candidates of a view, wherever they are kept. It takes
// them from there, so what it leaves is not rewritten.
type search struct {
	*choice

	view                          *view
	hasReady, hasDue, hasIsolated bool

	walked     []rank         // What the walk of the ready index passed over.
	unfinished bool           // The walk stopped, after passing over as many as it may.
	crowded    []string       // The other queries that did.
	gone       map[int64]bool // The view's loose messages that are no longer candidates.
	overdue    []move         // What the ready index should have, since too many are due to compare.
}

func (s *search) run() error {
	if s.req.Limit > 1 { // Otherwise no follower could join.
		s.horizon = s.view.horizon()
	}
	if s.req.Newest && s.trial {
		if err := s.findNewest(); err != nil || s.full {
			return err
		}
	}
	if err := s.readUnranked(); err != nil {
		return err
	}
	s.leadToLoose(s.view.loose)
	s.leadToShelves(s.view.shelvesByRank())
	if err := s.walkReady(); err != nil || s.unfinished && len(s.places) == 0 {
		return err
	}
	return s.followLeads(nil)
}

// findNewest tries the table's last rows, and then the last that this store shelved, which
// other routes' messages may have buried.
func (s *search) findNewest() error {
	var (
		seq   int64
		topic string
		fresh bool
	)
	err := s.db.query(recentSQL, nil, []any{&seq, &topic, &fresh}, func() (err error) {
		if fresh && s.allows(topic) {
			_, err = s.considerSeq(seq)
		}
		if s.full {
			return errEnough
		}
		return err
	})
	if last := s.view.lastShelved(); err == nil && !s.full && last != nil {
		_, err = s.considerSeq(last.newest)
		last.newest = 0
	}
	return err
}

// readUnranked offers what has come due, and what was isolated by a claim with a lower
// suspect gap.
func (s *search) readUnranked() error {
	wanted := max(s.req.Limit, fewRows)
	if s.hasIsolated {
		if _, err := s.offerFirst(isolatedSQL, wanted); err != nil {
			return err
		}
	}
	if !s.hasDue {
		return nil
	}
	if s.view.sorts() && !s.trial {
		wanted = max(wanted, sortStep)
	}
	before := len(s.passed)
	offered, err := s.offerFirst(dueSQL, wanted)
	if len(offered) >= fewRows {
		for _, m := range offered {
			s.overdue = append(s.overdue, move{m, "ready"})
		}
	}
	if len(s.passed)-before < fewRows {
		// They stay where they are, or each probe's message would be set aside again.
		s.passed = s.passed[:before]
	}
	return err
}

// offerFirst offers the first of a query's candidates that can go.
func (s *search) offerFirst(template string, wanted int) (offered []candidate, err error) {
	passed := 0
	err = s.each(template, func(m candidate) error {
		if s.passOver(m) {
			if passed++; passed == sortStep {
				s.crowded = append(s.crowded, template)
				return errEnough
			}
			return nil
		}
		if s.req.Newest { // Any that has not failed is a better probe.
			s.offer(rank{math.MinInt64, -m.seq}, m)
		} else {
			s.offer(m.rank, m)
		}
		if offered = append(offered, m); len(offered) == wanted {
			return errEnough
		}
		return nil
	}, s.req.SuspectGap)
	return offered, err
}

// leadToLoose reads each only when its rank comes up.
func (s *search) leadToLoose(loose []rank) {
	if len(loose) == 0 {
		return
	}
	s.addLead(loose[0], func() (err error) {
		s.leadToLoose(loose[1:])
		if seq := loose[0].seq; !s.took(seq) {
			var found bool
			found, err = s.considerSeq(seq)
			s.gone[seq] = !found
		}
		return err
	})
}

// leadToShelves opens each only when its front comes up, so a claim opens about as many
// as it takes messages.
func (s *search) leadToShelves(shelves []*shelf) {
	if len(shelves) == 0 {
		return
	}
	s.addLead(shelves[0].front, func() error {
		s.leadToShelves(shelves[1:])
		return s.readShelf(shelves[0], 0, min(s.req.Limit/len(s.view.shelves), sortStep)+2)
	})
}

func (s *search) readShelf(from *shelf, offset, count int) error {
	var read []candidate
	err := s.each(shelfSQL, func(m candidate) error {
		if read = append(read, m); len(read) == count {
			return errEnough
		}
		return nil
	}, from.topic, offset)
	if err != nil {
		return err
	}
	if offset == 0 {
		if from.empty = len(read) == 0; !from.empty {
			from.front = read[0].rank
		}
	}
	for i, m := range read {
		s.addLead(m.rank, func() error {
			s.consider(m)
			if !s.trial && s.took(m.seq) && from.front == m.rank && i+1 < len(read) {
				from.front = read[i+1].rank
			}
			if i+1 == count && !s.full {
				return s.readShelf(from, offset+count, 2*count)
			}
			return nil
		})
	}
	return nil
}

// walkReady goes down the ready index, and jumps over what the view has bookmarked.
func (s *search) walkReady() error {
	template, args := readyFrontSQL, []any(nil)
	for s.hasReady {
		var jump []any
		err := s.each(template, func(m candidate) error {
			if mark, marked := s.view.marks[m.priority]; marked && m.seq <= mark {
				jump = []any{m.priority, mark}
				return errEnough
			}
			if err := s.considerInTurn(m); err != nil || s.took(m.seq) || m.priority == oddPriority {
				return err
			}
			s.walked = append(s.walked, m.rank)
			if s.unfinished = len(s.walked) >= sortStep; s.unfinished {
				return errEnough
			}
			return nil
		}, args...)
		switch {
		case err != nil || s.full || s.unfinished:
			return err
		case jump != nil:
			template, args = restOfPrioritySQL, jump
		case template == restOfPrioritySQL:
			template, args = belowPrioritySQL, slices.Clip(args[:1])
		default:
			return nil
		}
	}
	return nil
}

// skim returns how far beyond a place in the ready index there is nothing but more of what
// the view's bookmark hides. That is several times faster than reading each candidate.
func (s *search) skim(from rank, most int64) (seq int64, err error) {
	var topics []string
	if len(s.view.topics) <= skimStep { // Or the list would cost more than it saved.
		topics = slices.Collect(maps.Keys(s.view.topics))
	}
	err = s.db.query(skimSQL, []any{from.priority, from.seq, from.seq + most, jsonList(topics)}, []any{&seq}, nil)
	return seq, err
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
	s.view.loose = slices.DeleteFunc(s.view.loose, func(r rank) bool { return s.gone[r.seq] || !s.trial && s.took(r.seq) })
	s.view.dueIsCrowded = slices.Contains(s.crowded, dueSQL)
}
