package mongodb

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// publicStatus works out the [evtoutbox.Status] of a message that no claim owns.
func publicStatus() bson.D {
	when := func(condition, status any) bson.D { return join(doc("case", condition), doc("then", status)) }
	return doc("$switch", join(
		op("branches",
			when(op("$in", "$status", bson.A{statePublished, stateAbandoned}), "$status"),
			when("$retry_at", evtoutbox.StatusRetrying),
			when(op("$gt", "$deliver_after", "$$NOW"), evtoutbox.StatusScheduled),
		),
		doc("default", evtoutbox.StatusPending),
	))
}

// Lookup implements [evtoutbox.Store].
func (s *table) Lookup(ctx context.Context, ids ...string) ([]evtoutbox.Record, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	ctx = withoutSession(ctx)
	var found []evtoutbox.Record
	for some := range slices.Chunk(ids, maxIDs) {
		stored := storedIDs(some)
		held, err := s.readHoldings(ctx, join(isRelays, in("tickets._id", stored)))
		if err == nil {
			err = s.messages.each(ctx, idIndex, []bson.D{match(in("_id", stored)), set(doc("status", publicStatus()))}, func(message bson.Raw) {
				found = append(found, s.decodeRecord(message, held))
			})
		}
		if err != nil {
			return nil, fmt.Errorf("look up messages: %w", s.explain(err))
		}
	}
	return storekit.InOrderOf(ids, found), nil
}

func (s *table) decodeRecord(stored bson.Raw, held holdings) evtoutbox.Record {
	msg := s.decode(stored)
	record := evtoutbox.Record{
		Message: msg.Message, CreatedAt: msg.CreatedAt, Attempts: msg.Attempts, Replays: msg.Replays, Cleared: msg.Cleared,
		Status:      evtoutbox.Status(text(stored.Lookup("status"))),
		LastError:   text(stored.Lookup("last_error")),
		Reason:      evtoutbox.Reason(text(stored.Lookup("reason"))),
		PublishedAt: date(stored.Lookup("published_at")),
		ExpiresAt:   date(stored.Lookup("expires_at")),
	}
	if held.has(ticketOf(msg)) {
		record.Status = evtoutbox.StatusProcessing
		record.Attempts.Started++
	}
	if record.Status == evtoutbox.StatusRetrying {
		record.RetryAt = date(stored.Lookup("retry_at"))
	}
	record.HoldsKey = record.Status == evtoutbox.StatusAbandoned && msg.Ordered() && stored.Lookup("frees_key").IsZero()
	return record
}
