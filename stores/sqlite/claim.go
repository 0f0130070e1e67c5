package sqlite

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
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
	return s.newClaim(req).run(ctx)
}

func (s *table) newClaim(req evtoutbox.ClaimRequest) *claim {
	// A counter would repeat its tokens after the file was restored from a backup.
	return &claim{table: s, req: req.WithDefaults(), began: time.Now(), token: rand.Int64()}
}

func (c *claim) run(ctx context.Context) (evtoutbox.Batch, error) {
	err := ctx.Err()
	switch {
	case err != nil:
		return nil, err
	case c.req.Limit <= 0:
	case c.req.Suspect || len(c.req.IDs) > 0:
		err = c.takeChosen(ctx)
	default:
		err = c.takeBest(ctx)
	}
	if err != nil {
		if token := c.inDoubt.Load(); token != nil && *token == c.token {
			_ = c.giveBackInDoubt(ctx) // There may be no next call.
		}
		return nil, during("claim", err)
	}
	if c.peeked != nil {
		return storekit.Unowned(c.peeked...), nil
	}
	// After an update by hand, two rows may read as one ID.
	return storekit.NewBatch(c, c.messages, seqOf), nil
}

// claim is one call of Claim, and then one row of the claims table and the messages that
// carry its token. It searches without the write lock first, unless work is almost certain.
type claim struct {
	*table

	req      evtoutbox.ClaimRequest
	began    time.Time
	token    int64
	messages []evtoutbox.ClaimedMessage
	peeked   []string

	subscriptions []evtoutbox.Subscription // Those that its Ack copies for.
}

// hasTime leaves half of the context's time unused, so that a backlog makes a claim come
// back empty and not fail. The next one goes on from its bookmark.
func (c *claim) hasTime(ctx context.Context) bool {
	deadline, limited := ctx.Deadline()
	return !limited || time.Until(deadline) > time.Since(c.began)
}

// step runs work while it holds the search cache, once any claim that is in doubt has been given back.
func (c *claim) step(ctx context.Context, work func() error) error {
	return c.searchCache.use(ctx, func() error {
		if err := c.giveBackInDoubt(ctx); err != nil {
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
	choose := func(db *session, trial bool) map[int64]int {
		chosen := newChoice(db, newRules(c.req, db.pausedTopics()), trial)
		chosen.candidates(template, ids, c.req.SuspectGap)(chosen.considerInTurn)
		chosen.followLeads(nil)
		return chosen.places
	}
	return c.step(ctx, func() error {
		found := false
		err := c.read(ctx, func(db *session) {
			for seq := range choose(db, true) {
				if c.req.Suspect && c.req.Peek {
					c.peeked = values[string](db, peekSQL, seq)
					c.noteSubscriptions(db)
				} else {
					found = true
				}
			}
		})
		if err != nil || !found {
			return err
		}
		return c.write(ctx, func(db *session) { c.take(db, choose(db, false)) })
	})
}

// takeBest reads past what cannot go, in steps between which other claims get their turn.
// It sets many messages aside only when it has found no work.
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
		if err != nil || len(c.messages) > 0 {
			return err
		}
		if beyond = nil; len(last.cutShort) > 0 && !last.unfinished && !readPast {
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
		// While claims find work, most blocked messages are about to go, so do not set them aside.
		if len(last.view.marks) > 0 && !last.view.foundWork {
			_, err = c.sweep(ctx, last.view)
		}
		last.view.foundWork = false
		return err
	})
}

// searchOnce runs one bounded search, which also considers the messages in beyond.
func (c *claim) searchOnce(ctx context.Context, beyond []rank) (s *search, err error) {
	worthTheLock := false
	err = c.read(ctx, func(db *session) {
		if s = c.searchCache.newSearch(db, c.req, true); s == nil {
			return
		}
		s.view.idleSweeps = 0
		s.view.addExceptions(beyond)
		// What the ready index has outside a bookmark can go, or should be set aside.
		if worthTheLock = s.hasReady && s.view.setsAside() && (len(s.view.marks) == 0 || len(s.view.exceptions) > 0); worthTheLock {
			return
		}
		if s.run(); db.err != nil {
			return
		}
		bookmark := len(s.walked) > fewRows
		s.remember(bookmark)
		worthTheLock = s.full || !bookmark && len(s.moves()) > 0
		if s.unfinished {
			last := s.walked[len(s.walked)-1]
			s.view.marks[last.priority] = s.skim(last, skimStep)
		}
	})
	if err != nil || !worthTheLock {
		return s, err
	}
	found := slices.Collect(maps.Keys(s.places))
	err = c.writeWithCache(ctx, func(db *session) {
		if s = c.searchCache.newSearch(db, c.req, false); s == nil {
			return
		}
		if len(found) > 0 && c.req.Limit == 1 {
			s.considerSeq(found[0])
		}
		if !s.full {
			s.run()
		}
		c.finish(s)
	})
	return s, err
}

// finish writes what a search under the lock has decided.
func (c *claim) finish(s *search) {
	s.view.foundWork = s.view.foundWork || len(s.places) > 0
	moves, most := s.moves(), asideStep
	if len(s.places) > 0 || s.unfinished {
		most = fewRows
	}
	s.remember(len(s.walked) > fewRows && (len(moves) > most || len(moves) < len(s.walked) || s.unfinished))
	moves = moves[:min(len(moves), most)]
	if s.view.setsAside() {
		moves = append(moves, slices.DeleteFunc(s.overdue, func(m move) bool { return s.took(m.seq) })...)
	}
	c.searchCache.setStates(s.db, moves)
	c.take(s.db, s.places)
}

// readPast finishes the queries that the last search cut short, which have no bookmark, and
// returns the messages that can go. It holds up no other claim.
func (c *claim) readPast(ctx context.Context, last *search) (found []rank, err error) {
	err = c.read(ctx, func(db *session) {
		trial := newChoice(db, last.rules, true)
		for _, template := range last.cutShort {
			for m := range trial.candidates(template, c.req.SuspectGap) {
				if trial.obstacle(m, false) == "" {
					found = append(found, m.rank)
				}
				if len(found) >= sortStep || !c.hasTime(ctx) {
					break
				}
			}
		}
	})
	return found, err
}

// take claims the messages, given by seq, and puts each at its place in the batch.
func (c *claim) take(db *session, places map[int64]int) {
	if len(places) == 0 {
		return
	}
	c.lease(db)
	for seq := range places {
		db.exec(takeSQL, seq, c.token)
	}
	var row messageRow
	c.messages = make([]evtoutbox.ClaimedMessage, len(places))
	for range db.rows(readClaimedSQL, []any{c.token}, row.targets()...) {
		row.Handle = handle{names: c.names, token: c.token, seq: row.seq}
		c.messages[places[row.seq]] = row.decode()
	}
	db.onFailedCommit = func() { c.inDoubt.Store(new(c.token)) }
}

// lease records the claim. While there are subscriptions a trigger refuses that to an
// ordinary claim, which therefore looks for them only after an error.
func (c *claim) lease(db *session) {
	if db.exec(leaseSQL, c.token, milliseconds(c.req.Lease)); db.err == nil && !c.copies() {
		return
	}
	refusal := db.err
	db.err = nil
	if c.noteSubscriptions(db); refusal != nil && !errors.Is(db.err, storekit.ErrSubscribed) {
		db.err = refusal
	}
}
