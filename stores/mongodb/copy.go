package mongodb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// A copier's ack inserts into all the queues in one transaction, so a queue that refuses
// leaves no copy in the others, and one that has been dropped is not made anew. The originals
// are acked afterwards, so a crash in between makes the copies again. If the acks were in the
// transaction, a relay that died in it would keep the originals locked for a minute. This way it
// locks only the copies' IDs, and the next copier gives its copies other IDs.

// maxCopyBytes bounds a transaction, which must fit the server's cache.
const maxCopyBytes = 16 << 20

var errLeaving = errors.New("a subscription is being removed")

// copier is a claim whose acks make copies.
type copier struct {
	*claim

	subs  []subscription
	sizes map[ticket]int

	// copied has the messages whose copies are committed, so that an ack can be repeated.
	copied map[ticket][]storedCopy
	// confirmed has the messages whose ack may have been written, so their absence is not an erasure.
	confirmed map[ticket]bool

	// naming is kept when an ack times out, so that the next ack does not repeat the same failures.
	naming naming
}

type storedCopy struct {
	queue collection
	id    string
	sub   subscription // As it was stored then.
}

// ClaimToCopy implements [evtoutbox.SubscriptionStore].
func (s *Store) ClaimToCopy(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, []evtoutbox.Subscription, error) {
	var subs []subscription
	batch, err := s.claimWith(ctx, req, isCopiers, func(ctx context.Context, c *claim, chosen []candidate) (_ storekit.Claim, err error) {
		sizes := make(map[ticket]int, len(chosen))
		for _, each := range chosen {
			sizes[each.ticket] = each.size
		}
		subs, err = s.readSubscriptions(ctx)
		return &copier{claim: c, subs: subs, sizes: sizes, copied: map[ticket][]storedCopy{}, confirmed: map[ticket]bool{}}, err
	})
	return batch, public(subs), err
}

func (c *copier) Settle(ctx context.Context, s storekit.Settlement) error {
	if s.Outcome != storekit.Published {
		return c.claim.Settle(ctx, s)
	}
	return c.run(ctx, func(ctx context.Context) error {
		for rest := s.Messages; len(rest) > 0; {
			step := s
			step.Messages = c.firstTransaction(rest)
			rest = rest[len(step.Messages):]
			step.EndsClaim = s.EndsClaim && len(rest) == 0
			if err := c.copy(ctx, step.Messages); err != nil {
				return err
			}
			if err := c.settle(ctx, step); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *copier) firstTransaction(msgs []evtoutbox.ClaimedMessage) []evtoutbox.ClaimedMessage {
	const overhead = 1 << 10 // For the indexes.
	bytes := 0
	for i, msg := range msgs {
		if bytes += (c.sizes[ticketOf(msg)] + overhead) * len(c.subs); bytes > maxCopyBytes && i > 0 {
			return msgs[:i]
		}
	}
	return msgs
}

func (c *copier) copy(ctx context.Context, msgs []evtoutbox.ClaimedMessage) error {
	if err := c.checkLiveIfLate(ctx); err != nil {
		return err
	}
	needed := slices.DeleteFunc(slices.Clone(c.subs), func(sub subscription) bool {
		return !slices.ContainsFunc(msgs, func(msg evtoutbox.ClaimedMessage) bool { return sub.Matches(msg.Topic) })
	})
	if len(needed) == 0 {
		return nil
	}
	tickets := column(msgs, ticketOf)
	for {
		err := c.commitCopies(ctx, needed, slices.DeleteFunc(slices.Clone(tickets), func(t ticket) bool { return c.copied[t] != nil }))
		if err == nil {
			err = c.confirmCopies(ctx, tickets)
		}
		if !errors.Is(err, errLeaving) || !storekit.Sleep(ctx, 20*time.Millisecond) {
			return err
		}
	}
}

// naming is how a transaction chooses the IDs of its copies.
type naming int

const (
	assumeFree naming = iota // Nearly always right, and saves a command for each queue.
	lookFirst
	renameAll // Another transaction has some of the IDs, and may be a dead relay's.
)

func (c *copier) commitCopies(ctx context.Context, needed []subscription, tickets []ticket) error {
	if len(tickets) == 0 {
		return nil
	}
	session, err := c.db.Client().StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	ctx = mongo.NewSessionContext(ctx, session)
	for try := 1; ; try++ {
		if err := session.StartTransaction(ownTransaction(readconcern.Local())); err != nil {
			return err
		}
		made, err := c.insertCopies(ctx, needed, tickets)
		if err == nil {
			err = explainNoMajority(session.CommitTransaction(ctx))
		}
		if err == nil {
			maps.Copy(c.copied, made)
			c.naming = assumeFree
			return nil
		}
		rollBack(ctx, session)
		mayPass := mongo.IsDuplicateKeyError(err) || hasLabel(err, labelTransient) && !isUnreachable(err) && !mongo.IsTimeout(err)
		if mayPass && c.naming != assumeFree && hasCode(err, codeWriteConflict) {
			c.naming = renameAll
		} else if mayPass {
			c.naming = max(c.naming, lookFirst)
		}
		if !mayPass || try == maxRaces || !sleepUpTo(ctx, time.Duration(try-1)*10*time.Millisecond) {
			return err
		}
	}
}

// insertCopies reads the originals again, so it leaves out those that are no longer the claim's.
func (c *copier) insertCopies(ctx context.Context, needed []subscription, tickets []ticket) (map[ticket][]storedCopy, error) {
	stored, err := c.readSubscriptions(ctx)
	if err != nil {
		return nil, err
	}
	if needed, err = asStored(needed, stored); err != nil {
		return nil, err
	}
	found, err := c.messages.find(ctx, idIndex, match(areCurrent(tickets...)))
	if err != nil {
		return nil, err
	}
	// A recovery may have freed the first of a key, and not yet the second.
	if len(found) < len(tickets) {
		if err := c.checkLive(withoutSession(ctx)); err != nil {
			return nil, err
		}
	}
	originals, made := make(map[ticket]evtoutbox.ClaimedMessage, len(found)), make(map[ticket][]storedCopy, len(found))
	for _, msg := range column(found, c.decode) {
		originals[ticketOf(msg)] = msg
	}
	for _, sub := range needed {
		name, err := storekit.QueueName(c.collection, sub.Name, maxCollectionBytes)
		if err != nil {
			return nil, err
		}
		var matching []evtoutbox.ClaimedMessage
		for _, t := range tickets {
			if msg, owned := originals[t]; owned && sub.Matches(msg.Topic) {
				matching = append(matching, msg)
			}
		}
		queue := collection{c.db.Collection(name)}
		copies, err := queue.insertCopies(ctx, matching, c.naming)
		if err != nil {
			return nil, fmt.Errorf("copy to the subscription %s: %w", sub.Name, err)
		}
		for i, msg := range matching {
			made[ticketOf(msg)] = append(made[ticketOf(msg)], storedCopy{queue, copies[i].ID, sub})
		}
	}
	return made, nil
}

func (c collection) insertCopies(ctx context.Context, originals []evtoutbox.ClaimedMessage, how naming) ([]document, error) {
	if len(originals) == 0 {
		return nil, nil
	}
	taken := make(map[string]bool, len(originals))
	if how == lookFirst {
		ids, err := c.ids(ctx, idIndex, match(in("_id", column(originals, storekit.MessageID))))
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			taken[id.String()] = true
		}
	}
	copies := column(originals, func(msg evtoutbox.ClaimedMessage) document {
		d := encode(msg.Message)
		if d.CreatedAt, d.Replays = msg.CreatedAt, msg.Replays; how == renameAll || taken[d.ID] || evtoutbox.IsCopyID(d.ID) {
			d.ID = evtoutbox.NewCopyID(d.ID)
		}
		taken[d.ID] = true
		return d
	})
	_, err := c.InsertMany(ctx, copies)
	return copies, err
}

// confirmCopies looks for what the transaction's snapshot could not show: a subscription
// that is going, and a message that has been erased.
func (c *copier) confirmCopies(ctx context.Context, tickets []ticket) error {
	found, err := c.messages.find(ctx, idIndex, match(areCurrent(tickets...)), project("_id"), unionWith(c.format, findSubscriptions()...))
	if err != nil {
		return err
	}
	var stored []subscription
	current := make(map[documentID]bool, len(tickets))
	for _, each := range found {
		if each.Lookup("leaving").IsZero() {
			current[idIn(each)] = true
		} else {
			stored = append(stored, decodeSubscription(each))
		}
	}
	var gone []ticket
	for _, t := range tickets {
		if !current[t.id] && c.copied[t] != nil && !c.confirmed[t] {
			gone = append(gone, t)
		}
	}
	if err := cmp.Or(c.takeBack(ctx, gone), c.checkCopiesRemain(tickets, stored)); err != nil {
		return err
	}
	for _, t := range tickets {
		c.confirmed[t] = true
	}
	return nil
}

// takeBack deletes the copies of messages that went while they were being copied. If the
// claim is still live, they can only have been erased.
func (c *copier) takeBack(ctx context.Context, gone []ticket) error {
	if len(gone) == 0 {
		return nil
	}
	if err := c.checkLive(ctx); err != nil {
		return err
	}
	for _, t := range slices.Backward(gone) {
		for _, made := range c.copied[t] {
			if _, err := made.queue.durable().remove(ctx, doc("_id", made.id)); err != nil {
				return err
			}
		}
		delete(c.copied, t)
	}
	return nil
}

// asStored goes by name, so a subscription that was removed and added again gets its copies.
func asStored(needed, stored []subscription) ([]subscription, error) {
	needed = slices.Clone(needed)
	for at, sub := range needed {
		i := slices.IndexFunc(stored, func(now subscription) bool { return now.Name == sub.Name })
		if i < 0 {
			return nil, fmt.Errorf("the subscription %s has been removed since the claim", sub.Name)
		} else if stored[i].leaving {
			return nil, errLeaving
		}
		needed[at].since = stored[i].since
	}
	return needed, nil
}

// checkCopiesRemain fails if all of a message's copies were dropped with their queues, so that it is copied
// again. A message that still has one copy counts as copied, so that no subscription gets it twice.
func (c *copier) checkCopiesRemain(tickets []ticket, stored []subscription) (err error) {
	for _, t := range tickets {
		stands := false
		for _, made := range c.copied[t] {
			i := slices.IndexFunc(stored, func(now subscription) bool { return now.Name == made.sub.Name && now.since.Equal(made.sub.since) })
			if stands = stands || i >= 0; i >= 0 && stored[i].leaving {
				return errLeaving
			}
		}
		if copies := c.copied[t]; len(copies) > 0 && !stands {
			err = fmt.Errorf("the subscription %s has been removed since the claim", copies[0].sub.Name)
			delete(c.copied, t)
		}
	}
	return err
}

// ownTransaction is the options of a transaction that the store begins.
func ownTransaction(reads *readconcern.ReadConcern) *options.TransactionOptionsBuilder {
	return options.Transaction().SetReadPreference(readpref.Primary()).SetReadConcern(reads).SetWriteConcern(journaledMajority())
}
