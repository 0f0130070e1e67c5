package mongodb

import (
	"context"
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
	return call(ctx, s, "look up messages", func(ctx context.Context) (found []evtoutbox.Record, err error) {
		// storekit.Lookup would leave out IDs that are not UTF-8, which a plain insert can store.
		for some := range slices.Chunk(ids, maxIDs) {
			held, err := s.readHeldTickets(ctx, join(isRelays, in("tickets._id", storedIDs(some))))
			if err != nil {
				return nil, err
			}
			records, err := s.readRecords(ctx, s.messages, in("_id", storedIDs(some)), held)
			if found = append(found, records...); err != nil {
				return nil, err
			}
		}
		return storekit.InOrderOf(ids, found), nil
	})
}

func (s *table) readRecords(ctx context.Context, from collection, ids bson.D, held heldTickets, then ...bson.D) ([]evtoutbox.Record, error) {
	found, err := from.find(ctx, idIndex, append([]bson.D{match(ids), set(doc("status", publicStatus()))}, then...)...)
	return column(found, func(stored bson.Raw) evtoutbox.Record { return s.decodeRecord(stored, held) }), err
}

func (s *table) decodeRecord(stored bson.Raw, held heldTickets) evtoutbox.Record {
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
