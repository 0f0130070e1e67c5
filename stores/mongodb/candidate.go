package mongodb

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// candidate is what a claim knows of a message before it takes it.
type candidate struct {
	ticket

	topic          string
	key            string // Empty unless the message has a place in a line.
	priority, size int
	deliverAfter   time.Time
	scheduled      bool // It has a delivery time, and is as its producer wrote it.
	malformed      bool // One of the store's own fields holds what the store does not write.
}

var candidateFields = join(
	ascending("seq", "epoch", "status", "topic", "ordering_key", "priority", "deliver_after", "frees_key", "retry_at", "expires_at"),
	ascending("started", "finished", "failed", "interrupted", "replays"), doc("size", doc("$bsonSize", "$$ROOT")),
)

// readWindow returns what a pipeline finds, without the payloads.
func (s *table) readWindow(ctx context.Context, index string, pipeline ...bson.D) ([]candidate, error) {
	found, err := s.messages.find(ctx, index, append(pipeline, doc("$project", candidateFields))...)
	return column(found, decodeCandidate), err
}

func decodeCandidate(found bson.Raw) (c candidate) {
	unordered, pending := false, true
	for name, value := range fieldsOf(found) {
		c.malformed = c.malformed || isMalformed(name, value)
		switch string(name) {
		case "topic":
			c.topic = text(value)
		case "ordering_key":
			c.key = text(value)
		case "status":
			pending = text(value) == statePending || isNull(value)
		case "priority":
			c.priority = count(value)
		case "size":
			c.size = count(value)
		case "deliver_after":
			c.deliverAfter, unordered = date(value), !isNull(value)
		default:
			c.read(name, value)
		}
	}
	if unordered {
		c.key = ""
	}
	c.scheduled = pending && !c.deliverAfter.IsZero()
	return c
}

// rank shifts the seq, so that it keeps its order as a signed number.
func (c candidate) rank() storekit.Candidate {
	return storekit.Candidate{Seq: int64(c.seq) + math.MinInt64, Priority: c.priority, Size: c.size, Line: c.key}
}

func bySeq(a, b candidate) int { return cmp.Compare(a.seq, b.seq) }

func ticketsFor(candidates []candidate) []ticket {
	return column(candidates, func(c candidate) ticket { return c.ticket })
}

func (h heldTickets) unowned(window []candidate) []candidate {
	return slices.DeleteFunc(window, func(c candidate) bool { return h.has(c.ticket) })
}

// isSuspect reads interrupted, which is the gap less what has been cleared.
func isSuspect(req evtoutbox.ClaimRequest) bson.D {
	if req.Suspect {
		return doc("interrupted", doc("$gte", req.SuspectGap))
	}
	return doc("interrupted", doc("$not", doc("$gte", req.SuspectGap)))
}

// isAllowed matches parked and shelved messages too, since those statuses only choose an index.
func isAllowed(req evtoutbox.ClaimRequest, topics topicFilter) bson.D {
	return join(
		notIn("status", []string{statePublished, stateAbandoned}), isSuspect(req), topics.condition(),
		doc("$expr", op("$lte", op("$max", "$retry_at", "$deliver_after"), "$$NOW")),
	)
}

// The validator cannot tell a producer's insert from the store's own writes, and a
// restore can bypass it. So the store's fields may be malformed in a way that would fail a settle
// or a recovery for the whole batch. A claim resets those fields.

// maxCounter leaves a counter room to rise within 32 bits.
const maxCounter = 1 << 30

// bookkeeping is the fields that a message loses when it is reset.
var bookkeeping = []string{
	"outcome", "started", "finished", "failed", "interrupted", "cleared",
	"retry_at", "last_error", "reason", "frees_key", "published_at", "expires_at",
}

// isMalformed reports whether the store could not have written this field of a message
// that waits to be claimed.
func isMalformed(name []byte, value bson.RawValue) bool {
	switch string(name) {
	case "epoch":
		epoch, ok := value.Int32OK()
		return !ok || epoch < 1 || epoch > maxCounter
	case "started", "finished", "failed", "interrupted", "replays":
		number, ok := wholeNumber(value)
		return !ok || number < 0 || number > maxCounter
	case "retry_at":
		return value.Type != bson.TypeDateTime && !isNull(value)
	case "expires_at", "frees_key":
		return !isNull(value)
	}
	return false
}

// resetMalformed resets the malformed messages of a window, and reports whether there were any. It also
// resets a message that was inserted as ready before its delivery time.
func (s *table) resetMalformed(ctx context.Context, window []candidate, now time.Time) (bool, error) {
	var malformed, early []documentID
	for _, c := range window {
		if c.malformed {
			malformed = append(malformed, c.id)
		} else if !now.IsZero() && c.deliverAfter.After(now) {
			early = append(early, c.id)
		}
	}
	if len(malformed)+len(early) == 0 {
		return false, nil
	}
	isEarly := join(in("_id", early), doc("$expr", op("$gt", "$deliver_after", "$$NOW"))) // It may have come due since now was read.
	fits := op("$and", op("$eq", doc("$type", "$epoch"), "int"), op("$gte", "$epoch", 1), op("$lt", "$epoch", maxCounter))
	reset, err := s.messages.update(ctx,
		join(in("_id", slices.Concat(malformed, early)), op("$or", in("_id", malformed), isEarly), notIn("status", []string{statePublished, stateAbandoned})),
		[]bson.D{set(unset(bookkeeping...), unset("replays"), firstStatus, withPriority, doc("epoch", op("$cond", fits, op("$add", "$epoch", 1), 1)))})
	s.forgetPositions()
	return reset > 0, err
}
