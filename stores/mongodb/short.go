package mongodb

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// A short message was inserted with no status, and perhaps no priority. It is in its key's
// line like any other, so relays of format 1 keep its place, but only the short index leads to it.
//
// Most are claimed from there as they are. A short message is given a status, which moves it to
// the other indexes, if it has a priority or a delivery time, or is in a backlog that cannot go.

var (
	// withPriority is part of each write that may give a message its first status.
	withPriority = doc("priority", op("$ifNull", "$priority", 0))

	// Only a date can wait in the timed index. Any other is claimed, and abandoned as invalid.
	firstStatus = doc("status", op("$cond", op("$eq", doc("$type", "$deliver_after"), "date"), statePending, stateReady))

	completion = []bson.D{set(firstStatus, withPriority)}

	isUnranked = doc("priority", nil)
)

// findWithShort is findOldest, with the oldest short messages among the candidates.
func (q *search) findWithShort(ctx context.Context) ([]candidate, error) {
	if !q.found[shortIndex.Name] {
		return q.findOldest(ctx, nil)
	}
	if q.rankedShort {
		if err := q.completeFront(ctx, doc("priority", doc("$ne", nil))); err != nil {
			return nil, err
		}
	}
	front, err := q.readShort(ctx, isUnranked, q.size)
	if err == nil && slices.ContainsFunc(front, func(c candidate) bool { return c.scheduled }) {
		front, err = nil, q.completeFront(ctx, isUnranked)
	}
	if err != nil {
		return nil, err
	}
	full := len(front) == q.size
	found, err := q.findOldest(ctx, front)
	// Messages behind a fresh claim will go soon. Any others that cannot go may hide later ones.
	if err == nil && full && (q.backlogged || len(found) == 0 && !q.metBusy || q.metLongQueue) {
		err = q.completeFront(ctx, isUnranked)
	}
	return found, err
}

func (q *search) readShort(ctx context.Context, part bson.D, size int) ([]candidate, error) {
	return q.readWindow(ctx, shortIndex.Name, match(isShort, part), sortBy(byRank), match(q.locked.others()), match(q.isFree()), limit(size))
}

func (q *search) completeFront(ctx context.Context, part bson.D) error {
	front, err := q.readShort(ctx, part, max(q.size, wideWindow))
	if err != nil {
		return err
	}
	if slices.ContainsFunc(front, func(c candidate) bool { return c.scheduled }) {
		q.found[scheduledTimer.field] = true // Some may be due.
	}
	return q.restore(ctx, front, isShort, statePending)
}
