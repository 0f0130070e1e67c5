package sqlite

import (
	"math"
	"slices"
)

// candidateSQL reads past whatever was set aside, which only steers discovery.
const candidateSQL = selectCandidatesSQL + `{outbox} AS message
WHERE seq = ?2 AND ({is ready} OR state IN ('parked', 'shelved', 'isolated') OR {is timed} AND coalesce(retry_at, deliver_after) <= {now})`

// choice picks the messages of one claim from the candidates that it is shown. Under the
// write lock nothing changes while it looks. Without the lock it is a trial, which only
// finds out whether there is work.
type choice struct {
	rules

	db      *session
	trial   bool
	horizon any // As hiddenNextSQL takes it.

	places map[int64]int // The place in the batch of each message taken, by seq.
	bytes  int
	full   bool

	passed  []move              // Those that cannot go.
	blocked map[int64]candidate // Those passed over for their key, by whom they wait for.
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
	return &choice{rules: r, db: db, trial: trial, places: map[int64]int{}, blocked: map[int64]candidate{}}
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

	// The next on its key may now go too. Unless it is one of these, the walk will come to it.
	if follower, passed := c.blocked[m.seq]; passed {
		c.offer(follower.rank, follower)
	} else if m.hiddenNext.Valid {
		c.addLead(topRank, func() error {
			return c.each(candidateSQL, func(follower candidate) error {
				c.offer(follower.rank, follower)
				return nil
			}, m.hiddenNext.Int64)
		})
	}
}

var topRank = rank{math.MaxInt64, math.MinInt64}

// passOver notes a candidate that cannot go, and reports whether it is one.
func (c *choice) passOver(m candidate) bool {
	to := c.obstacle(m, c.took(m.previous.Int64))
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
