package sqlite

import (
	"context"
	"fmt"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// queue holds the copies of one subscription.
type queue struct {
	*table
	registry

	outbox       *Store
	subscription string
}

// QueueOf implements [evtoutbox.SubscriptionStore].
func (s *Store) QueueOf(name string) (evtoutbox.Queue, error) {
	names, err := s.table.names.queue(name)
	if err != nil {
		return nil, err
	}
	return &queue{table: tableOn(s.db, names, s.retention), registry: s.registry, outbox: s, subscription: name}, nil
}

func (q *queue) Subscription() string { return q.subscription }

// Migrate is the outbox's, so that no queue is made without its subscription.
func (q *queue) Migrate(ctx context.Context) error { return q.outbox.Migrate(ctx) }

func (q *queue) Check(ctx context.Context) error {
	err := q.outbox.read(ctx, func(db *session) {
		if !hasName(db.subscriptions(), q.subscription) {
			db.refuse("%s has no subscription %q; run `evtoutbox migrate --config FILE` or call Subscribe", db.names.quoted(""), q.subscription)
		}
		if missing := db.missing([]string{refusalTrigger}); len(missing) > 0 {
			db.refuse("without the trigger %q, a relay could deliver messages and not copy them; %s", missing[0], storekit.MigrateRemedy(storekit.KindOutbox))
		}
	})
	if err != nil {
		return err
	}
	return q.table.Check(ctx)
}

// ClaimToCopy implements [evtoutbox.SubscriptionStore]. The batch's Ack makes the copies
// in its own transaction.
func (s *Store) ClaimToCopy(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, []evtoutbox.Subscription, error) {
	c := s.newClaim(req)
	c.token = ^c.token
	batch, err := c.run(ctx)
	if err != nil {
		return nil, nil, err
	}
	return batch, append([]evtoutbox.Subscription(nil), c.subscriptions...), nil
}

// copies goes by the token's sign, as the trigger that refuses other claims does.
func (c *claim) copies() bool { return c.token < 0 }

// noteSubscriptions fails an ordinary claim if there are any.
func (c *claim) noteSubscriptions(db *session) {
	if c.subscriptions = db.subscriptions(); len(c.subscriptions) > 0 && !c.copies() {
		db.fail(storekit.ErrSubscribed)
	}
}

const (
	// ?3 is the ID to use if the original's is taken, or if ?4 says that it looks like such a one.
	copySQL = `
INSERT INTO {outbox} (id, created_at, replays, topic, ordering_key, priority, deliver_after, headers, payload)
SELECT iif(?4 OR EXISTS (SELECT 1 FROM {outbox} AS copied INDEXED BY {id index} WHERE copied.id = original.id), ?3, id),
       created_at, replays, topic, ordering_key, priority, deliver_after, headers, payload
FROM {originals} AS original` + isOwnedSQL

	findOwnedSQL = "SELECT 1 FROM {outbox}" + isOwnedSQL
)

// copyToQueues must come before the messages are settled, while the claim still owns them.
func (c *claim) copyToQueues(db *session, msgs []evtoutbox.ClaimedMessage) {
	if len(c.subscriptions) == 0 {
		return
	}
	stored := db.subscriptions()
	for _, sub := range c.subscriptions {
		queue, err := c.names.queue(sub.Name)
		db.fail(err)
		for _, msg := range msgs {
			switch {
			case db.err != nil || !sub.Matches(msg.Topic):
			case hasName(stored, sub.Name):
				db.in(queue, func() { db.exec(copySQL, seqOf(msg), c.token, evtoutbox.NewCopyID(msg.ID), evtoutbox.IsCopyID(msg.ID)) })
			case db.scan(findOwnedSQL, []any{seqOf(msg), c.token}, new(int)) > 0:
				db.fail(fmt.Errorf("the subscription %q was removed after the claim", sub.Name))
			}
		}
	}
}
