package mongodb

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// The guard is a validator on the claims collection. It refuses the claims of a relay
// that would deliver the outbox's messages itself, whichever release that is of.

// guardRule is in the server's error, which is all that an earlier release can show.
const guardRule = "this outbox has subscriptions, so only a relay that has them may claim from it"

var isCopiers = doc("copier", true)

func guardCommand(outbox string, on bool) bson.D {
	guard := bson.D{}
	if on {
		ofNoMessage := op("$eq", "$tickets._id", bson.A{"$_id"}) // As Check makes.
		guard = doc("$expr", doc("$let", join(doc("vars", doc("rule", guardRule)), doc("in", op("$or", "$copier", "$repair", ofNoMessage)))))
	}
	// "moderate" lets a claim that was already open be extended and recovered.
	return join(doc("collMod", outbox+claimsSuffix), doc("validator", guard), doc("validationLevel", "moderate"), doc("validationAction", "error"))
}

func isGuard(options bson.Raw) bool {
	return text(options.Lookup("validator", "$expr", "$let", "vars", "rule")) == guardRule && isEnforced(options)
}

func (s *table) setGuard(ctx context.Context, on bool) error {
	var found installation
	if err := s.inspectCollections(ctx, &found); err != nil || found.guarded == on {
		return err
	}
	return s.alter(ctx, guardCommand(s.collection, on))
}

// alter runs a collMod with a short timeout, and retries. A collMod waits for open transactions,
// and while it waits, every other call on the collection waits behind it.
func (s *table) alter(ctx context.Context, collMod bson.D) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, 800*time.Millisecond)
		err := s.db.RunCommand(attempt, collMod).Err()
		cancel()
		if !mongo.IsTimeout(err) || !storekit.Sleep(ctx, 2*time.Second) {
			return err
		}
	}
}

// checkGuard is for an outbox that has just been found without its guard. It looks again,
// since another process may be subscribing or unsubscribing.
func (s *table) checkGuard(ctx context.Context) error {
	before, err := s.readSubscriptions(ctx)
	if err != nil || len(before) == 0 {
		return err
	}
	var found installation
	if err := s.inspectCollections(ctx, &found); err != nil || found.guarded {
		return err
	}
	if after, err := s.readSubscriptions(ctx); err != nil || !slices.Equal(before, after) {
		return err
	}
	return fmt.Errorf("%w: %s has subscriptions, and its claims lack the validator that keeps other relays out; %s",
		evtoutbox.ErrSetup, s.qualified(), storekit.MigrateRemedy(s.kind))
}

// exclusively runs one change of the subscriptions at a time, among all processes, since no
// transaction can cover the collections that it makes and drops. The lock is a lease.
func (s *table) exclusively(ctx context.Context, work func(context.Context) error) error {
	const lease = 15 * time.Second
	lock, token := doc("_id", "lock"), bson.NewObjectID()
	mine := join(lock, doc("holder", token))
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), afterDeadline)
		defer cancel()
		_, _ = s.format.remove(ctx, mine) // It also runs out.
	}()
	isTaken := op("$and", op("$gt", "$until", "$$NOW"), op("$lt", "$until", fromNow(2*lease))) // A later one was restored from elsewhere.
	take := []bson.D{doc("$replaceWith", op("$cond", isTaken, "$$ROOT", join(mine, doc("until", fromNow(lease)))))}
	for {
		if taken, err := s.format.durable().upsert(ctx, lock, take); err != nil {
			return err
		} else if taken {
			break
		}
		if !sleepUpTo(ctx, time.Second/4) {
			return fmt.Errorf("another process is changing the subscriptions: %w", ctx.Err())
		}
	}
	held, lose := context.WithCancel(ctx)
	defer lose()
	go func() {
		defer lose()
		for storekit.Sleep(held, lease/5) {
			if renewed, err := s.format.update(held, mine, []bson.D{set(doc("until", fromNow(lease)))}); err == nil && renewed == 0 {
				return
			}
		}
	}()
	return work(held)
}
