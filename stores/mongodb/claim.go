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
	// wideWindow is the most messages that one step shelves, parks or brings back.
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

// claimWith is Claim, with extra fields (mark) for the claim's document.
func (s *table) claimWith(ctx context.Context, req evtoutbox.ClaimRequest, mark bson.D, settlerOf settler) (evtoutbox.Batch, error) {
	req = req.WithDefaults()
	req.Limit = min(req.Limit, maxIDs)
	return call(ctx, s, "claim", func(ctx context.Context) (evtoutbox.Batch, error) { return s.claim(ctx, req, mark, settlerOf) })
}

func (s *table) claim(ctx context.Context, req evtoutbox.ClaimRequest, mark bson.D, settlerOf settler) (evtoutbox.Batch, error) {
	// Searching gets only part of the time, since a claim that is cut off is wasted.
	within := newBudget(ctx, unlimited)
	if req.Only == nil && !req.Suspect && len(req.IDs) == 0 {
		endTurn, ok := s.awaitTurn(ctx, within)
		if !ok {
			return storekit.Unowned(), ctx.Err()
		}
		defer endTurn()
	}
	for race := 0; req.Limit > 0 && race < maxRaces && (race == 0 || within.left() > 0); race++ {
		if err := s.catchUp(ctx); err != nil {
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
			s.forgetPositions()
			within = newBudget(ctx, unlimited)
			continue
		}
		batch, err := s.newClaim(req.Lease).take(ctx, chosen, mark, settlerOf)
		if !mongo.IsDuplicateKeyError(err) && !errors.Is(err, evtoutbox.ErrClaimLost) {
			return batch, err
		}
		s.arrivals.forget()
		if !backOff(ctx, within, time.Since(began), len(chosen)) {
			break
		}
	}
	return storekit.Unowned(), nil
}

// catchUp finishes what earlier claims left undone.
func (s *table) catchUp(ctx context.Context) error {
	if err := s.withdrawAll(ctx); err != nil {
		return err
	}
	return s.recheckLocked(ctx)
}

// awaitTurn makes a store's ordinary claims run one at a time. Concurrent claims would choose the
// same messages, and all but one would start again. A claim that gets no turn within its budget
// returns nothing, as after a lost race.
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

// backOff sleeps after a lost race, and reports whether there is time for another try. Relays all
// choose the oldest messages, so claims that overlap only waste the server's time. The sleep is
// therefore many times longer than a large claim takes. The relay that won is still awake.
func backOff(ctx context.Context, within budget, took time.Duration, messages int) bool {
	const perMessage, longest = 2 * time.Millisecond, 900 * time.Millisecond
	most := min(2*took+time.Duration(messages)*perMessage, longest, max(within.left()/2, 0))
	// A relay takes a claim of two seconds for a sign of a dead connection.
	return within.used()+most < time.Second+2*took && storekit.Sleep(ctx, most/2+rand.N(most/2+1))
}

// sleepUpTo sleeps for a random time after a conflict, so that the two sides do not collide
// again. It returns false if the context ended.
func sleepUpTo(ctx context.Context, most time.Duration) bool {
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

// findSuspects reads until it finds a suspect that is first on its key. There are only as
// many suspects as crashed relays had claimed.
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

// readSuspects uses the best index that the client may use. The fallback reads every unfinished message.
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
	seen, err := q.classify(ctx, window)
	if err == nil && q.again { // It reset malformed messages, which the next claim finds.
		seen, err = q.classify(ctx, slices.DeleteFunc(window, func(c candidate) bool { return c.malformed }))
	}
	return seen.unblocked, err
}

// take opens the claim and reads its messages. It returns [evtoutbox.ErrClaimLost] if none is left.
func (c *claim) take(ctx context.Context, chosen []candidate, mark bson.D, settlerOf settler) (evtoutbox.Batch, error) {
	if err := c.open(ctx, ticketsFor(chosen), mark); err != nil {
		return nil, err
	}
	msgs, err := c.readOwned(ctx, chosen)
	if err == nil && len(msgs) == 0 {
		err = cmp.Or(c.end(ctx), evtoutbox.ErrClaimLost)
	} else if err == nil && len(msgs) < len(chosen) {
		// Give back the messages that follow a missing one, and the missing message's ticket too.
		// If a failover lowered its epoch, that ticket could become current again.
		kept := column(column(msgs, ticketOf), ticket.stored)
		err = lostIfNone(c.claims.update(ctx, c.isLive(), set(doc("tickets", kept))))
	}
	var settling storekit.Claim
	if err == nil {
		settling, err = settlerOf(ctx, c, chosen)
	}
	if err == nil {
		c.arrivals.hold(msgs)
		return storekit.NewBatch(settling, msgs, ticketOf), nil
	} else if !errors.Is(err, evtoutbox.ErrClaimLost) {
		c.abort(ctx, nil)
	}
	return nil, err
}

// readOwned reads the chosen messages, and stops each key at its first missing one. A message is
// missing if another relay has settled it since it was chosen, or a failover has undone it. The read
// is at a majority, so that it is also safe while the collection moves to another shard.
func (c *claim) readOwned(ctx context.Context, chosen []candidate) ([]evtoutbox.ClaimedMessage, error) {
	found, err := c.messages.durable().find(ctx, idIndex, match(areCurrent(ticketsFor(chosen)...)), limit(len(chosen)))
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
