package mongodb

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"
)

// maxFreeing is how many claims a recovery frees at once.
const maxFreeing = 16

// isFromTheFuture is true of a claim that was restored from a cluster whose clock is ahead.
var isFromTheFuture = op("$gt", "$claimed_at", fromNow(time.Minute))

// RecoverStuck implements [evtoutbox.Store].
func (s *table) RecoverStuck(ctx context.Context) (int, error) {
	return call(ctx, s, "recover stuck claims", s.recoverStuck)
}

func (s *table) recoverStuck(ctx context.Context) (freed int, err error) {
	if err := s.withdrawAll(ctx); err != nil {
		return 0, err
	}
	defer s.arrivals.forget()
	sweepErr := s.sweepParked(ctx) // First, since freeing can use up the time.
	freed, err = s.freeExpired(ctx)
	if err := cmp.Or(err, sweepErr); err != nil {
		return freed, err
	}
	// What is left can wait for the next call, so running out of time is no failure.
	if err = s.refreshShelf(ctx); err == nil {
		err = s.setAsideNoted(ctx)
	}
	if mongo.IsTimeout(err) {
		err = nil
	}
	return freed, err
}

// freeExpired marks a claim, which settles the race with its renewal, then frees
// its messages, then deletes it. Any relay can finish what another began.
func (s *table) freeExpired(ctx context.Context) (freed int, err error) {
	hasExpired := doc("$expr", op("$or", op("$lt", "$lease_until", "$$NOW"), isFromTheFuture))
	isFreed := doc("freed", true)
	tokens, err := s.claims.ids(ctx, idIndex, match(op("$or", hasExpired, isFreed)), limit(maxIDs))
	if err != nil || len(tokens) == 0 {
		return 0, err
	}
	if _, err := s.claims.durable().update(ctx, join(in("_id", tokens), hasExpired), set(isFreed)); err != nil {
		return 0, err
	}
	// A handler that died between its mark and its commit has a lock on its message
	// for a minute. That must not hold up the other claims.
	var (
		freeing errgroup.Group
		total   atomic.Int64
	)
	freeing.SetLimit(maxFreeing)
	for _, token := range tokens {
		freeing.Go(func() error {
			count, err := s.free(ctx, join(doc("_id", token), isFreed))
			total.Add(int64(count))
			return err
		})
	}
	err = freeing.Wait()
	return int(total.Load()), err
}

// free ends the ownerships of a claim that has been marked, and deletes it.
func (s *table) free(ctx context.Context, claim bson.D) (freed int, err error) {
	found, err := s.claims.durable().first(ctx, idIndex, match(claim))
	switch tickets := ticketsOf(found); {
	case err != nil || len(tickets) == 0: // It was renewed in time, or another relay has freed it.
		return 0, err
	case !found.Lookup("repair").IsZero():
		_, err = s.messages.durable().update(ctx, areCurrent(tickets...), nextEpoch)
	default: // Only here does a gap in the counters arise, so interrupted can keep count of it.
		freed, err = s.messages.durable().update(ctx, areCurrent(tickets...), doc("$inc", ascending("epoch", "started", "interrupted")))
	}
	if err == nil {
		_, err = s.claims.remove(ctx, claim)
	}
	return freed, err
}
