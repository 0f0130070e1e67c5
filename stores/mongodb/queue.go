package mongodb

import (
	"context"
	"fmt"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// subscriptionQueue is a table that only copiers fill.
type subscriptionQueue struct {
	*table
	registry

	outbox       *table
	subscription string
}

var _ storekit.Table = (*subscriptionQueue)(nil)

// QueueOf implements [evtoutbox.SubscriptionStore].
func (s *Store) QueueOf(name string) (evtoutbox.Queue, error) {
	queue, err := s.queueFor(name)
	if err != nil {
		return nil, err
	}
	return queue, nil
}

func (s *table) queueFor(subscription string) (*subscriptionQueue, error) {
	name, err := storekit.QueueName(s.collection, subscription, maxCollectionBytes)
	if err != nil {
		return nil, err
	}
	copies, err := newTable(s.db, storekit.KindQueue, Config{Collection: name, Retention: s.retention})
	return &subscriptionQueue{copies, registry{s}, s, subscription}, err
}

func (q *subscriptionQueue) Subscription() string { return q.subscription }

func (q *subscriptionQueue) Check(ctx context.Context) error {
	stored, err := call(ctx, q.table, "list subscriptions", func(ctx context.Context) (subscription, error) {
		return q.outbox.findSubscription(ctx, q.subscription)
	})
	if err != nil {
		return err
	}
	if stored.Name == "" {
		return fmt.Errorf("%w: %s has no subscription %q; run `evtoutbox migrate --config FILE` or call Subscribe", evtoutbox.ErrSetup, q.outbox.qualified(), q.subscription)
	}
	return q.table.Check(ctx)
}

// isMigrated returns false after an error, which the migration will then report.
func (q *subscriptionQueue) isMigrated(ctx context.Context) bool {
	found, err := q.inspect(ctx)
	return err == nil && found.lacks == "" && found.format.CheckUsable(q.qualified(), q.kind, q.LatestFormat()) == nil
}

func (q *subscriptionQueue) checkDrained(ctx context.Context) error {
	left, err := q.messages.first(ctx, listedIndex.Name, match(isUnfinished), project("_id"))
	if left != nil {
		return evtoutbox.ErrBacklog
	}
	return err
}

// drop removes the format last, so that a repeated call can tell that it was interrupted.
func (q *subscriptionQueue) drop(ctx context.Context) error {
	for _, c := range []collection{q.messages, q.claims, q.paused, q.format} {
		if err := c.durable().Drop(ctx); err != nil {
			return err
		}
	}
	return nil
}
