package mongodb

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// The validator cannot tell a producer's insert from the store's own writes, and a
// restore can bypass it. So the store's fields may hold what would fail a settle or a
// recovery, and with it the whole batch. A claim starts such a message afresh.

// maxCounter leaves a counter room to rise within 32 bits.
const maxCounter = 1 << 30

// bookkeeping is the fields that a message loses when it is started afresh.
var bookkeeping = []string{
	"outcome", "started", "finished", "failed", "interrupted", "cleared",
	"retry_at", "last_error", "reason", "frees_key", "published_at", "expires_at",
}

// isMisfit reports whether the store could not have written this field of a message
// that waits to be claimed.
func isMisfit(name []byte, value bson.RawValue) bool {
	switch string(name) {
	case "epoch":
		epoch, ok := value.Int32OK()
		return !ok || epoch < 1 || epoch > maxCounter
	case "started", "finished", "failed", "interrupted", "replays":
		number, ok := wholeNumber(value)
		return !ok || number < 0 || number > maxCounter
	case "retry_at":
		return value.Type != bson.TypeDateTime && value.Type != bson.TypeNull
	case "expires_at", "frees_key":
		return value.Type != bson.TypeNull
	}
	return false
}

// mend starts the misfits of a window afresh, and reports whether it had any. Those
// include a message that was inserted as ready before its delivery time.
func (s *table) mend(ctx context.Context, window []candidate, now time.Time) (bool, error) {
	var misfits, early []documentID
	for _, c := range window {
		if c.misfit {
			misfits = append(misfits, c.id)
		} else if !now.IsZero() && c.deliverAfter.After(now) {
			early = append(early, c.id)
		}
	}
	if len(misfits)+len(early) == 0 {
		return false, nil
	}
	isEarly := among(early, doc("$expr", op("$gt", "$deliver_after", "$$NOW"))) // It may have come due since now was read.
	fits := op("$and", op("$eq", doc("$type", "$epoch"), "int"), op("$gte", "$epoch", 1), op("$lt", "$epoch", maxCounter))
	// Only a date can wait in the timed index. Any other is claimed, and abandoned as invalid.
	status := op("$cond", op("$eq", doc("$type", "$deliver_after"), "date"), statePending, stateReady)
	mended, err := update(ctx, s.messages.Collection,
		join(among(slices.Concat(misfits, early), op("$or", among(misfits, nil), isEarly)), notIn("status", []string{statePublished, stateAbandoned})),
		[]bson.D{set(unset(bookkeeping...), unset("replays"), doc("status", status), doc("epoch", op("$cond", fits, op("$add", "$epoch", 1), 1)))})
	s.bookmarks.dropAll()
	return mended > 0, err
}
