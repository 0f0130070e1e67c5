package mongodb

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// A claim need not write to its message, so a delete that is not yet committed does not stop
// one. A cancel therefore also takes the ticket, in a claim that it inserts and deletes again.
// Until its transaction ends, the unique index lets no relay of any release have that ticket.
// If a relay had it first, or has changed the message, the transaction conflicts. So safety
// depends on neither the clock nor the age of the snapshot.

var isCancellable = join(isUntouched, isDated, doc("started", nil), doc("replays", nil), doc("$expr", op("$gt", "$deliver_after", "$$NOW")))

// Cancel takes scheduled messages back in the session's running transaction, as
// [evtoutbox.Canceller] describes, whether or not ctx carries that session.
//
// If a message was enqueued, claimed or cancelled since the transaction's snapshot, the error
// is a write conflict. Return it from the callback of [mongo.Session.WithTransaction], which retries.
// A message that a repair holds at that moment is reported as too late.
//
// If a cancelled message comes due while the transaction is open, relays skip it. Repairs, erasures and
// the previous release's claims wait for the transaction instead.
func (p *Producer) Cancel(ctx context.Context, session *mongo.Session, ids ...string) ([]evtoutbox.Cancellation, error) {
	if err := checkTransaction(session); err != nil {
		return nil, err
	}
	defer readFromPrimary(session)()
	c := cancellation{messages: p.through(session), claims: p.beside(session, claimsSuffix)}
	for some := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(ids))), maxIDs) {
		if err := c.cancel(mongo.NewSessionContext(ctx, session), some); err != nil {
			return nil, fmt.Errorf("cancel: %w", p.explain(err))
		}
	}
	return storekit.Cancellations(ids, c.deleted, c.stored), nil
}

// cancellation is one call of Cancel.
type cancellation struct {
	messages, claims collection
	deleted, stored  []string
}

func (c *cancellation) cancel(ctx context.Context, ids []string) error {
	found, err := c.messages.find(ctx, idIndex, match(in("_id", storedIDs(ids))), project("_id", "seq", "epoch", "status", "deliver_after"))
	if err != nil {
		return err
	}
	var scheduled []candidate
	seen := make(map[string]bool, len(found))
	for _, msg := range column(found, decodeCandidate) {
		if c.stored, seen[msg.id.String()] = append(c.stored, msg.id.String()), true; msg.scheduled {
			scheduled = append(scheduled, msg)
		}
	}
	if err := c.conflictIfNewer(ctx, slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return seen[id] })); err != nil || len(scheduled) == 0 {
		return err
	}
	deleted, err := c.delete(ctx, scheduled)
	if err != nil || len(deleted) == 0 {
		return err
	}
	for _, t := range deleted {
		c.deleted = append(c.deleted, t.id.String())
	}
	hold := doc("_id", bson.NewObjectID())
	if _, err := c.claims.InsertOne(ctx, join(hold, isRepairs, doc("tickets", column(deleted, ticket.stored)))); err != nil {
		return err
	}
	_, err = c.claims.remove(ctx, hold)
	return err
}

// delete passes over a message that a repair has, or that was claimed before the clock was
// set back. Its ticket would be a duplicate key, which aborts the transaction.
func (c *cancellation) delete(ctx context.Context, scheduled []candidate) ([]ticket, error) {
	claims, err := c.claims.find(ctx, ticketsIndex, match(in("tickets", column(ticketsFor(scheduled), ticket.stored))))
	if err != nil {
		return nil, err
	}
	held := heldTickets{}
	for _, claim := range claims {
		held.add(claim)
	}
	tickets := ticketsFor(held.unowned(scheduled))
	count, err := c.messages.remove(ctx, join(haveIDs(tickets), isCancellable))
	if err != nil || count == 0 || count == len(tickets) {
		return tickets[:count], err
	}
	left, err := c.messages.ids(ctx, idIndex, match(haveIDs(tickets)))
	return slices.DeleteFunc(tickets, func(t ticket) bool { return slices.Contains(left, t.id) }), err
}

// conflictIfNewer keeps a message that is newer than the snapshot from being reported as not
// found, and then sent. To write its ID is a conflict, unless this transaction deleted it.
func (c *cancellation) conflictIfNewer(ctx context.Context, unseen []string) error {
	if len(unseen) == 0 {
		return nil
	}
	newer, err := c.messages.ids(withoutSession(ctx), idIndex, match(in("_id", storedIDs(unseen))))
	if err != nil || len(newer) == 0 {
		return err
	}
	if _, err := c.messages.InsertMany(ctx, column(newer, func(id documentID) bson.D {
		return join(doc("_id", id), doc("topic", "cancelled"), doc("payload", ""), doc("priority", 0), isPending, doc("seq", bson.Timestamp{}))
	})); err != nil {
		return err
	}
	_, err = c.messages.remove(ctx, in("_id", newer))
	return err
}
