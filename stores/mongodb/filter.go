package mongodb

import (
	"context"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// selection is a filter, with what is needed to tell each message's status.
type selection struct {
	evtoutbox.Filter

	inQueue bool
	held    heldTickets
	now     time.Time // The server's.
}

func (s *table) selectBy(ctx context.Context, filter evtoutbox.Filter) (selection, error) {
	hello, err := s.db.RunCommand(ctx, doc("hello", 1)).Raw()
	if err != nil {
		return selection{}, err
	}
	held, err := s.readHeldTickets(ctx, isRelays)
	return selection{Filter: filter, inQueue: s.kind == storekit.KindQueue, held: held, now: date(hello.Lookup("localTime"))}, err
}

func (sel selection) wants(status evtoutbox.Status) bool {
	return len(sel.Statuses) == 0 || slices.Contains(sel.Statuses, status)
}

// where adds all of the filter but its statuses to some conditions.
func (sel selection) where(conditions ...bson.D) bson.D {
	add := func(set bool, condition bson.D) {
		if set {
			conditions = append(conditions, condition)
		}
	}
	add(len(sel.IDs) > 0, in("_id", storedIDs(sel.IDs)))
	add(sel.IDPrefix != "", hasIDPrefix(sel.IDPrefix))
	add(sel.Topic != "", doc("topic", sel.Topic))
	add(sel.TopicPattern != "", doc("topic", topicMatcher(sel.TopicPattern)))
	add(sel.Key != "", doc("ordering_key", sel.Key))
	add(!sel.Since.IsZero(), sel.created("$gte", sel.Since))
	add(!sel.Before.IsZero(), sel.created("$lt", sel.Before))
	lastError := op("$cond", op("$eq", doc("$type", "$last_error"), "string"), "$last_error", "")
	add(sel.ErrorContains != "", doc("$expr", op("$gte", op("$indexOfBytes", lastError, literal(sel.ErrorContains)), 0)))
	add(sel.ErrorEquals != "", doc("last_error", sel.ErrorEquals))
	// This is not isInLine, which would make the planner read every key's line.
	add(sel.InLine, join(notIn("ordering_key", []any{nil, ""}), doc("deliver_after", nil), doc("frees_key", nil)))
	return match(doc("$and", append(conditions, bson.D{})))
}

func (sel selection) createdField() string {
	if sel.inQueue {
		return "created_at"
	}
	return "seq"
}

func (sel selection) created(comparison string, t time.Time) bson.D {
	if sel.inQueue {
		return doc(sel.createdField(), doc(comparison, firstFrom(t).time()))
	}
	return doc(sel.createdField(), doc(comparison, firstFrom(t).timestamp()))
}

// hasIDPrefix is a range of strings, and one of ObjectIds if their hex can begin so.
func hasIDPrefix(prefix string) bson.D {
	between := func(low, high any) bson.D { return doc("_id", join(doc("$gte", low), doc("$lte", high))) }
	padded := func(digit string) string { return prefix + strings.Repeat(digit, max(24-len(prefix), 0)) }
	texts := between(prefix, prefix+"\xff") // No UTF-8 has that byte.
	low, err := bson.ObjectIDFromHex(padded("0"))
	if err != nil || low.Hex() != padded("0") {
		return texts
	}
	high, _ := bson.ObjectIDFromHex(padded("f"))
	return op("$or", texts, between(low, high))
}

// part is a set of messages that an index leads to.
type part struct {
	index     string
	condition bson.D

	// status is that of all its messages, or empty if they differ.
	status evtoutbox.Status
	// order is the index's, within the part. It is nil if that is of no use.
	order bson.D
}

// inFlight returns the part that relays own, if it is wanted.
func (sel selection) inFlight() []part {
	if len(sel.held) == 0 || !sel.wants(evtoutbox.StatusProcessing) {
		return nil
	}
	return []part{{index: idIndex, condition: areCurrent(sel.held.tickets()...), status: evtoutbox.StatusProcessing}}
}

// unowned matches all that inFlight leaves.
func (sel selection) unowned() bson.D {
	if len(sel.held) == 0 {
		return bson.D{}
	}
	// An ID that was only marked as seen can share its seq with another message.
	return op("$or", isPublished, sel.held.others())
}

// isNarrow reports whether the filter itself leads to few messages.
func (sel selection) isNarrow() bool { return sel.isByID() || sel.InLine && sel.Key != "" }

func (sel selection) isByID() bool { return len(sel.IDs) > 0 || sel.IDPrefix != "" }

// whole returns the wanted messages that no relay owns, as one part.
func (sel selection) whole() part {
	conditions := []bson.D{sel.unowned()}
	if len(sel.Statuses) > 0 {
		conditions = append(conditions, doc("$expr", op("$in", publicStatus(), literal(sel.Statuses))))
	}
	if !sel.isByID() && sel.isNarrow() {
		return part{index: lineIndex.Name, condition: doc("$and", append(conditions, isInLine)), order: ascending("seq")}
	}
	return part{index: idIndex, condition: doc("$and", conditions)}
}

// parts returns the same messages by status, so that a rare status is found as
// quickly as a common one. They come in the order in which a message passes through
// them, so that one which moves on while they are read is not missed.
func (sel selection) parts() (parts []part) {
	add := func(status evtoutbox.Status, of index, order bson.D, outcome any, when bson.D) {
		if sel.wants(status) {
			parts = append(parts, part{index: of.Name, condition: join(doc("outcome", outcome), when), status: status, order: order})
		}
	}
	undated := doc("deliver_after", nil)
	addUndated := func(status evtoutbox.Status, outcome any) {
		if sel.Key != "" && isUndelivered(status) { // All such messages are in their key's line.
			add(status, lineIndex, ascending("seq"), outcome, op("$and", isInLine, doc("ordering_key", sel.Key)))
		} else {
			add(status, listedIndex, byWriting, outcome, undated)
		}
	}
	if !sel.InLine {
		add(evtoutbox.StatusScheduled, datedIndex, byWriting, nil, doc("deliver_after", doc("$gt", sel.now)))
		add(evtoutbox.StatusPending, listedIndex, byDelivery, nil, doc("deliver_after", doc("$lte", sel.now)))
	}
	addUndated(evtoutbox.StatusPending, nil)
	for _, status := range []evtoutbox.Status{evtoutbox.StatusRetrying, evtoutbox.StatusAbandoned, evtoutbox.StatusPublished} {
		if !sel.InLine || status != evtoutbox.StatusPublished {
			addUndated(status, status)
		}
		if !sel.InLine {
			add(status, datedIndex, byWriting, status, isDated)
		}
	}
	return parts
}

// within matches the wanted messages of a part.
func (sel selection) within(p part) bson.D {
	if p.status == evtoutbox.StatusPending || p.status == evtoutbox.StatusRetrying {
		return sel.where(p.condition, sel.unowned())
	}
	return sel.where(p.condition)
}
