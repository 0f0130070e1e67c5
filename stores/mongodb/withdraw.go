package mongodb

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// A claim that returns an error may have been written anyway, or its write may still arrive. If
// its lease ran out, each of its messages would be charged with a crash. So the store withdraws
// the claim, and neither claims nor recovers until the primary has confirmed that.

// abort withdraws the claim now if it can. Otherwise the store's next calls do. It is given
// the tickets of any messages to which a write may still be under way.
func (c *claim) abort(ctx context.Context, written []ticket) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	c.failedClaims.Store(c, written)
	_ = c.withdrawAll(ctx)
}

func (s *table) withdrawAll(ctx context.Context) error {
	for failed, written := range s.failedClaims.Range {
		if err := failed.(*claim).withdraw(ctx, written.([]ticket)); err != nil {
			return fmt.Errorf("give back a claim that failed: %w", err)
		}
		s.failedClaims.Delete(failed)
	}
	return nil
}

// withdraw can be repeated. It waits for no majority, since the lack of one may be why
// the claim failed.
func (c *claim) withdraw(ctx context.Context, written []ticket) (err error) {
	if len(written) > 0 {
		_, err = c.messages.update(ctx, areCurrent(written...), nextEpoch)
	} else {
		err = c.blockLateWrite(ctx)
	}
	if err == nil {
		_, err = c.claims.remove(ctx, join(c.isLive(), doc("tickets._id", doc("$ne", c.token))))
	}
	return err
}

// blockLateWrite inserts an empty claim with this claim's _id, so that a write that arrives late
// fails. Recovery removes it later. If the write has already arrived, this marks the claim as a
// repair's instead, so that a recovery which has begun on it counts no attempt.
func (c *claim) blockLateWrite(ctx context.Context) error {
	const lateWrite = 5 * time.Minute // How long a write may be under way after its connection closed.
	unlessSet := func(field string, value any) bson.D { return doc(field, op("$ifNull", "$"+field, value)) }
	_, err := c.claims.UpdateMany(ctx, doc("_id", c.token), []bson.D{set(
		isRepairs, unlessSet("claimed_at", "$$NOW"), unlessSet("lease_until", fromNow(lateWrite)),
		unlessSet("tickets", literal([]storedTicket{{ID: c.token}})),
	)}, options.UpdateMany().SetUpsert(true).SetHint(idIndex))
	return err
}
