package mongodb

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/storekit"
)

// IdleFor implements [evtoutbox.Idler], with one command that reads the first entry of each
// index. It is zero while any message is ready, shelved or parked, even if none can go.
func (s *table) IdleFor(ctx context.Context, most time.Duration) (time.Duration, error) {
	return call(ctx, s, "look for work", func(ctx context.Context) (time.Duration, error) {
		at := func(when any) bson.D { return doc("$project", join(doc("at", when), doc("now", "$$NOW"))) }
		first := func(filter, order bson.D, when any) []bson.D {
			return []bson.D{match(filter), sortBy(order), limit(1), at(when)}
		}
		pipeline := append(first(isReady, byRank, "$$NOW"),
			unionWith(s.messages, first(isShelved, byShelf, "$$NOW")...),
			unionWith(s.messages, first(isParked, byLine, "$$NOW")...),
			unionWith(s.claims, sortBy(ascending("_id")), at(op("$cond", op("$or", "$freed", isFromTheFuture), "$$NOW", "$lease_until"))))
		if s.kind == storekit.KindOutbox {
			pipeline = append(pipeline, unionWith(s.messages, first(isShort, byRank, "$$NOW")...))
		}
		for _, t := range []timer{scheduledTimer, retryTimer, expiryTimer} {
			pipeline = append(pipeline, unionWith(s.messages, first(t.filter, timedIndex.Key, "$"+t.field)...))
		}
		found, err := s.messages.find(ctx, readyIndex.Name, pipeline...)
		if err != nil {
			return 0, err
		}
		for _, each := range found {
			most = min(most, date(each.Lookup("at")).Sub(date(each.Lookup("now"))))
		}
		for range s.failedClaims.Range {
			most = 0
		}
		return max(most, 0), nil
	})
}
