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
	ticket

	topic    string
	key      string // Empty unless the message has a place in a line.
	priority int
	size     int

	deliverAfter time.Time
	misfit       bool // One of the store's own fields holds what the store does not write.

	// rank starts as the priority, and is lowered to that of any earlier
	// candidate on the key.
	rank int
}

// survey says where there is something to claim.
type survey struct {
	found map[string]bool // By the index's name or the timer's field.
	held  holdings
	now   time.Time // The server's. It is zero if nothing was found.

	topics       topicFilter
	firstShelved string // A topic that is on the shelf.
}

// survey looks at the first entry of the ready index, the timers and the shelf,
// and reads the open claims and the paused topics. It is the only command of an
// idle claim, unless the paused topics have changed since the last one.
func (s *table) survey(ctx context.Context, req evtoutbox.ClaimRequest) (survey, error) {
	var assumed []string
	if last := s.lastPaused.Load(); last != nil {
		assumed = *last
	}
	for {
		var paused []string
		v := survey{found: map[string]bool{}, held: holdings{}, topics: newTopicFilter(req, assumed)}
		onShelf := isShelved
		if v.topics.isShortList() {
			onShelf = join(isShelved, notIn("topic", v.topics.skipped))
		}
		err := s.messages.each(ctx, readyIndex.name, []bson.D{
			match(isReady), sortBy(byRank), limit(1), signal(readyIndex.name),
			unionWith(s.messages, scheduledTimer.firstIfDue()...),
			unionWith(s.messages, retryTimer.firstIfDue()...),
			unionWith(s.messages, match(onShelf), sortBy(byShelf), limit(1), signal(shelvedIndex.name)),
			unionWith(s.claims, sortBy(ascending("_id"))),
			unionWith(s.paused, sortBy(ascending("_id")), set(doc("paused", true))),
		}, func(found bson.Raw) {
			switch name, isSignal := found.Lookup("signal").StringValueOK(); {
			case isSignal:
				v.found[name], v.now = true, date(found.Lookup("now"))
				if name == shelvedIndex.name {
					v.firstShelved = text(found.Lookup("topic"))
				}
			case !found.Lookup("paused").IsZero():
				paused = append(paused, text(found.Lookup("_id")))
			default:
				v.held.add(found)
			}
		})
		if err != nil || slices.Equal(paused, assumed) {
			return v, err
		}
		assumed = paused
		s.lastPaused.Store(&paused)
	}
}

// signal reduces a document to a name, its topic and the server's time.
func signal(name string) bson.D {
	return doc("$project", join(doc("_id", 0), ascending("topic"), doc("signal", literal(name)), doc("now", "$$NOW")))
}

// isSuspect reads interrupted, which is the gap less what has been cleared.
func isSuspect(req evtoutbox.ClaimRequest) bson.D {
	if req.Suspect {
		return doc("interrupted", doc("$gte", req.SuspectGap))
	}
	return doc("interrupted", doc("$not", doc("$gte", req.SuspectGap)))
}

// isAllowed reads past parking and shelving, which only steer discovery.
func isAllowed(req evtoutbox.ClaimRequest, topics topicFilter) bson.D {
	return join(
		notIn("status", []string{statePublished, stateAbandoned}), isSuspect(req), topics.condition(),
		doc("$expr", op("$lte", op("$max", "$retry_at", "$deliver_after"), "$$NOW")),
	)
}

var projectCandidate = doc("$project", join(
	ascending("seq", "epoch", "topic", "ordering_key", "priority", "deliver_after", "frees_key"),
	ascending("started", "finished", "failed", "interrupted", "replays", "retry_at", "expires_at"),
	doc("size", doc("$bsonSize", "$$ROOT")),
))

// readWindow returns what a pipeline finds, without the payloads.
func (s *table) readWindow(ctx context.Context, index string, pipeline ...bson.D) (window []candidate, err error) {
	err = s.messages.each(ctx, index, append(pipeline, projectCandidate), func(found bson.Raw) {
		window = append(window, decodeCandidate(found))
	})
	return window, err
}

func decodeCandidate(found bson.Raw) (c candidate) {
	unordered := false
	for name, value := range fieldsOf(found) {
		c.misfit = c.misfit || isMisfit(name, value)
		switch string(name) {
		case "topic":
			c.topic = text(value)
		case "ordering_key":
			c.key = text(value)
		case "priority":
			c.priority = count(value)
			c.rank = c.priority
		case "size":
			c.size = count(value)
		case "deliver_after":
			c.deliverAfter, unordered = date(value), value.Type != bson.TypeNull
		default:
			c.read(name, value)
		}
	}
	if unordered {
		c.key = ""
	}
	return c
}

// unowned drops the candidates that a claim lists.
func (s *table) unowned(ctx context.Context, window []candidate) ([]candidate, error) {
	if len(window) == 0 {
		return nil, nil
	}
	held, err := s.readHoldings(ctx, nil)
	return slices.DeleteFunc(window, func(c candidate) bool { return held.has(c.ticket) }), err
}
