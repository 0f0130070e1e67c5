package mongodb

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// candidate is what a claim knows of a message before it takes it.
type candidate struct {
	id    documentID
	seq   sequence
	topic string
	key   string // Empty unless the message has a place in a line.
	size  int

	// rank starts as the priority, and is lowered to that of any earlier
	// candidate on the key.
	rank int
}

// window is one look at the messages that a claim might take.
type window struct {
	candidates []candidate
	now        time.Time // The server's. It is zero if nothing was found.

	// These say that something outside the ready index could be in it.
	due     []index
	shelved bool
}

var projectCandidate = doc("$project", join(
	ascending("seq", "topic", "ordering_key", "priority", "deliver_after", "frees_key"),
	doc("size", doc("$bsonSize", "$$ROOT")),
	doc("now", "$$NOW"),
))

// isSuspect reads the gap from interrupted, which equals it whenever the message
// is unowned.
func isSuspect(req evtoutbox.ClaimRequest) bson.D {
	if req.Suspect {
		return doc("interrupted", doc("$gte", req.SuspectGap))
	}
	return doc("interrupted", doc("$not", doc("$gte", req.SuspectGap)))
}

// isDue holds for an undelivered message whose time has come, whether or not it
// is in the ready index.
func isDue() bson.D {
	return join(
		notIn("status", []string{statePublished, stateAbandoned}),
		doc("$expr", op("$lte", op("$max", "$retry_at", "$deliver_after"), "$$NOW")),
	)
}

// readReady reads the front of the ready index. In the same command it looks at
// the first entry of each index that feeds that one, so an idle claim needs no
// other. A $unionWith takes no hint, but only one index can serve each of these.
func (s *Store) readReady(ctx context.Context, req evtoutbox.ClaimRequest, size int) (window, error) {
	also := func(pipeline []bson.D) bson.D {
		return doc("$unionWith", join(doc("coll", s.collection), doc("pipeline", pipeline)))
	}
	return s.readWindow(ctx, readyIndex.name,
		match(isReady, isUnowned, isSuspect(req)), sortBy(byRank), limit(size), projectCandidate,
		also(scheduledIndex.firstIfDue()),
		also(waitingIndex.firstIfDue()),
		also([]bson.D{match(isShelved, notIn("topic", req.SkipTopics)), sortBy(byShelf), limit(1), shelvedIndex.signal()}),
	)
}

// readNamed reads past parking and shelving, which only steer discovery.
func (s *Store) readNamed(ctx context.Context, req evtoutbox.ClaimRequest) (all window, err error) {
	for ids := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(req.IDs))), maxIDs) {
		found, err := s.readWindow(ctx, idIndex,
			match(hasID(ids), isUnowned, isSuspect(req), isDue(), notIn("topic", req.SkipTopics)), projectCandidate)
		if err != nil {
			return all, err
		}
		all.candidates = append(all.candidates, found.candidates...)
	}
	return all, nil
}

// readSuspects is like readNamed, for the suspects that follow the first few.
func (s *Store) readSuspects(ctx context.Context, req evtoutbox.ClaimRequest, skip, size int) (window, error) {
	return s.readWindow(ctx, interruptedIndex.name,
		match(isUnowned, isSuspect(req), isDue(), notIn("topic", req.SkipTopics)),
		sortBy(byRank), doc("$skip", skip), limit(size), projectCandidate)
}

func (s *Store) readWindow(ctx context.Context, index string, pipeline ...bson.D) (w window, err error) {
	err = s.messages.each(ctx, index, pipeline, w.add)
	return w, err
}

func (w *window) add(found bson.Raw) {
	var (
		c         candidate
		signal    string
		unordered bool
	)
	for name, value := range fieldsOf(found) {
		switch string(name) {
		case "_id":
			c.id = idOf(value)
		case "seq":
			c.seq = sequenceOf(value)
		case "topic":
			c.topic = text(value)
		case "ordering_key":
			c.key = text(value)
		case "priority":
			c.rank = count(value)
		case "size":
			c.size = count(value)
		case "deliver_after", "frees_key":
			unordered = unordered || value.Type != bson.TypeNull
		case "now":
			w.now = date(value)
		case "signal":
			signal = text(value)
		}
	}
	if unordered {
		c.key = ""
	}
	switch signal {
	case scheduledIndex.name:
		w.due = append(w.due, scheduledIndex)
	case waitingIndex.name:
		w.due = append(w.due, waitingIndex)
	case shelvedIndex.name:
		w.shelved = true
	default:
		w.candidates = append(w.candidates, c)
	}
}

// signal reduces a document to the index's name and the server's time.
func (i index) signal() bson.D {
	return doc("$project", join(doc("_id", 0), doc("signal", literal(i.name)), doc("now", "$$NOW")))
}

// firstIfDue signals if the first entry of an index of times has come. A bound of
// $$NOW would not reliably narrow the scan of a partial index.
func (i index) firstIfDue() []bson.D {
	return []bson.D{
		match(i.filter), sortBy(i.key), limit(1),
		match(doc("$expr", op("$lte", "$"+i.key[0].Key, "$$NOW"))), i.signal(),
	}
}

// dueBy matches the entries of an index of times, up to a reading of the
// server's clock.
func (i index) dueBy(now time.Time) bson.D {
	return op("$and", i.filter, doc(i.key[0].Key, doc("$lte", now)))
}

func (w *window) incomplete() bool { return len(w.due) > 0 || w.shelved }
