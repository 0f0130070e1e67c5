package sqlite

import (
	"cmp"
	"database/sql"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// previousSQL is the message just before this one in its key's line, if any.
const previousSQL = `CASE WHEN deliver_after IS NULL THEN (
    SELECT seq FROM {outbox} INDEXED BY {line index}
    WHERE {is in line} AND ordering_key = message.ordering_key AND seq < message.seq
    ORDER BY seq DESC LIMIT 1
) END`

// hiddenNextSQL is the message just after it, if the ready index lacks that one
// only because it was set aside.
const hiddenNextSQL = `CASE WHEN deliver_after IS NULL THEN (
    SELECT CASE WHEN state IN ('parked', 'shelved') THEN seq END FROM {outbox} INDEXED BY {line index}
    WHERE {is in line} AND ordering_key = message.ordering_key AND seq > message.seq
    ORDER BY seq LIMIT 1
) END`

const (
	// Unlike length, octet_length does not read the value.
	candidateColumns = `seq, CAST(priority AS INTEGER), topic, coalesce(CAST(started - finished AS INTEGER), 0),
       octet_length(id) + octet_length(topic) + octet_length(payload)
           + coalesce(octet_length(ordering_key), 0) + coalesce(octet_length(headers), 0),
       ` + previousSQL + ", " + hiddenNextSQL

	candidateSQL = "SELECT " + candidateColumns + " FROM {outbox} AS message WHERE seq = ?1"
)

// candidate is a message that is unowned and due.
type candidate struct {
	seq                  int64
	priority, gap, size  int
	topic                string
	previous, hiddenNext sql.NullInt64
}

func (c *candidate) targets() []any {
	return []any{&c.seq, &c.priority, &c.topic, &c.gap, &c.size, &c.previous, &c.hiddenNext}
}

// compareRank is negative if a goes before b.
func compareRank(a, b candidate) int {
	return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.seq, b.seq))
}

// choice picks the messages of one claim. It runs under the write lock, so
// nothing changes while it looks.
type choice struct {
	db      *session
	req     evtoutbox.ClaimRequest
	skipped map[string]bool

	// sorting is true when candidates come from the ready index, which then has
	// to be cleared of those that cannot go.
	sorting bool

	places map[int64]int // The place in the batch of each message taken, by seq.
	bytes  int
	full   bool

	aside     map[int64]string    // The state that each message passed over belongs in.
	blocked   map[int64]candidate // Those passed over for their key, by whom they wait for.
	followers []candidate         // Those whose turn on their key has come, best last.
}

func newChoice(db *session, req evtoutbox.ClaimRequest, sorting bool) *choice {
	c := &choice{
		db: db, req: req, sorting: sorting,
		skipped: map[string]bool{}, places: map[int64]int{}, aside: map[int64]string{}, blocked: map[int64]candidate{},
	}
	for _, topic := range req.SkipTopics {
		c.skipped[topic] = true
	}
	return c
}

// walk merges the query's candidates with the followers of those that it takes.
func (c *choice) walk(candidatesSQL string, args []any) error {
	var next candidate
	err := c.db.query(candidatesSQL, args, next.targets(), func() error {
		if err := c.considerFollowers(&next); err != nil {
			return err
		}
		if err := c.consider(next); err != nil {
			return err
		}
		if c.full = c.full || c.sorting && len(c.aside) >= sortStep; c.full {
			return errEnough
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.considerFollowers(nil)
}

// considerFollowers deals with those that outrank the rival, or with all if it
// is nil.
func (c *choice) considerFollowers(rival *candidate) error {
	for len(c.followers) > 0 && !c.full {
		best := c.followers[len(c.followers)-1]
		if rival != nil && compareRank(*rival, best) < 0 {
			break
		}
		c.followers = c.followers[:len(c.followers)-1]
		if err := c.consider(best); err != nil {
			return err
		}
	}
	return nil
}

func (c *choice) consider(m candidate) error {
	_, followsTaken := c.places[m.previous.Int64]
	switch {
	case c.full:
	case m.previous.Valid && !followsTaken:
		c.aside[m.seq], c.blocked[m.previous.Int64] = "parked", m
	case c.skipped[m.topic]:
		c.aside[m.seq] = "shelved"
	case m.gap >= c.req.SuspectGap && !c.req.Suspect:
		c.aside[m.seq] = "isolated"
	case len(c.places) > 0 && m.size > c.req.MaxBytes-c.bytes:
		c.full = true
	default:
		delete(c.aside, m.seq)
		c.places[m.seq] = len(c.places)
		c.bytes += m.size
		c.full = len(c.places) == c.req.Limit
		return c.offerFollower(m)
	}
	return nil
}

// offerFollower brings in the next message on the key of one that was taken,
// unless the walk has yet to come to it.
func (c *choice) offerFollower(taken candidate) error {
	follower, passed := c.blocked[taken.seq]
	if !passed {
		if !c.sorting || !taken.hiddenNext.Valid {
			return nil
		}
		if err := c.db.query(candidateSQL, []any{taken.hiddenNext.Int64}, follower.targets(), nil); err != nil {
			return err
		}
	}
	place, _ := slices.BinarySearchFunc(c.followers, follower, func(a, b candidate) int { return compareRank(b, a) })
	c.followers = slices.Insert(c.followers, place, follower)
	return nil
}
