package mongodb

import (
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// A claim writes nothing to its messages. It is one document in the claims
// collection that lists a ticket for each, under a unique index, so it takes all
// of them or none. A message is owned while some claim lists its current ticket.
//
// Whatever ends an ownership (a settle or a recovery) is one write to the
// message, which requires the ticket to be current and makes it obsolete, by
// deleting the message or raising its epoch. That is the fence.

// ticket names one message for one ownership.
type ticket struct {
	id    documentID
	seq   sequence // It tells the message from a later one that reuses the ID.
	epoch int
}

// encodeTickets avoids the reflection that a slice of documents would cost.
func encodeTickets(tickets []ticket) bson.RawValue {
	return rawArray(tickets, func(t ticket, array []byte) (bson.Type, []byte) {
		start := len(array)
		array = append(array, 0, 0, 0, 0)
		array = append(appendName(array, t.id.kind, "_id"), t.id.encoded...)
		array = binary.LittleEndian.AppendUint64(appendName(array, bson.TypeTimestamp, "seq"), uint64(t.seq))
		array = binary.LittleEndian.AppendUint32(appendName(array, bson.TypeInt32, "epoch"), uint32(t.epoch)) //nolint:gosec // count keeps it in range.
		return bson.TypeEmbeddedDocument, closeDocument(array, start)
	})
}

// read takes one field of a message, or of an entry in a claim's list.
func (t *ticket) read(name []byte, value bson.RawValue) {
	switch string(name) {
	case "_id":
		t.id = idOf(value)
	case "seq":
		t.seq = sequenceOf(value)
	case "epoch":
		t.epoch = count(value)
	}
}

func ticketsOf(claim bson.Raw) (tickets []ticket) {
	listed, _ := claim.Lookup("tickets").ArrayOK()
	for _, entry := range fieldsOf(bson.Raw(listed)) {
		var t ticket
		fields, _ := entry.DocumentOK()
		for name, value := range fieldsOf(fields) {
			t.read(name, value)
		}
		tickets = append(tickets, t)
	}
	return tickets
}

// areCurrent matches the messages whose current tickets are among these.
func areCurrent(tickets []ticket) bson.D {
	ids := func(tickets []ticket) bson.D {
		return among(column(tickets, func(t ticket) documentID { return t.id }), nil)
	}
	clauses := byEpoch(tickets, ids)
	if len(clauses) == 1 {
		return clauses[0]
	}
	return join(ids(tickets), doc("$or", clauses))
}

// areNotCurrent is the opposite. It leaves out the IDs, which keeps it small, and
// differs only for messages that were given the same seq by hand.
func areNotCurrent(tickets []ticket) bson.D {
	if len(tickets) == 0 {
		return nil
	}
	return doc("$nor", byEpoch(tickets, func([]ticket) bson.D { return nil }))
}

// byEpoch returns a condition for each epoch. Nearly always there is one, zero.
func byEpoch(tickets []ticket, also func([]ticket) bson.D) []bson.D {
	groups := map[int][]ticket{}
	for _, t := range tickets {
		groups[t.epoch] = append(groups[t.epoch], t)
	}
	return column(slices.Sorted(maps.Keys(groups)), func(epoch int) bson.D {
		group := groups[epoch]
		hasEpoch := doc("epoch", epoch)
		if epoch == 0 {
			hasEpoch = doc("epoch", nil)
		}
		hasSeq := doc("seq", doc("$in", rawArray(group, func(t ticket, array []byte) (bson.Type, []byte) {
			return bson.TypeTimestamp, binary.LittleEndian.AppendUint64(array, uint64(t.seq))
		})))
		if slices.ContainsFunc(group, func(t ticket) bool { return t.seq == 0 }) { // It bypassed the validator.
			hasSeq = op("$or", hasSeq, doc("seq", doc("$not", doc("$gt", bson.Timestamp{}))))
		}
		return join(also(group), hasEpoch, hasSeq)
	})
}

// holdings has the tickets of the open claims, obsolete ones included, and the
// time at which each was claimed.
type holdings map[ticket]time.Time

func (h holdings) add(claim bson.Raw) {
	claimedAt := date(claim.Lookup("claimed_at"))
	for _, t := range ticketsOf(claim) {
		h[t] = claimedAt
	}
}

func (h holdings) has(t ticket) bool {
	_, held := h[t]
	return held
}

// tickets are sorted, which saves the server doing it.
func (h holdings) tickets() []ticket {
	return slices.SortedFunc(maps.Keys(h), func(a, b ticket) int { return cmp.Compare(a.seq, b.seq) })
}

// readHoldings comes before a read of messages. A message whose ticket is then
// still current was owned at some time between the two.
func (s *table) readHoldings(ctx context.Context, ofClaims bson.D) (holdings, error) {
	held := holdings{}
	return held, s.claims.each(ctx, idIndex, []bson.D{match(ofClaims)}, held.add)
}
