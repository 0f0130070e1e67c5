package mongodb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
)

const (
	// minWindow lets a small claim see past a few blocked messages.
	minWindow = 64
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
	for race := 0; req.Limit > 0 && race < maxRaces; race++ {
		began := time.Now()
		chosen, err := s.choose(ctx, req)
		if err != nil {
			return nil, fmt.Errorf("claim: %w", s.explain(err))
		}
		if len(chosen) == 0 {
			break
		}
		if moved, err := s.checkClock(ctx); errors.Is(err, errBeingRenumbered) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("claim: %w", s.explain(err))
		} else if moved {
			continue
		}
		claimed := s.newBatch(req.Lease)
		switch err := claimed.take(ctx, chosen); {
		case mongo.IsDuplicateKeyError(err):
			standBack(ctx, time.Since(began))
		case errors.Is(err, evtoutbox.ErrClaimLost):
		case err != nil:
			claimed.abort(ctx)
			return nil, fmt.Errorf("claim: %w", s.explain(err))
		case len(claimed.messages) > 0:
			return claimed, nil
		}
	}
	return s.newBatch(req.Lease), nil
}

// standBack follows a lost race that took so long. Relays that try again at once
// stay in step, and do each other's work over and over.
func standBack(ctx context.Context, took time.Duration) {
	sleep.For(ctx, rand.N(min(2*took, time.Second/4)+1)) //nolint:gosec // Jitter need not be unpredictable.
}

// choose returns the messages that a claim should try to take, best first.
func (s *table) choose(ctx context.Context, req evtoutbox.ClaimRequest) (unblocked []candidate, err error) {
	switch {
	case len(req.IDs) > 0:
		unblocked, err = s.findNamed(ctx, req)
	case req.Suspect:
		unblocked, err = s.findSuspects(ctx, req)
	default:
		unblocked, err = s.findReady(ctx, req)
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
		found, err := s.readWindow(ctx, idIndex, match(in("_id", storedIDs(ids)), isAllowed(req)))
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
		window, err := s.readSuspects(ctx, match(isAllowed(req)), sortBy(byRank), doc("$skip", skip), limit(size))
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

// findReady looks at the front of the ready index, again and again for as long
// as it finds nothing to take but something to move into or out of that index.
func (s *table) findReady(ctx context.Context, req evtoutbox.ClaimRequest) ([]candidate, error) {
	began, most := time.Now(), req.Limit
	for size, step := max(req.Limit, minWindow), req.Limit; ; size, step = max(size, wideWindow), max(step, wideWindow) {
		v, err := s.survey(ctx, req)
		if err != nil || len(v.found) == 0 {
			return nil, err
		}
		// A probe needs one message, and the rest cost three writes each to bring back,
		// give back and shelve again, while other topics wait. So it comes back short.
		if v.found[shelvedIndex.name] && s.probing.Swap(false) {
			most, step = min(most, probeStep), min(step, probeStep)
			size = minWindow
		}
		if err := s.restore(ctx, v, step); err != nil {
			return nil, err
		}
		window, err := s.readWindow(ctx, readyIndex.name,
			match(isReady, isSuspect(req), areNotCurrent(v.held.tickets())), sortBy(byRank), limit(size))
		if err != nil {
			return nil, err
		}
		if mended, err := s.mend(ctx, window, v.now); err != nil {
			return nil, err
		} else if mended {
			continue
		}
		full := len(window) == size
		var skipped []candidate
		allowed := slices.DeleteFunc(window, func(c candidate) bool {
			skip := slices.Contains(v.skip, c.topic)
			if skip {
				skipped = append(skipped, c)
			}
			return skip
		})
		unblocked, blocked, err := s.lineUp(ctx, allowed)
		if err != nil {
			return nil, err
		}
		moved, err := s.setAside(ctx, skipped, blocked, full, v)
		if err != nil {
			return nil, err
		}
		more := full && moved > 0 || !full && v.incomplete()
		// Being cut off in the middle of a claim would cost its messages an attempt.
		deadline, limited := ctx.Deadline()
		if len(unblocked) > 0 || !more || limited && time.Until(deadline) < time.Since(began) {
			return unblocked[:min(len(unblocked), most)], nil
		}
	}
}

// take fails with a duplicate key if another claim has any of the chosen.
func (b *batch) take(ctx context.Context, chosen []candidate) error {
	tickets := column(chosen, func(c candidate) ticket { return c.ticket })
	if err := b.open(ctx, b.store.claims.durable, tickets); err != nil {
		return err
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
		if _, err := update(ctx, b.store.claims.Collection, b.isLive(), set(doc("tickets", kept))); err != nil {
			return err
		}
	}
	return b.settleTickets(ctx, followers, nil, b.giveBack)
}

// abort withdraws a claim that may have been written although it failed. If that
// fails too, the lease runs out, at the price of one unreported attempt.
func (b *batch) abort(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if len(b.unsettled) > 0 {
		_ = b.Close(ctx)
	} else {
		_ = b.end(ctx) // The claim may never have been written, so its tickets may be another's.
	}
}
