package mongodb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

const (
	// minWindow lets a small claim see past a few blocked messages.
	minWindow = 64
	// recentWindow is the number of messages among which a claim looks for the newest.
	recentWindow = 256
	// wideWindow is for a claim that has a crowd of them to clear away.
	wideWindow = 2000
	// maxIDs keeps a command that lists IDs or keys under MongoDB's 16 MiB.
	maxIDs = 5000
	// maxRaces is how often a claim tries when other relays get there first.
	maxRaces = 8
)

// Claim implements [evtoutbox.Store]. It returns only when a majority of the
// replica set has the claim, and so the messages too.
func (s *table) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (_ evtoutbox.Batch, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	ctx, done := s.reviver.watch(ctx)
	defer done(&err)
	ctx, req = withoutSession(ctx), req.WithDefaults()
	req.Limit = min(req.Limit, maxIDs)
	claimed, err := s.claim(ctx, req)
	if err != nil {
		return nil, fmt.Errorf("claim: %w", s.explain(err))
	}
	if claimed == nil {
		claimed = s.newBatch(req.Lease)
	}
	return claimed, nil
}

// claim returns nil if there is nothing to take.
func (s *table) claim(ctx context.Context, req evtoutbox.ClaimRequest) (*batch, error) {
	// The rest of the time is for taking, since a claim that is cut off is wasted.
	within := newBudget(ctx, unlimited)
	if req.Only == nil && !req.Suspect && len(req.IDs) == 0 {
		endTurn, ok := s.awaitTurn(ctx, within)
		if !ok {
			return nil, ctx.Err()
		}
		defer endTurn()
	}
	for race := 0; req.Limit > 0 && race < maxRaces && (race == 0 || within.left() > 0); race++ {
		if err := s.withdrawAll(ctx); err != nil {
			return nil, err
		}
		began := time.Now()
		chosen, err := s.choose(ctx, req, within)
		if err != nil || len(chosen) == 0 {
			return nil, err
		}
		claimed := s.newBatch(req.Lease)
		if req.Suspect && req.Peek {
			claimed.messages = []evtoutbox.ClaimedMessage{{Message: evtoutbox.Message{ID: chosen[0].id.String()}}}
			return claimed, nil
		}
		if moved, err := s.checkClock(ctx); errors.Is(err, errBeingRenumbered) {
			break
		} else if err != nil {
			return nil, err
		} else if moved {
			s.bookmarks.dropAll()
			within = newBudget(ctx, unlimited)
			continue
		}
		switch err := claimed.take(ctx, chosen); {
		case mongo.IsDuplicateKeyError(err):
			standBack(ctx, time.Since(began))
		case errors.Is(err, evtoutbox.ErrClaimLost):
		case isMissingIndex(err): // Nothing was written.
			return nil, err
		case err != nil:
			claimed.abort(ctx)
			return nil, err
		case len(claimed.messages) > 0:
			return claimed, nil
		}
	}
	return nil, nil //nolint:nilnil // See above.
}

// awaitTurn has a store's ordinary claims go one at a time. Together they would all choose
// the same messages, and all but one start again, which slows a slow server further. One
// that gets no turn within its budget has lost a race.
func (s *table) awaitTurn(ctx context.Context, within budget) (endTurn func(), ok bool) {
	waiting, cancel := context.WithTimeout(ctx, within.left())
	defer cancel()
	if !s.turn.TryAcquire(1) && s.turn.Acquire(waiting, 1) != nil {
		return nil, false
	}
	release := sync.OnceFunc(func() { s.turn.Release(1) })
	overdue := time.AfterFunc(s.maxTurn, release)
	return func() { overdue.Stop(); release() }, true
}

// standBack follows a lost race that took so long. Relays that try again at once
// stay in step, and do each other's work over and over.
func standBack(ctx context.Context, took time.Duration) {
	storekit.Sleep(ctx, rand.N(min(2*took, time.Second/4)+1)) //nolint:gosec // Jitter need not be unpredictable.
}

// choose returns the messages that a claim should try to take, best first.
func (s *table) choose(ctx context.Context, req evtoutbox.ClaimRequest, within budget) (unblocked []candidate, err error) {
	switch {
	case len(req.IDs) > 0:
		unblocked, err = s.findNamed(ctx, req)
	case req.Suspect:
		unblocked, err = s.findSuspects(ctx, req)
	default:
		unblocked, err = s.findReady(ctx, req, within)
	}
	unblocked = unblocked[:min(len(unblocked), req.Limit)]
	bytes := 0
	for i, c := range unblocked {
		if bytes += c.size; bytes > req.MaxBytes && i > 0 {
			return unblocked[:i], err
		}
	}
	return unblocked, err
}

func (s *table) findNamed(ctx context.Context, req evtoutbox.ClaimRequest) ([]candidate, error) {
	var window []candidate
	for ids := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(req.IDs))), maxIDs) {
		found, err := s.readWindow(ctx, idIndex, match(in("_id", storedIDs(ids)), isAllowed(req, newTopicFilter(req, nil))))
		if err != nil {
			return nil, err
		}
		window = append(window, found...)
	}
	return s.claimable(ctx, window)
}

// findSuspects reads on until it finds one that is first on its key. There are no
// more of them than crashed relays had in hand.
func (s *table) findSuspects(ctx context.Context, req evtoutbox.ClaimRequest) ([]candidate, error) {
	for skip, size := 0, minWindow; ; skip, size = skip+size, wideWindow {
		window, err := s.readSuspects(ctx, match(isAllowed(req, newTopicFilter(req, nil))), sortBy(byRank), doc("$skip", skip), limit(size))
		if err != nil {
			return nil, err
		}
		if unblocked, err := s.claimable(ctx, window); err != nil || len(unblocked) > 0 || len(window) < size {
			return unblocked, err
		}
	}
}

// readSuspects uses the best index that the client may. The last has every unfinished message.
func (s *table) readSuspects(ctx context.Context, pipeline ...bson.D) ([]candidate, error) {
	for _, hint := range []index{interruptedIndex, suspectsIndex} {
		if window, err := s.readWindow(ctx, hint.name, pipeline...); !isMissingIndex(err) {
			return window, err
		}
	}
	return s.readWindow(ctx, listedIndex.name, slices.Insert(pipeline, 0, match(isUnfinished))...)
}

func (s *table) claimable(ctx context.Context, window []candidate) ([]candidate, error) {
	window, err := s.unowned(ctx, window)
	if err != nil || len(window) == 0 {
		return nil, err
	}
	if _, err := s.mend(ctx, window, time.Time{}); err != nil {
		return nil, err
	}
	window = slices.DeleteFunc(window, func(c candidate) bool { return c.misfit }) // The next claim finds them.
	paused, err := s.PausedTopics(ctx)
	if err != nil {
		return nil, err
	}
	unblocked, _, err := s.lineUp(ctx, slices.DeleteFunc(window, func(c candidate) bool { return slices.Contains(paused, c.topic) }))
	return unblocked, err
}

// take fails with a duplicate key if another claim has any of the chosen.
func (b *batch) take(ctx context.Context, chosen []candidate) error {
	tickets := column(chosen, func(c candidate) ticket { return c.ticket })
	if err := b.open(ctx, b.store.claims.durable, tickets); err != nil {
		return explainNoMajority(err)
	}
	// Another relay may have claimed and settled a message since it was chosen, or
	// a failover undone it. Its ticket is then obsolete, and it is not found here.
	// Reading at a majority keeps that true of a collection that is moved to another shard.
	won := make(map[ticket]evtoutbox.ClaimedMessage, len(chosen))
	err := b.store.messages.committed().each(ctx, idIndex, []bson.D{match(areCurrent(tickets))}, func(stored bson.Raw) {
		msg := b.store.decode(stored)
		msg.Attempts.Started++ // The claim stands for this start until it is settled.
		won[ticketOf(msg)] = msg
	})
	if err != nil {
		return err
	}
	var (
		broken    = map[string]bool{}
		followers []ticket
	)
	b.messages, b.unsettled = make([]evtoutbox.ClaimedMessage, 0, len(won)), make(map[ticket]bool, len(won))
	for _, c := range chosen {
		switch msg, found := won[c.ticket]; {
		case !found:
			broken[c.key] = c.key != ""
		case broken[c.key]:
			followers, b.unsettled[c.ticket] = append(followers, c.ticket), true
		default:
			b.messages, b.unsettled[c.ticket] = append(b.messages, msg), true
		}
	}
	if len(b.unsettled) == 0 {
		return b.end(ctx)
	}
	// If a failover lowered an epoch, a ticket that was not found could yet become
	// current, and this claim would own a message that it does not know of.
	if len(b.unsettled) < len(chosen) {
		kept := encodeTickets(slices.Collect(maps.Keys(b.unsettled)))
		if _, err := update(ctx, b.store.claims.Collection, isLive(b.token), set(doc("tickets", kept))); err != nil {
			return err
		}
	}
	return b.settleTickets(ctx, followers, nil, b.giveBack)
}
