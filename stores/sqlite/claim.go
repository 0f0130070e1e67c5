package sqlite

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Claims by ID and claims of a suspect have indexes of their own, and set nothing aside.
// They share their arguments: ?2 IDs, ?3 suspect gap.
const (
	isUnownedAndDueSQL = "state NOT IN ('claimed', 'abandoned', 'published') AND coalesce(retry_at, deliver_after, 0) <= {now}"

	chosenSQL = selectCandidatesSQL + `(SELECT value AS wanted FROM json_each(?2))
CROSS JOIN {outbox} AS message INDEXED BY {id index} ON id = wanted
WHERE ` + isUnownedAndDueSQL + " ORDER BY priority DESC, seq"

	suspectsSQL = selectCandidatesSQL + `{outbox} AS message INDEXED BY {interrupted index}
WHERE {is interrupted} AND started - finished >= ?3 AND started - finished - ` + clearedColumn + ` >= ?3 AND ` + isUnownedAndDueSQL + `
  AND (?2 IS NULL OR id IN (SELECT value FROM json_each(?2)))
ORDER BY priority DESC, seq`
)

const (
	leaseSQL       = "INSERT INTO {claims} (token, lease_until) VALUES (?1, {now} + ?2)"
	takeSQL        = "UPDATE {outbox} SET state = 'claimed', claim = ?2, started = started + 1 WHERE seq = ?1"
	readClaimedSQL = "SELECT " + messageColumns + ", " + clearedColumn + " FROM {outbox} INDEXED BY {claimed index} WHERE state = 'claimed' AND claim = ?1"
	peekSQL        = "SELECT id FROM {outbox} WHERE seq = ?1"
)

// Claim implements [evtoutbox.Store].
func (s *table) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	req = req.WithDefaults()
	// A counter would repeat its tokens after the file was restored from a backup.
	c := &claim{table: s, req: req, began: time.Now(), batch: &batch{store: s, token: rand.Int64(), lease: req.Lease}}
	var err error
	switch {
	case req.Limit <= 0:
	case req.Suspect || len(req.IDs) > 0:
		err = c.takeChosen(ctx)
	default:
		err = c.takeBest(ctx)
	}
	if err != nil {
		if token := s.doubtful.Load(); token != nil && *token == c.batch.token {
			_ = s.giveBackDoubtful(ctx) // There may be no next call.
		}
		return nil, fmt.Errorf("claim: %w", err)
	}
	return c.batch, nil
}

// claim is one call of Claim. It tries without the write lock first, unless there is
// every sign of work.
type claim struct {
	*table

	req   evtoutbox.ClaimRequest
	began time.Time
	batch *batch
}

// hasTime leaves half of the context's time unused, so that a backlog makes a claim come
// back empty and not fail. The next one goes on from its bookmark.
func (c *claim) hasTime(ctx context.Context) bool {
	deadline, limited := ctx.Deadline()
	return !limited || time.Until(deadline) > time.Since(c.began)
}

// step runs with the finder to itself, once any claim that is in doubt has been given back.
func (c *claim) step(ctx context.Context, work func() error) error {
	return c.finder.use(ctx, func() error {
		if err := c.giveBackDoubtful(ctx); err != nil {
			return err
		}
		return work()
	})
}

func (c *claim) takeChosen(ctx context.Context) error {
	template, ids := chosenSQL, any(nil)
	if c.req.Suspect {
		template = suspectsSQL
	}
	if len(c.req.IDs) > 0 {
		ids = jsonList(c.req.IDs)
	}
	choose := func(db *session, trial bool) (*choice, error) {
		paused, err := values[string](db, listPausedSQL)
		if err != nil {
			return nil, err
		}
		chosen := newChoice(db, newRules(c.req, paused), trial)
		return chosen, chosen.walk(template, ids, c.req.SuspectGap)
	}
	return c.step(ctx, func() error {
		found := false
		err := c.read(ctx, func(db *session) error {
			trial, err := choose(db, true)
			if err != nil {
				return err
			}
			if c.req.Suspect && c.req.Peek {
				return c.peek(db, trial.places)
			}
			found = trial.full
			return nil
		})
		if err != nil || !found {
			return err
		}
		return c.write(ctx, func(db *session) error {
			chosen, err := choose(db, false)
			if err != nil {
				return err
			}
			return c.take(db, chosen.places)
		})
	})
}

// peek leaves the batch with nothing to settle.
func (c *claim) peek(db *session, places map[int64]int) error {
	for seq := range places {
		ids, err := values[string](db, peekSQL, seq)
		if len(ids) == 0 {
			return err
		}
		c.batch.messages = []evtoutbox.ClaimedMessage{{Message: evtoutbox.Message{ID: ids[0]}}}
	}
	return nil
}

// takeBest reads past what cannot go, in steps between which other claims get their turn.
// It sets much aside only when it has found nothing.
func (c *claim) takeBest(ctx context.Context) error {
	c.req = cloneRequest(c.req) // A view keeps it.
	var (
		last     *search
		beyond   []rank
		readPast bool
	)
	for {
		err := c.step(ctx, func() (err error) {
			last, err = c.searchOnce(ctx, beyond)
			return err
		})
		if err != nil || len(c.batch.messages) > 0 {
			return err
		}
		if beyond = nil; len(last.crowded) > 0 && !last.unfinished && !readPast {
			if beyond, err = c.readPast(ctx, last); err != nil {
				return err
			}
			readPast = true
		}
		if len(beyond) == 0 && (!last.unfinished || !c.hasTime(ctx)) {
			break
		}
	}
	if c.req.Only != nil {
		return nil
	}
	return c.step(ctx, func() (err error) {
		// Between claims that find work, those that are blocked are mostly about to go.
		if len(last.view.marks) > 0 && !last.view.foundWork {
			_, err = c.sweep(ctx, last.view)
		}
		last.view.foundWork = false
		return err
	})
}

// searchOnce takes one bounded look, at these messages too.
func (c *claim) searchOnce(ctx context.Context, beyond []rank) (s *search, err error) {
	worthTheLock := false
	err = c.read(ctx, func(db *session) (err error) {
		if s, err = c.finder.newSearch(db, c.req, true); err != nil {
			return err
		}
		s.view.idleSweeps = 0
		s.view.addLoose(beyond)
		// What the ready index has outside a bookmark can go, or should be set aside.
		if worthTheLock = s.hasReady && s.view.sorts() && (len(s.view.marks) == 0 || len(s.view.loose) > 0); worthTheLock {
			return nil
		}
		if err := s.run(); err != nil {
			return err
		}
		bookmark := len(s.walked) > fewRows
		s.remember(bookmark)
		worthTheLock = s.full || !bookmark && len(s.moves()) > 0
		if !s.unfinished {
			return nil
		}
		last := s.walked[len(s.walked)-1]
		if last.seq, err = s.skim(last, skimStep); err == nil {
			s.view.marks[last.priority] = last.seq
		}
		return err
	})
	if err != nil || !worthTheLock {
		return s, err
	}
	found := slices.Collect(maps.Keys(s.places))
	err = c.sort(ctx, func(db *session) (err error) {
		if s, err = c.finder.newSearch(db, c.req, false); err != nil {
			return err
		}
		if len(found) > 0 && c.req.Limit == 1 {
			_, err = s.considerSeq(found[0])
		}
		if err == nil && !s.full {
			err = s.run()
		}
		if err != nil {
			return err
		}
		return c.finish(s)
	})
	return s, err
}

// finish writes what a search under the lock has decided.
func (c *claim) finish(s *search) error {
	s.view.foundWork = s.view.foundWork || len(s.places) > 0
	moves, most := s.moves(), asideStep
	if len(s.places) > 0 || s.unfinished {
		most = fewRows
	}
	s.remember(len(s.walked) > fewRows && (len(moves) > most || len(moves) < len(s.walked) || s.unfinished))
	moves = moves[:min(len(moves), most)]
	if s.view.sorts() {
		moves = append(moves, slices.DeleteFunc(s.overdue, func(m move) bool { return s.took(m.seq) })...)
	}
	if err := c.finder.setStates(s.db, moves); err != nil {
		return err
	}
	return c.take(s.db, s.places)
}

// readPast looks through the queries in which a search met a crowd, and which have no
// bookmark, for what can go. It holds up no other claim.
func (c *claim) readPast(ctx context.Context, last *search) (found []rank, err error) {
	err = c.read(ctx, func(db *session) error {
		for _, template := range last.crowded {
			err := db.candidates(template, []any{nil, c.req.SuspectGap}, func(m candidate) error {
				if last.obstacle(m, false) == "" {
					found = append(found, m.rank)
				}
				if len(found) >= sortStep || !c.hasTime(ctx) {
					return errEnough
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	return found, err
}

// take claims the messages, given by seq, and puts each at its place in the batch.
func (c *claim) take(db *session, places map[int64]int) error {
	if len(places) == 0 {
		return nil
	}
	token := c.batch.token
	for seq := range places {
		if _, err := db.exec(takeSQL, seq, token); err != nil {
			return err
		}
	}
	var row messageRow
	messages := make([]evtoutbox.ClaimedMessage, len(places))
	err := db.query(readClaimedSQL, []any{token}, row.targets(), func() error {
		msg := row.decode()
		msg.Handle = handle{names: c.names, token: token, seq: row.seq}
		messages[places[row.seq]] = msg
		return nil
	})
	if err == nil {
		_, err = db.exec(leaseSQL, token, milliseconds(c.req.Lease))
	}
	c.batch.hold(messages)
	db.onFailedCommit = func() { c.doubtful.Store(&token) }
	return err
}
