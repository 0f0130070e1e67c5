package mongodb

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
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

func ticketsOf(claim bson.Raw) []ticket {
	return column(documents(claim.Lookup("tickets")), func(entry bson.Raw) (t ticket) {
		for name, value := range fieldsOf(entry) {
			t.read(name, value)
		}
		return t
	})
}

// storedTicket is an entry in a claim's list. The unique index compares its fields in order.
type storedTicket struct {
	ID    documentID     `bson:"_id"`
	Seq   bson.Timestamp `bson:"seq"`
	Epoch int            `bson:"epoch"`
}

func (t ticket) stored() storedTicket { return storedTicket{t.id, t.seq.timestamp(), t.epoch} }

// handle is a claimed message's Handle.
type handle struct {
	ticket

	from *names
}

// ticketOf returns one that no batch has for a message from another store.
func ticketOf(msg evtoutbox.ClaimedMessage) ticket {
	h, _ := msg.Handle.(handle)
	return h.ticket
}

func haveIDs(tickets []ticket) bson.D {
	return in("_id", column(tickets, func(t ticket) documentID { return t.id }))
}

// areCurrent matches the messages whose current tickets are among these.
func areCurrent(tickets ...ticket) bson.D {
	clauses := column(byEpoch(tickets), func(group []ticket) bson.D { return join(haveIDs(group), haveEpochAndSeqs(group)) })
	if len(clauses) == 1 {
		return clauses[0]
	}
	return join(haveIDs(tickets), doc("$or", clauses))
}

// byEpoch nearly always returns one group, of epoch zero.
func byEpoch(tickets []ticket) [][]ticket {
	groups := map[int][]ticket{}
	for _, t := range tickets {
		groups[t.epoch] = append(groups[t.epoch], t)
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b []ticket) int { return cmp.Compare(a[0].epoch, b[0].epoch) })
}

func haveEpochAndSeqs(group []ticket) bson.D {
	hasEpoch := doc("epoch", nil)
	if group[0].epoch != 0 {
		hasEpoch = doc("epoch", group[0].epoch)
	}
	seqs := column(group, func(t ticket) sequence { return t.seq })
	slices.Sort(seqs) // This saves the server doing it.
	hasSeq := in("seq", column(seqs, sequence.timestamp))
	if seqs[0] == 0 { // It bypassed the validator.
		hasSeq = op("$or", hasSeq, doc("seq", doc("$not", doc("$gt", bson.Timestamp{}))))
	}
	return join(hasEpoch, hasSeq)
}

// heldTickets has the tickets of the open claims, obsolete ones included, and the
// time at which each was claimed.
type heldTickets map[ticket]time.Time

func (h heldTickets) add(claim bson.Raw) {
	claimedAt := date(claim.Lookup("claimed_at"))
	for _, t := range ticketsOf(claim) {
		h[t] = claimedAt
	}
}

func (h heldTickets) has(t ticket) bool {
	_, held := h[t]
	return held
}

func (h heldTickets) tickets() []ticket { return slices.Collect(maps.Keys(h)) }

// others matches the messages that these tickets do not own. It leaves out the IDs, which
// keeps it small, and errs only for messages that were given the same seq by hand.
func (h heldTickets) others() bson.D {
	if len(h) == 0 {
		return bson.D{}
	}
	return doc("$nor", column(byEpoch(h.tickets()), haveEpochAndSeqs))
}

// readHeldTickets comes before a read of messages. A message whose ticket is then
// still current was owned at some time between the two.
func (s *table) readHeldTickets(ctx context.Context, ofClaims bson.D) (heldTickets, error) {
	claims, err := s.claims.find(ctx, idIndex, match(ofClaims))
	held := heldTickets{}
	for _, claim := range claims {
		held.add(claim)
	}
	return held, err
}
