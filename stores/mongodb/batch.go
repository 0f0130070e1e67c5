package mongodb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// batch is one document of the claims collection, which has the lease, and the
// messages that carry its token, which fences every write to them.
type batch struct {
	store    *Store
	token    bson.Binary
	lease    time.Duration
	messages []evtoutbox.ClaimedMessage

	// safeUntil is a local time before which the lease cannot have run out.
	safeUntil time.Time

	// unsettled lets the last settle end the claim.
	unsettled map[documentID]bool
}

func (s *Store) newBatch(lease time.Duration) *batch {
	token := uuid.New()
	return &batch{store: s, token: bson.Binary{Subtype: bson.TypeBinaryUUID, Data: token[:]}, lease: lease}
}

func (b *batch) isOwned() bson.D { return doc("claim", b.token) }

// isLive matches the claim until recovery starts on it.
func (b *batch) isLive() bson.D { return join(doc("_id", b.token), doc("freed", nil)) }

// open is an upsert because only an update can read the server's clock.
func (b *batch) open(ctx context.Context, ids []documentID) error {
	b.safeUntil = time.Now().Add(b.lease)
	_, err := b.store.claims.UpdateMany(ctx, doc("_id", b.token),
		[]bson.D{set(doc("lease_until", fromNow(b.lease)), doc("ids", literal(idArray(ids))))}, options.UpdateMany().SetUpsert(true))
	return err
}

func (b *batch) end(ctx context.Context) error {
	_, err := b.store.claims.DeleteMany(ctx, b.isLive())
	return err
}

func (b *batch) Messages() []evtoutbox.ClaimedMessage { return b.messages }

func (b *batch) Ack(ctx context.Context, msgs ...evtoutbox.ClaimedMessage) error {
	return b.settle(ctx, msgs, msgs, func(ctx context.Context, ids []documentID) (int, error) {
		if b.store.retention == 0 {
			return remove(ctx, b.store.messages.Collection, ids, b.isOwned())
		}
		return update(ctx, b.store.messages.Collection, ids, b.isOwned(), []bson.D{set(
			isPublished, doc("frees_key", true), increment("finished"),
			doc("published_at", "$$NOW"), doc("expires_at", fromNow(b.store.retention)),
			unset("claim", "claimed_at", "retry_at", "interrupted"),
		)})
	})
}

func (b *batch) Fail(ctx context.Context, failures ...evtoutbox.Failure) error {
	var leavingLine []evtoutbox.ClaimedMessage
	for _, f := range failures {
		if f.Abandon != "" && f.FreeKey {
			leavingLine = append(leavingLine, f.Message)
		}
	}
	msgs := column(failures, func(f evtoutbox.Failure) evtoutbox.ClaimedMessage { return f.Message })
	return b.settle(ctx, msgs, leavingLine, func(ctx context.Context, _ []documentID) (int, error) {
		result, err := b.store.messages.durable.BulkWrite(ctx, column(failures, b.failure))
		if err != nil {
			return 0, err
		}
		return int(result.MatchedCount), nil
	})
}

func (b *batch) failure(f evtoutbox.Failure) mongo.WriteModel {
	change := join(increment("finished"), doc("last_error", literal(evtoutbox.CleanErrorText(f.Error))), unset("claim", "claimed_at"))
	if f.Counted {
		change = join(change, increment("failed"))
	}
	if f.Abandon == "" {
		change = join(change, isWaiting, doc("retry_at", fromNow(f.Delay)))
	} else {
		change = join(change, isAbandoned, doc("reason", literal(string(f.Abandon))), unset("retry_at", "interrupted"))
		if f.FreeKey {
			change = join(change, doc("frees_key", true))
		}
	}
	return mongo.NewUpdateManyModel().SetHint(idIndex).
		SetFilter(among([]documentID{handleOf(f.Message)}, b.isOwned())).SetUpdate([]bson.D{set(change)})
}

func (b *batch) Release(ctx context.Context, msgs ...evtoutbox.ClaimedMessage) error {
	return unlessLost(b.settle(ctx, msgs, nil, b.giveBack))
}

func (b *batch) Close(ctx context.Context) error {
	err := unlessLost(b.settleIDs(ctx, slices.Collect(maps.Keys(b.unsettled)), nil, b.giveBack))
	if err == nil {
		b.unsettled = nil
	}
	return err
}

func unlessLost(err error) error {
	if errors.Is(err, evtoutbox.ErrClaimLost) {
		return nil
	}
	return err
}

func (b *batch) giveBack(ctx context.Context, ids []documentID) (int, error) {
	return update(ctx, b.store.messages.Collection, ids, b.isOwned(), join(disown, doc("$inc", doc("started", -1))))
}

var disown = doc("$unset", ascending("claim", "claimed_at"))

// fencedWrite changes those of the messages that carry the batch's token, and
// returns their number.
type fencedWrite func(ctx context.Context, ids []documentID) (int, error)

// settle writes to msgs, and unparks what waited behind those of them that leave
// their keys' lines.
func (b *batch) settle(ctx context.Context, msgs, leavingLine []evtoutbox.ClaimedMessage, write fencedWrite) error {
	var keys []string
	for _, msg := range leavingLine {
		if msg.Ordered() {
			keys = append(keys, msg.Key)
		}
	}
	return b.settleIDs(ctx, column(msgs, handleOf), keys, write)
}

func (b *batch) settleIDs(ctx context.Context, ids []documentID, keys []string, write fencedWrite) error {
	if len(ids) == 0 {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx = withoutSession(ctx)
	// Recovery takes the token from one message at a time. Asking first keeps a
	// relay that wakes half-way through from settling the rest.
	if !time.Now().Before(b.safeUntil) {
		if err := b.checkLive(ctx); err != nil {
			return err
		}
	}
	settled, err := write(ctx, ids)
	if err == nil {
		err = b.store.unpark(ctx, keys)
	}
	if err != nil {
		return fmt.Errorf("settle: %w", b.store.explain(err))
	}
	// A shortfall can also be the repeat of a call whose reply was lost.
	if settled < len(ids) {
		if err := b.checkLive(ctx); err != nil {
			return err
		}
	}
	for _, id := range ids {
		delete(b.unsettled, id)
	}
	if len(b.unsettled) == 0 {
		_ = b.end(ctx) // The outcome is stored, and recovery removes a claim that is left over.
	}
	return nil
}

func (b *batch) checkLive(ctx context.Context) error {
	switch err := b.store.claims.FindOne(ctx, b.isLive(), options.FindOne().SetProjection(ascending("_id"))).Err(); {
	case errors.Is(err, mongo.ErrNoDocuments):
		return evtoutbox.ErrClaimLost
	case err != nil:
		return fmt.Errorf("settle: %w", b.store.explain(err))
	}
	return nil
}

func (b *batch) Extend(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	safeUntil := time.Now().Add(b.lease)
	// A primary that has been replaced without knowing it cannot reach a majority.
	result, err := b.store.claims.durable.UpdateMany(withoutSession(ctx), b.isLive(), []bson.D{set(doc("lease_until", fromNow(b.lease)))})
	if err != nil {
		return fmt.Errorf("extend: %w", b.store.explain(err))
	}
	if result.MatchedCount == 0 {
		return evtoutbox.ErrClaimLost
	}
	b.safeUntil = safeUntil
	return nil
}

// handleOf returns an ID that matches nothing for a message from another store.
func handleOf(msg evtoutbox.ClaimedMessage) documentID {
	if id, ok := msg.Handle.(documentID); ok {
		return id
	}
	return noID
}
