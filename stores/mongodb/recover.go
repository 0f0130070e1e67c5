package mongodb

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// orphanWindow is how much of the ready index each recovery checks for orphans.
const orphanWindow = 1000

// RecoverStuck implements [evtoutbox.Store].
func (s *Store) RecoverStuck(ctx context.Context) (int, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	freed, err := s.recoverStuck(withoutSession(ctx))
	if err != nil {
		return freed, fmt.Errorf("recover stuck claims: %w", s.explain(err))
	}
	return freed, nil
}

func (s *Store) recoverStuck(ctx context.Context) (int, error) {
	freed, err := s.freeExpired(ctx)
	if err != nil {
		return freed, err
	}
	orphans, err := s.freeOrphans(ctx)
	if err != nil {
		return freed + orphans, err
	}
	return freed + orphans, s.sweepParked(ctx)
}

// freeExpired marks a claim, which settles the race with its renewal, then frees
// its messages, then deletes it. Any relay can finish what another began.
func (s *Store) freeExpired(ctx context.Context) (freed int, err error) {
	hasExpired, isFreed := doc("$expr", op("$lt", "$lease_until", "$$NOW")), doc("freed", true)
	tokens, err := s.claims.ids(ctx, idIndex, match(op("$or", hasExpired, isFreed)), limit(maxIDs))
	if err != nil {
		return 0, err
	}
	if _, err := update(ctx, s.claims.durable, tokens, hasExpired, set(isFreed)); err != nil {
		return 0, err
	}
	for _, token := range tokens {
		var ids []documentID
		claim := []documentID{token}
		err := s.claims.each(ctx, idIndex, []bson.D{match(among(claim, isFreed))}, func(found bson.Raw) {
			listed, _ := found.Lookup("ids").ArrayOK()
			for _, id := range fieldsOf(bson.Raw(listed)) {
				ids = append(ids, idOf(id))
			}
		})
		if err != nil {
			return freed, err
		}
		count, err := s.interrupt(ctx, token, ids)
		if freed += count; err != nil {
			return freed, err
		}
		if _, err := remove(ctx, s.claims.Collection, claim, isFreed); err != nil {
			return freed, err
		}
	}
	return freed, nil
}

// freeOrphans frees messages whose token names no claim. They come from a write
// that arrived after its claim was freed, or from a failover that rolled back
// half of one. Every claimed message is in the ready index, and one that stays
// there comes to its front.
func (s *Store) freeOrphans(ctx context.Context) (freed int, err error) {
	held := map[documentID][]documentID{}
	err = s.messages.each(ctx, readyIndex.name, []bson.D{
		match(isReady), sortBy(byRank), limit(orphanWindow), match(doc("claim", doc("$ne", nil))), project("_id", "claim"),
	}, func(found bson.Raw) {
		token := idOf(found.Lookup("claim"))
		held[token] = append(held[token], idOf(found.Lookup("_id")))
	})
	if err != nil || len(held) == 0 {
		return 0, err
	}
	// A claim is written before its tokens, so it has to be read after them.
	open, err := s.claims.ids(ctx, idIndex, match(among(slices.Collect(maps.Keys(held)), nil)))
	if err != nil {
		return 0, err
	}
	for _, token := range open {
		delete(held, token)
	}
	for token, ids := range held {
		count, err := s.interrupt(ctx, token, ids)
		if freed += count; err != nil {
			return freed, err
		}
	}
	return freed, nil
}

// interrupt frees messages whose attempt never reported back. Only here does a gap
// in the counters outlive a claim, so interrupted can keep count of it.
func (s *Store) interrupt(ctx context.Context, token documentID, ids []documentID) (int, error) {
	return update(ctx, s.messages.Collection, ids, doc("claim", doc("$eq", token.value())), join(disown, doc("$inc", doc("interrupted", 1))))
}
