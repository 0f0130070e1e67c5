package mongodb

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Erase implements [evtoutbox.Eraser]. It waits for a transaction that has changed one of
// the messages, as a cancel or a handler's mark does.
func (s *table) Erase(ctx context.Context, records ...evtoutbox.Record) ([]evtoutbox.Record, error) {
	listed := make(map[string]evtoutbox.Record, len(records))
	for _, record := range records {
		listed[record.ID] = evtoutbox.Record{CreatedAt: record.CreatedAt} // In any status.
	}
	return call(ctx, s, "erase messages", func(ctx context.Context) ([]evtoutbox.Record, error) {
		named := in("_id", storedIDs(slices.Collect(maps.Keys(listed))))
		hold, held, err := s.holdToErase(ctx, named, listed)
		if err != nil {
			return nil, err
		}
		erased, keys, err := s.erase(ctx, named, listed)
		s.forgetPositions()
		if len(held) > 0 && err != nil {
			hold.abort(ctx, held)
		} else if len(held) > 0 {
			_ = hold.end(ctx) // Recovery removes a claim that is left over.
		}
		if err != nil {
			return nil, err
		}
		return erased, s.unpark(ctx, keys)
	})
}

// holdToErase takes the tickets that are free, so that no message goes into flight unreported.
// It lets another repair finish first.
func (s *table) holdToErase(ctx context.Context, named bson.D, listed map[string]evtoutbox.Record) (*claim, []ticket, error) {
	for {
		hold, held, err := s.hold(ctx, listed)
		if err != nil {
			return nil, nil, err
		}
		isRival := join(isRepairs, doc("tickets._id", named[0].Value), doc("$expr", op("$gt", "$lease_until", "$$NOW")))
		if len(held) > 0 {
			isRival = join(isRival, doc("_id", doc("$ne", hold.token)))
		}
		rivals, err := s.claims.ids(ctx, idIndex, match(isRival))
		if err == nil && len(rivals) == 0 {
			return hold, held, nil
		}
		if len(held) > 0 {
			hold.abort(ctx, nil)
		}
		if err != nil {
			return nil, nil, err
		}
		if !sleepUpTo(ctx, time.Second/4) {
			return nil, nil, errors.Join(errors.New("another repair has some of them"), ctx.Err())
		}
	}
}

// erase also returns the keys that it may have freed.
func (s *table) erase(ctx context.Context, named bson.D, listed map[string]evtoutbox.Record) (erased []evtoutbox.Record, keys []string, err error) {
	inFlight, err := s.readHeldTickets(ctx, isRelays)
	if err != nil {
		return nil, nil, err
	}
	found, err := s.messages.find(ctx, idIndex, match(named),
		doc("$project", join(ascending("seq", "epoch", "topic", "ordering_key", "created_at"), doc("status", publicStatus()))),
		sortBy(join(doc("seq", -1), doc("_id", -1))))
	var writes []mongo.WriteModel
	for _, stored := range found {
		record := s.decodeRecord(stored, inFlight)
		if was := listed[record.ID].CreatedAt; was.IsZero() || was.Equal(record.CreatedAt) {
			erased = append(erased, evtoutbox.Record{Message: record.Message, Status: record.Status, CreatedAt: record.CreatedAt})
			writes = append(writes, s.erasureOf(stored))
			if record.Key != "" {
				keys = append(keys, record.Key)
			}
		}
	}
	if err == nil && len(writes) > 0 {
		_, err = s.messages.durable().BulkWrite(ctx, writes) // In order.
	}
	return erased, slices.Compact(slices.Sorted(slices.Values(keys))), err
}

// erasureOf names no epoch, since a message in flight can be settled meanwhile.
func (s *table) erasureOf(stored bson.Raw) mongo.WriteModel {
	same := doc("_id", doc("$eq", idIn(stored)))
	if seq := seqIn(stored); seq != 0 {
		same = join(same, doc("seq", seq.timestamp()))
	}
	if s.kind != storekit.KindInbox {
		return mongo.NewDeleteOneModel().SetHint(idIndex).SetFilter(same)
	}
	forGood := join(nowPublished, doc("frees_key", true), doc("published_at", "$$NOW"), doc("expires_at", time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)))
	return mongo.NewUpdateOneModel().SetHint(idIndex).SetFilter(same).SetUpdate([]bson.D{
		doc("$replaceWith", join(seenFields(max(seqIn(stored), 1).timestamp()), forGood, increment("epoch"))),
	})
}
