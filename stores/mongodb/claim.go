package mongodb

import (
	"cmp"
	"context"
	"errors"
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
func (s *table) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	return s.claimWith(ctx, req, nil, func(_ context.Context, c *claim, _ []candidate) (storekit.Claim, error) { return c, nil })
}

// settler returns what will settle a claim that has just been opened.
type settler func(context.Context, *claim, []candidate) (storekit.Claim, error)

// claimWith adds the mark to the claim's document.
func (s *table) claimWith(ctx context.Context, req evtoutbox.ClaimRequest, mark bson.D, settlerOf settler) (evtoutbox.Batch, error) {
	req = req.WithDefaults()
	req.Limit = min(req.Limit, maxIDs)
	return call(ctx, s, "claim", func(ctx context.Context) (evtoutbox.Batch, error) { return s.claim(ctx, req, mark, settlerOf) })
}

func (s *table) claim(ctx context.Context, req evtoutbox.ClaimRequest, mark bson.D, settlerOf settler) (evtoutbox.Batch, error) {
	// The rest of the time is for taking, since a claim that is cut off is wasted.
	within := newBudget(ctx, unlimited)
	if req.Only == nil && !req.Suspect && len(req.IDs) == 0 {
		endTurn, ok := s.awaitTurn(ctx, within)
		if !ok {
			return storekit.Unowned(), ctx.Err()
		}
		defer endTurn()
	}
	for race := 0; req.Limit > 0 && race < maxRaces && (race == 0 || within.left() > 0); race++ {
		if err := s.withdrawAll(ctx); err != nil {
			return nil, err
		}
		if err := s.recheckLocked(ctx); err != nil {
			return nil, err
		}
		began := time.Now()
		chosen, err := s.choose(ctx, req, within)
		if err != nil {
			return nil, err
		}
		if len(chosen) == 0 && s.locked.inDoubt() {
			continue
		} else if len(chosen) == 0 {
			break
		}
		if req.Suspect && req.Peek {
			return storekit.Unowned(chosen[0].id.String()), nil
		}
		if chosen, err = s.withoutLocked(ctx, chosen); err != nil {
			return nil, err
		} else if len(chosen) == 0 {
			continue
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
		switch batch, err := s.newClaim(req.Lease).take(ctx, chosen, mark, settlerOf); {
		case mongo.IsDuplicateKeyError(err):
			standBack(ctx, min(2*time.Since(began), time.Second/4))
		case !errors.Is(err, evtoutbox.ErrClaimLost):
			return batch, err
		}
	}
	return storekit.Unowned(), nil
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

// standBack sleeps for a random time after a lost race, since rivals that try again at once
// stay in step. It reports whether the context lasted.
func standBack(ctx context.Context, most time.Duration) bool {
	return storekit.Sleep(ctx, rand.N(most+1))
}

// choose returns the messages that a claim should try to take, in the order for its batch.
func (s *table) choose(ctx context.Context, req evtoutbox.ClaimRequest, within budget) (unblocked []candidate, err error) {
	switch {
	case len(req.IDs) > 0:
		unblocked, err = s.findNamed(ctx, req)
	case req.Suspect:
		unblocked, err = s.findSuspects(ctx, req)
	default:
		unblocked, err = s.findReady(ctx, req, within)
	}
	return column(storekit.Choose(req, column(unblocked, candidate.rank)), func(i int) candidate { return unblocked[i] }), err
}

func (s *table) findNamed(ctx context.Context, req evtoutbox.ClaimRequest) ([]candidate, error) {
	var window []candidate
	for ids := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(req.IDs))), maxIDs) {
		found, err := s.readWindow(ctx, idIndex, match(in("_id", storedIDs(ids)), isAllowed(req, newTopicFilter(req, nil))), match(s.locked.others()))
		if err != nil {
			return nil, err
		}
		window = append(window, found...)
	}
	return s.claimable(ctx, req, window)
}

// findSuspects reads on until it finds one that is first on its key. There are no
// more of them than crashed relays had in hand.
func (s *table) findSuspects(ctx context.Context, req evtoutbox.ClaimRequest) ([]candidate, error) {
	for skip, size := 0, minWindow; ; skip, size = skip+size, wideWindow {
		window, err := s.readSuspects(ctx, match(isAllowed(req, newTopicFilter(req, nil))), sortBy(byRank), doc("$skip", skip), limit(size))
		if err != nil {
			return nil, err
		}
		if unblocked, err := s.claimable(ctx, req, window); err != nil || len(unblocked) > 0 || len(window) < size {
			return unblocked, err
		}
	}
}

// readSuspects uses the best index that the client may. The last has every unfinished message.
func (s *table) readSuspects(ctx context.Context, pipeline ...bson.D) ([]candidate, error) {
	for _, hint := range []index{interruptedIndex, suspectsIndex} {
		if window, err := s.readWindow(ctx, hint.Name, pipeline...); !isMissingIndex(err) {
			return window, err
		}
	}
	return s.readWindow(ctx, listedIndex.Name, slices.Insert(pipeline, 0, match(isUnfinished))...)
}

// claimable returns those of a window that are unowned, not paused and first on their keys.
func (s *table) claimable(ctx context.Context, req evtoutbox.ClaimRequest, window []candidate) ([]candidate, error) {
	if len(window) == 0 {
		return nil, nil
	}
	q, err := s.newSearch(ctx, req, budget{})
	if err != nil {
		return nil, err
	}
	window = q.held.unowned(window)
	seen, err := q.sift(ctx, window)
	if err == nil && q.again { // It stopped to mend some, which the next claim finds.
		seen, err = q.sift(ctx, slices.DeleteFunc(window, func(c candidate) bool { return c.misfit }))
	}
	return seen.unblocked, err
}

// take returns [evtoutbox.ErrClaimLost] if none of the chosen is left.
func (c *claim) take(ctx context.Context, chosen []candidate, mark bson.D, settlerOf settler) (evtoutbox.Batch, error) {
	if err := c.open(ctx, ticketsFor(chosen), mark); err != nil {
		return nil, err
	}
	msgs, err := c.readOwned(ctx, chosen)
	if err == nil && len(msgs) == 0 {
		err = cmp.Or(c.end(ctx), evtoutbox.ErrClaimLost)
	} else if err == nil && len(msgs) < len(chosen) {
		// This gives back those that follow a missing one. Its own ticket goes too: if a failover
		// lowered its epoch, that could yet become current, and be owned unawares.
		kept := column(column(msgs, ticketOf), ticket.stored)
		err = lostIfNone(c.claims.update(ctx, c.isLive(), set(doc("tickets", kept))))
	}
	var settling storekit.Claim
	if err == nil {
		settling, err = settlerOf(ctx, c, chosen)
	}
	if err == nil {
		return storekit.NewBatch(settling, msgs, ticketOf), nil
	} else if !errors.Is(err, evtoutbox.ErrClaimLost) {
		c.abort(ctx, nil)
	}
	return nil, err
}

// readOwned returns the chosen up to the first of each key that is missing. Another relay
// may have claimed and settled a message since it was chosen, or a failover undone it.
// Reading at a majority keeps that true of a collection that is moved to another shard.
func (c *claim) readOwned(ctx context.Context, chosen []candidate) ([]evtoutbox.ClaimedMessage, error) {
	found, err := c.messages.durable().find(ctx, idIndex, match(areCurrent(ticketsFor(chosen)...)))
	current, place := column(found, c.decode), make(map[ticket]int, len(found))
	for i := range current {
		current[i].Attempts.Started++ // The claim stands for this start until it is settled.
		place[ticketOf(current[i])] = i
	}
	msgs, broken := make([]evtoutbox.ClaimedMessage, 0, len(found)), map[string]bool{}
	for _, next := range chosen {
		if i, owned := place[next.ticket]; !owned {
			broken[next.key] = next.key != ""
		} else if !broken[next.key] {
			msgs = append(msgs, current[i])
		}
	}
	return msgs, err
}
