package mongodb

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// A claim that fails may have been written all the same, or may be yet. Left to run out,
// it would charge each of its messages with a crash. So the store withdraws it, and until
// the primary has confirmed that, it neither claims nor recovers.

const (
	// firstWithdrawal is the time for the try that follows the failure, whose context
	// has usually ended.
	firstWithdrawal = time.Second
	// lateWrite is how long a write is expected to be under way after its connection closed.
	lateWrite = 5 * time.Minute
)

// withdrawals are the claims that no caller owns, by token. Each has the tickets that
// it is known to hold, which are none if its write went unanswered.
type withdrawals struct {
	mu      sync.Mutex
	pending map[documentID][]ticket
}

func (w *withdrawals) add(b *batch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pending == nil {
		w.pending = map[documentID][]ticket{}
	}
	w.pending[b.token] = slices.Collect(maps.Keys(b.unsettled))
}

func (w *withdrawals) remove(token documentID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.pending, token)
}

func (w *withdrawals) list() map[documentID][]ticket {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.pending)
}

// abort withdraws a claim now if it can. Otherwise the store's next calls do.
func (b *batch) abort(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), firstWithdrawal)
	defer cancel()
	b.store.withdrawals.add(b)
	_ = b.store.withdrawAll(ctx)
}

func (s *table) withdrawAll(ctx context.Context) error {
	for token, held := range s.withdrawals.list() {
		if err := s.withdraw(ctx, token, held); err != nil {
			return fmt.Errorf("give back a claim that failed: %w", err)
		}
		s.withdrawals.remove(token)
	}
	return nil
}

// withdraw can be repeated. It waits for no majority, since the lack of one may be why
// the claim failed.
func (s *table) withdraw(ctx context.Context, token documentID, held []ticket) (err error) {
	if len(held) > 0 {
		// This also fences any write of the claim's that is still under way.
		_, err = update(ctx, s.messages.Collection, areCurrent(held), nextEpoch)
	} else {
		err = s.forestall(ctx, token)
	}
	if err == nil {
		_, err = remove(ctx, s.claims.Collection, join(isLive(token), doc("tickets._id", doc("$ne", token.value()))))
	}
	return err
}

// forestall takes the _id of a claim that has not arrived, for a claim of no message,
// which recovery removes in time. One that has arrived is marked as a repair's, so that a
// recovery which has already begun on it counts no attempt.
func (s *table) forestall(ctx context.Context, token documentID) error {
	unlessSet := func(field string, value any) bson.D { return doc(field, op("$ifNull", "$"+field, value)) }
	_, err := s.claims.UpdateMany(ctx, doc("_id", token.value()), []bson.D{set(
		isRepairs, unlessSet("claimed_at", "$$NOW"), unlessSet("lease_until", fromNow(lateWrite)),
		unlessSet("tickets", literal(encodeTickets([]ticket{{id: token}}))),
	)}, options.UpdateMany().SetUpsert(true).SetHint(idIndex))
	return err
}
