package sqlite

import "slices"

// candidateSQL reads past whatever was set aside, which only steers discovery.
const candidateSQL = selectCandidatesSQL + `{outbox} AS message
WHERE seq = ?2 AND ({is ready} OR state IN ('parked', 'shelved', 'isolated') OR {is timed} AND coalesce(retry_at, deliver_after) <= {now})`

// lineSQL lists a key's line from the seq ?2 on.
const lineSQL = selectCandidatesSQL + `{outbox} AS message INDEXED BY {line index}
WHERE {is in line} AND ordering_key = (SELECT ordering_key FROM {outbox} WHERE seq = ?2) AND seq >= ?2
ORDER BY seq`

// choice picks the messages of one claim from the candidates that it is shown. Under the
// write lock nothing changes while it looks. Without the lock it is a trial, which only
// finds out whether there is work.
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

// lead is where to look next, for candidates that rank no higher.
type lead struct {
	rank

	follow func() error
}

func newChoice(db *session, r rules, trial bool) *choice {
	if trial {
		r.req.Limit = 1
	}
	return &choice{rules: r, db: db, trial: trial, places: map[int64]int{}, runs: map[int64]int{}, blocked: map[int64]candidate{}}
}

// each runs a query for candidates, with arguments from ?2 on.
func (c *choice) each(template string, visit func(candidate) error, args ...any) error {
	return c.db.candidates(template, append([]any{c.horizon}, args...), visit)
}

// walk merges a query's candidates, which come best first, with the leads.
func (c *choice) walk(template string, args ...any) error {
	if err := c.each(template, c.considerInTurn, args...); err != nil {
		return err
	}
	return c.followLeads(nil)
}

// considerInTurn ends the query when the batch is full.
func (c *choice) considerInTurn(m candidate) error {
	if err := c.followLeads(&m.rank); err != nil {
		return err
	}
	if c.consider(m); c.full {
		return errEnough
	}
	return nil
}

func (c *choice) addLead(at rank, follow func() error) {
	place, _ := slices.BinarySearchFunc(c.leads, at, func(l lead, at rank) int { return at.compare(l.rank) })
	c.leads = slices.Insert(c.leads, place, lead{at, follow})
}

// offer has a candidate considered when its rank comes up.
func (c *choice) offer(at rank, m candidate) {
	c.addLead(at, func() error {
		c.consider(m)
		return nil
	})
}

// followLeads follows those that outrank the rival, or all if it is nil.
func (c *choice) followLeads(rival *rank) error {
	for len(c.leads) > 0 && !c.full {
		best := c.leads[len(c.leads)-1]
		if rival != nil && rival.compare(best.rank) < 0 {
			break
		}
		c.leads = c.leads[:len(c.leads)-1]
		if err := best.follow(); err != nil {
			return err
		}
	}
	return nil
}

func (c *choice) took(seq int64) bool {
	_, taken := c.places[seq]
	return taken
}

// consider may be shown a message twice.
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
		c.addLead(next, func() error { return c.readFollowers(next.seq, count) })
	}
}

// readFollowers offers the first, and keeps the others until their turn. It is asked for as
// many as the key has given so far, so that a long run takes few queries.
func (c *choice) readFollowers(first int64, count int) error {
	return c.each(lineSQL, func(m candidate) error {
		switch {
		case m.seq == first:
			c.offer(m.rank, m)
		case m.state == "parked" || m.isInReadyIndex():
			c.blocked[m.previous.Int64] = m
		default:
			return errEnough
		}
		if count--; count == 0 {
			return errEnough
		}
		return nil
	}, first)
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

// considerSeq does nothing if the message is no longer a candidate.
func (c *choice) considerSeq(seq int64) (found bool, err error) {
	err = c.each(candidateSQL, func(m candidate) error {
		found = true
		c.consider(m)
		return nil
	}, seq)
	return found, err
}
