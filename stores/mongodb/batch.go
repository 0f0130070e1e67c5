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

// batch is one document of the claims collection.
type batch struct {
	store    *table
	token    documentID
	lease    time.Duration
	messages []evtoutbox.ClaimedMessage

	// safeUntil is a local time before which the lease cannot have run out.
	safeUntil time.Time

	// unsettled is what the batch may still write to. The last settle ends the claim.
	unsettled map[ticket]bool
}

func (s *table) newBatch(lease time.Duration) *batch {
	random := uuid.New()
	kind, encoded, _ := bson.MarshalValue(bson.Binary{Subtype: bson.TypeBinaryUUID, Data: random[:]}) // It always encodes.
	return &batch{store: s, token: documentID{kind: kind, encoded: string(encoded)}, lease: lease}
}

// isLive matches a claim until recovery starts on it.
func isLive(token documentID) bson.D { return join(doc("_id", token.value()), doc("freed", nil)) }

// open is an upsert because only an update can read the server's clock. It names
// the unique index so as to fail if that has been dropped.
func (b *batch) open(ctx context.Context, claims *mongo.Collection, tickets []ticket, marks ...bson.D) error {
	b.safeUntil = time.Now().Add(b.lease)
	_, err := claims.UpdateMany(ctx, join(doc("_id", b.token.value()), doc("tickets", false)),
		[]bson.D{set(doc("claimed_at", "$$NOW"), doc("lease_until", fromNow(b.lease)), doc("tickets", literal(encodeTickets(tickets))), join(marks...))},
		options.UpdateMany().SetUpsert(true).SetHint(ticketsIndex))
	return err
}

func (b *batch) end(ctx context.Context) error {
	_, err := remove(ctx, b.store.claims.Collection, isLive(b.token))
	return err
}

func (b *batch) Messages() []evtoutbox.ClaimedMessage { return b.messages }

func (b *batch) Ack(ctx context.Context, msgs ...evtoutbox.ClaimedMessage) error {
	return b.settle(ctx, msgs, msgs, func(ctx context.Context, tickets []ticket) (int, error) {
		if b.store.retention == 0 {
			return remove(ctx, b.store.messages.Collection, areCurrent(tickets))
		}
		return update(ctx, b.store.progress.Collection, areCurrent(tickets), b.store.markPublished())
	})
}

func (s *table) markPublished() []bson.D {
	return []bson.D{set(s.retained(), increment("epoch", "started", "finished"), unset("retry_at", "interrupted"))}
}

// retained is the fields of a message that has just been published.
func (s *table) retained() bson.D {
	return join(nowPublished, doc("frees_key", true), doc("published_at", "$$NOW"), doc("expires_at", fromNow(s.retention)))
}

func (b *batch) Fail(ctx context.Context, failures ...evtoutbox.Failure) error {
	var leavingLine []evtoutbox.ClaimedMessage
	for _, f := range failures {
		if f.Abandon != "" && f.FreesKey {
			leavingLine = append(leavingLine, f.Message)
		}
	}
	msgs := column(failures, func(f evtoutbox.Failure) evtoutbox.ClaimedMessage { return f.Message })
	return b.settle(ctx, msgs, leavingLine, func(ctx context.Context, _ []ticket) (int, error) {
		own := slices.DeleteFunc(slices.Clone(failures), func(f evtoutbox.Failure) bool { return !b.unsettled[ticketOf(f.Message)] })
		result, err := b.store.messages.durable.BulkWrite(ctx, column(own, storeFailure))
		if err != nil {
			return 0, err
		}
		return int(result.MatchedCount), nil
	})
}

func storeFailure(f evtoutbox.Failure) mongo.WriteModel {
	change := join(increment("epoch", "started", "finished"), doc("last_error", literal(evtoutbox.CleanErrorText(f.Error))))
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
	return mongo.NewUpdateManyModel().SetHint(idIndex).
		SetFilter(areCurrent([]ticket{ticketOf(f.Message)})).SetUpdate([]bson.D{set(change)})
}

func (b *batch) Release(ctx context.Context, msgs ...evtoutbox.ClaimedMessage) error {
	return unlessLost(b.settle(ctx, msgs, nil, b.giveBack))
}

func (b *batch) Close(ctx context.Context) error {
	tried := ctx.Err() == nil
	err := unlessLost(b.settleTickets(ctx, slices.Collect(maps.Keys(b.unsettled)), nil, b.giveBack))
	if err == nil {
		b.unsettled = nil
	} else if tried {
		b.store.withdrawals.add(b) // A relay that is stopping will not try again.
	}
	return err
}

func unlessLost(err error) error {
	if errors.Is(err, evtoutbox.ErrClaimLost) {
		return nil
	}
	return err
}

// giveBack is durable, since the message would otherwise be charged with an attempt
// that never reported back.
func (b *batch) giveBack(ctx context.Context, tickets []ticket) (int, error) {
	return update(ctx, b.store.messages.durable, areCurrent(tickets), nextEpoch)
}

var nextEpoch = doc("$inc", doc("epoch", 1))

// fencedWrite changes those of the messages whose tickets are current, and
// returns their number.
type fencedWrite func(ctx context.Context, tickets []ticket) (int, error)

// settle writes to msgs, and unparks what waited behind those of them that leave
// their keys' lines.
func (b *batch) settle(ctx context.Context, msgs, leavingLine []evtoutbox.ClaimedMessage, write fencedWrite) error {
	var keys []string
	for _, msg := range leavingLine {
		if msg.Ordered() {
			keys = append(keys, msg.Key)
		}
	}
	return b.settleTickets(ctx, column(msgs, ticketOf), keys, write)
}

func (b *batch) settleTickets(ctx context.Context, tickets []ticket, keys []string, write fencedWrite) (err error) {
	if len(tickets) == 0 {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, done := b.store.reviver.watch(withoutSession(ctx))
	defer done(&err)
	// Recovery frees one message at a time. Asking first keeps a
	// relay that wakes half-way through from settling the rest.
	if !time.Now().Before(b.safeUntil) {
		if err := b.checkLive(ctx); err != nil {
			return err
		}
	}
	// Any other ticket may be current, and another claim's.
	own := slices.DeleteFunc(slices.Clone(tickets), func(t ticket) bool { return !b.unsettled[t] })
	if len(own) == 0 {
		return b.checkLive(ctx)
	}
	settled, err := write(ctx, own)
	if err == nil {
		err = b.store.unpark(ctx, keys)
	}
	if err != nil {
		return fmt.Errorf("settle: %w", b.store.explain(err))
	}
	// A shortfall can also be the repeat of a call whose reply was lost.
	if settled < len(tickets) {
		if err := b.checkLive(ctx); err != nil {
			return err
		}
	}
	for _, t := range tickets {
		delete(b.unsettled, t)
	}
	if len(b.unsettled) == 0 {
		_ = b.end(ctx) // The outcome is stored, and recovery removes a claim that is left over.
	}
	return nil
}

func (b *batch) checkLive(ctx context.Context) error {
	switch err := b.store.claims.FindOne(ctx, isLive(b.token), options.FindOne().SetProjection(ascending("_id"))).Err(); {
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
	extended, err := update(withoutSession(ctx), b.store.claims.durable, isLive(b.token), []bson.D{set(doc("lease_until", fromNow(b.lease)))})
	if err != nil {
		return fmt.Errorf("extend: %w", b.store.explain(err))
	}
	if extended == 0 {
		return evtoutbox.ErrClaimLost
	}
	b.safeUntil = safeUntil
	return nil
}

// handle is a claimed message's Handle.
type handle struct {
	ticket

	from *names
}

// ticketOf returns one that matches nothing for a message from another store.
func ticketOf(msg evtoutbox.ClaimedMessage) ticket {
	if h, ok := msg.Handle.(handle); ok {
		return h.ticket
	}
	return ticket{id: noID}
}
