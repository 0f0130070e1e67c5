package mongodb

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// claim is one document of the claims collection. It implements [storekit.Claim].
type claim struct {
	*table

	token documentID
	lease time.Duration

	// safeUntil is a local time before which the lease cannot have run out.
	safeUntil time.Time
}

func (s *table) newClaim(lease time.Duration) *claim {
	// IDs that rise with time keep the open claims together, apart from the deleted ones.
	random := uuid.Must(uuid.NewV7())
	kind, encoded, _ := bson.MarshalValue(bson.Binary{Subtype: bson.TypeBinaryUUID, Data: random[:]}) // It always encodes.
	return &claim{table: s, token: documentID{kind, string(encoded)}, lease: lease}
}

// isLive matches the claim until recovery starts on it.
func (c *claim) isLive() bson.D { return join(doc("_id", c.token), doc("freed", nil)) }

// open fails with a duplicate key if another claim has any of the tickets. It is an upsert
// because only an update can read the server's clock, and it names the unique index so as
// to fail if that has been dropped. No value is greater than true, so it reads none of that index.
func (c *claim) open(ctx context.Context, tickets []ticket, mark bson.D) error {
	c.safeUntil = time.Now().Add(c.lease)
	_, err := c.claims.durable().UpdateMany(ctx, join(doc("_id", c.token), doc("tickets", doc("$gt", true))),
		[]bson.D{set(doc("claimed_at", "$$NOW"), doc("lease_until", fromNow(c.lease)), doc("tickets", literal(column(tickets, ticket.stored))), mark)},
		options.UpdateMany().SetUpsert(true).SetHint(ticketsIndex))
	if hasCode(err, codeFailedValidation) {
		return storekit.ErrSubscribed
	}
	if wroteNothing := mongo.IsDuplicateKeyError(err) || isMissingIndex(err) || hasCode(err, codeUnauthorized); err != nil && !wroteNothing {
		c.abort(ctx, nil)
	}
	return explainNoMajority(err)
}

func (c *claim) end(ctx context.Context) error {
	_, err := c.claims.remove(ctx, c.isLive())
	return err
}

func (c *claim) checkLive(ctx context.Context) error {
	found, err := c.claims.ids(ctx, idIndex, match(c.isLive()))
	return lostIfNone(len(found), err)
}

// checkLiveIfLate checks a claim whose lease may have run out. A recovery frees one message at
// a time, and a relay that wakes half-way through must not settle the rest.
func (c *claim) checkLiveIfLate(ctx context.Context) error {
	if time.Now().Before(c.safeUntil) {
		return nil
	}
	return c.checkLive(ctx)
}

func lostIfNone(matched int, err error) error {
	if err == nil && matched == 0 {
		return evtoutbox.ErrClaimLost
	}
	return err
}

// Extend waits for a majority, so that it fails on a primary that has been replaced without knowing.
func (c *claim) Extend(ctx context.Context) error {
	return c.run(ctx, func(ctx context.Context) error {
		safeUntil := time.Now().Add(c.lease)
		err := lostIfNone(c.claims.durable().update(ctx, c.isLive(), []bson.D{set(doc("lease_until", fromNow(c.lease)))}))
		if err == nil {
			c.safeUntil = safeUntil
		}
		return err
	})
}

func (c *claim) Settle(ctx context.Context, s storekit.Settlement) error {
	err := c.run(ctx, func(ctx context.Context) error { return c.settle(ctx, s) })
	if err != nil && !errors.Is(err, evtoutbox.ErrClaimLost) && s.Outcome == storekit.Released && s.EndsClaim {
		c.failedClaims.Store(c, column(s.Messages, ticketOf)) // A relay that is stopping will not try again.
	}
	return err
}

func (c *claim) settle(ctx context.Context, s storekit.Settlement) error {
	if err := c.checkLiveIfLate(ctx); err != nil {
		return err
	}
	settled, err := c.writeOutcomes(ctx, s)
	if err == nil {
		err = c.unpark(ctx, s.FreedKeys())
	}
	// Fewer matches need not mean a lost claim: a handler may have marked a message, or this may be a repeated call.
	if err == nil && settled < len(s.Messages) {
		err = c.checkLive(ctx)
	}
	if err == nil && s.EndsClaim {
		_ = c.end(ctx) // The outcome is stored, and recovery removes a claim that is left over.
	}
	return err
}

// writeOutcomes changes those of the messages whose tickets are current, and returns their number.
func (s *table) writeOutcomes(ctx context.Context, of storekit.Settlement) (int, error) {
	switch tickets := column(of.Messages, ticketOf); {
	case of.Outcome == storekit.Published && s.retention == 0:
		return s.messages.remove(ctx, areCurrent(tickets...))
	case of.Outcome == storekit.Published:
		return s.progress.update(ctx, areCurrent(tickets...), s.markPublished())
	case of.Outcome == storekit.Released: // If this were undone, they would be charged with a crash.
		return s.messages.durable().update(ctx, areCurrent(tickets...), nextEpoch)
	}
	result, err := s.messages.durable().BulkWrite(ctx, column(of.Failures, storeFailure))
	if err != nil {
		return 0, err
	}
	return int(result.MatchedCount), nil
}

var nextEpoch = doc("$inc", doc("epoch", 1))

func (s *table) markPublished() []bson.D {
	return []bson.D{set(s.retained(), withPriority, increment("epoch", "started", "finished"), unset("retry_at", "interrupted"))}
}

// retained is the fields of a message that has just been published.
func (s *table) retained() bson.D {
	return join(nowPublished, doc("frees_key", true), doc("published_at", "$$NOW"), doc("expires_at", fromNow(s.retention)))
}

func storeFailure(f evtoutbox.Failure) mongo.WriteModel {
	change := join(withPriority, increment("epoch", "started", "finished"), doc("last_error", literal(f.Error)))
	if f.Counted {
		change = join(change, increment("failed"))
	}
	if f.ClearsSuspicion {
		gap := op("$subtract", op("$ifNull", "$started", 0), op("$ifNull", "$finished", 0))
		change = join(change, doc("cleared", op("$cond", op("$gt", gap, 0), gap, "$$REMOVE")))
	}
	if f.ClearsSuspicion || f.Abandon != "" {
		change = join(change, unset("interrupted"))
	}
	if f.Abandon == "" {
		change = join(change, nowRetrying, doc("retry_at", fromNow(f.Delay)))
	} else {
		change = join(change, nowAbandoned, doc("reason", literal(string(f.Abandon))), unset("retry_at"))
		if f.FreesKey {
			change = join(change, doc("frees_key", true))
		}
	}
	return mongo.NewUpdateManyModel().SetHint(idIndex).SetFilter(areCurrent(ticketOf(f.Message))).SetUpdate([]bson.D{set(change)})
}
