package mongodb

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	// minWindow lets a small claim see past a few blocked messages.
	minWindow = 64
	// wideWindow is for a claim that has a crowd of them to clear away.
	wideWindow = 2000
	// maxIDs keeps a command that lists IDs or keys under MongoDB's 16 MiB.
	maxIDs = 5000
	// maxRaces is how often a claim starts again when others took all it chose.
	maxRaces = 3
)

// Claim implements [evtoutbox.Store]. It returns only when a majority of the
// replica set has the claim, and so the messages too.
func (s *Store) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	ctx, req = withoutSession(ctx), req.WithDefaults()
	req.Limit = min(req.Limit, maxIDs)
	for race := 0; req.Limit > 0 && race < maxRaces; race++ {
		chosen, err := s.choose(ctx, req)
		if err != nil {
			return nil, fmt.Errorf("claim: %w", s.explain(err))
		}
		if len(chosen) == 0 {
			break
		}
		claimed := s.newBatch(req.Lease)
		if err := claimed.take(ctx, req, chosen); err != nil {
			claimed.abort(ctx, chosen)
			return nil, fmt.Errorf("claim: %w", s.explain(err))
		}
		if len(claimed.messages) > 0 {
			return claimed, nil
		}
	}
	return s.newBatch(req.Lease), nil
}

// choose returns the messages that a claim should try to take, best first.
func (s *Store) choose(ctx context.Context, req evtoutbox.ClaimRequest) (clear []candidate, err error) {
	switch {
	case len(req.IDs) > 0:
		clear, err = s.findNamed(ctx, req)
	case req.Suspect:
		clear, err = s.findSuspects(ctx, req)
	default:
		clear, err = s.findReady(ctx, req)
	}
	clear = clear[:min(len(clear), req.Limit)]
	bytes := 0
	for i, c := range clear {
		if bytes += c.size; bytes > req.MaxBytes && i > 0 {
			return clear[:i], err
		}
	}
	return clear, err
}

func (s *Store) findNamed(ctx context.Context, req evtoutbox.ClaimRequest) ([]candidate, error) {
	w, err := s.readNamed(ctx, req)
	if err != nil {
		return nil, err
	}
	clear, _, err := s.lineUp(ctx, w.candidates)
	return clear, err
}

// findSuspects reads on until it finds one that is first on its key. There are no
// more of them than crashed relays had in hand.
func (s *Store) findSuspects(ctx context.Context, req evtoutbox.ClaimRequest) ([]candidate, error) {
	for skip, size := 0, minWindow; ; skip, size = skip+size, wideWindow {
		w, err := s.readSuspects(ctx, req, skip, size)
		if err != nil {
			return nil, err
		}
		clear, _, err := s.lineUp(ctx, w.candidates)
		if err != nil || len(clear) > 0 || len(w.candidates) < size {
			return clear, err
		}
	}
}

// findReady looks at the front of the ready index, again and again for as long
// as it finds nothing to take but something to move into or out of that index.
func (s *Store) findReady(ctx context.Context, req evtoutbox.ClaimRequest) ([]candidate, error) {
	began := time.Now()
	for size, step := max(req.Limit, minWindow), req.Limit; ; size, step = max(size, wideWindow), max(step, wideWindow) {
		w, err := s.readReady(ctx, req, size)
		if err == nil && w.incomplete() {
			if err = s.restore(ctx, w, req.SkipTopics, step); err == nil {
				w, err = s.readReady(ctx, req, size)
			}
		}
		if err != nil {
			return nil, err
		}
		full := len(w.candidates) == size
		var skipped []documentID
		allowed := slices.DeleteFunc(w.candidates, func(c candidate) bool {
			skip := slices.Contains(req.SkipTopics, c.topic)
			if skip {
				skipped = append(skipped, c.id)
			}
			return skip
		})
		clear, blocked, err := s.lineUp(ctx, allowed)
		if err != nil {
			return nil, err
		}
		moved, err := s.setAside(ctx, skipped, blocked, w.now)
		if err != nil {
			return nil, err
		}
		more := full && moved > 0 || !full && w.incomplete()
		// Being cut off in the middle of a claim would cost its messages an attempt.
		deadline, limited := ctx.Deadline()
		if len(clear) > 0 || !more || limited && time.Until(deadline) < time.Since(began) {
			return clear, nil
		}
	}
}

// take claims those of the chosen messages that no other relay has, and that do
// not follow one which another relay has.
func (b *batch) take(ctx context.Context, req evtoutbox.ClaimRequest, chosen []candidate) error {
	ids := idsOf(chosen)
	// The lease comes first, so that recovery can find whatever carries its token.
	if err := b.open(ctx, ids); err != nil {
		return err
	}
	// A status that stays in the ready index is left alone, so that no index is
	// written to. Any other is brought into it, where freeOrphans looks.
	condition, owner := isReady, b.isOwned()
	if len(req.IDs) > 0 || req.Suspect {
		condition, owner = isDue(), join(owner, doc("status", stateReady))
	}
	_, err := update(ctx, b.store.messages.durable, ids, join(condition, isUnowned, isSuspect(req)),
		join(set(owner), doc("$inc", doc("started", 1)), doc("$currentDate", doc("claimed_at", true))))
	if err != nil {
		return err
	}
	surplus, err := b.readBack(ctx, chosen)
	if err != nil {
		return err
	}
	if _, err := b.giveBack(ctx, surplus); err != nil || len(b.messages) > 0 {
		return err
	}
	return b.end(ctx)
}

// readBack fills the batch, and returns what it won but must not keep.
func (b *batch) readBack(ctx context.Context, chosen []candidate) (surplus []documentID, err error) {
	places := make(map[documentID]int, len(chosen))
	for i, c := range chosen {
		places[c.id] = i
	}
	won := make([]evtoutbox.ClaimedMessage, len(chosen))
	err = b.store.messages.each(ctx, idIndex, []bson.D{match(among(idsOf(chosen), b.isOwned()))}, func(stored bson.Raw) {
		msg, seq := decode(stored)
		// With another seq, it is a new message that has reused the ID.
		if place, ok := places[handleOf(msg)]; ok && chosen[place].seq == seq {
			won[place] = msg
		} else {
			surplus = append(surplus, handleOf(msg))
		}
	})
	if err != nil {
		return nil, err
	}
	broken := map[string]bool{}
	b.messages, b.unsettled = won[:0], make(map[documentID]bool, len(chosen))
	for i, c := range chosen {
		switch {
		case won[i].Handle == nil:
			broken[c.key] = c.key != ""
		case broken[c.key]:
			surplus = append(surplus, c.id)
		default:
			b.messages = append(b.messages, won[i])
			b.unsettled[c.id] = true
		}
	}
	return surplus, nil
}

// abort gives back whatever a claim that failed may have taken. If that fails
// too, the lease runs out, at the price of one unreported attempt.
func (b *batch) abort(ctx context.Context, chosen []candidate) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if _, err := b.giveBack(ctx, idsOf(chosen)); err == nil {
		_ = b.end(ctx)
	}
}

func idsOf(candidates []candidate) []documentID {
	return column(candidates, func(c candidate) documentID { return c.id })
}
