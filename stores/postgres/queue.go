package postgres

import (
	"context"
	"fmt"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// queue is a subscription's table.
type queue struct {
	*table
	registry

	outbox *Store
	name   string
}

var _ storekit.Table = (*queue)(nil)

// QueueOf implements [evtoutbox.SubscriptionStore].
func (s *Store) QueueOf(name string) (evtoutbox.Queue, error) {
	table, err := s.queueTable(name)
	if err != nil {
		return nil, err
	}
	s.connections.count(table.names)
	return &queue{table: table, registry: s.registry, outbox: s, name: name}, nil
}

func (s *table) queueTable(name string) (*table, error) {
	names, err := s.names.ofQueue(name)
	if err != nil {
		return nil, err
	}
	return s.open(names), nil
}

func (q *queue) Subscription() string { return q.name }

// Migrate migrates the whole outbox, so that no queue is made without its subscription.
func (q *queue) Migrate(ctx context.Context) error { return q.outbox.Migrate(ctx) }

func (q *queue) Check(ctx context.Context) error {
	stored, err := q.outbox.Subscriptions(ctx)
	switch {
	case err != nil:
		return err
	case !hasName(stored, q.name):
		return fmt.Errorf("%w: %s has no subscription %q; %s", evtoutbox.ErrSetup, q.outbox.table.names.qualified(""), q.name, subscribeRemedy)
	}
	return q.table.Check(ctx)
}

const subscribeRemedy = "run `evtoutbox migrate --config FILE` or call Subscribe"

// checkCopying is the part of an outbox's Check that a copier needs.
func (s *table) checkCopying(tx *session) {
	var subs []evtoutbox.Subscription
	tx.read(allInto(&subs, scanSubscription), listSubscriptionsSQL)
	for _, sub := range subs {
		queue, err := s.names.ofQueue(sub.Name)
		if tx.fail(err); tx.err != nil {
			return
		}
		var usable bool
		tx.read(into(&usable), "SELECT (has_table_privilege(to_regclass($1::text), 'INSERT') AND "+refusesClaimsSQL+") IS TRUE", queue.qualified(""))
		if !usable {
			tx.fail(fmt.Errorf("%w: the subscription %q is not set up for this role, which needs INSERT on %s; as the outbox's owner, %s",
				evtoutbox.ErrSetup, sub.Name, queue.qualified(""), storekit.MigrateRemedy(s.names.kind)))
		}
	}
}

// ClaimToCopy implements [evtoutbox.SubscriptionStore].
func (s *Store) ClaimToCopy(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, []evtoutbox.Subscription, error) {
	c := s.newClaim(req)
	c.copies = true
	batch, err := c.begin(ctx)
	if err != nil || !c.found() {
		return batch, nil, err
	}
	return batch, append([]evtoutbox.Subscription{}, c.subscriptions...), nil
}

const (
	// A copier sets this in each of its transactions, which exempts it from two triggers.
	asCopierSQL   = "SET LOCAL evtoutbox.copier = 'on'"
	isNoCopierSQL = "current_setting('evtoutbox.copier', true) IS DISTINCT FROM 'on'"

	// copySQL runs under a queue's names. $1 is the token, $2 the IDs, $3 those that always
	// get a suffix, and $4 the suffix. Locking the originals makes an erasure wait for the
	// copies, which it then finds.
	copySQL = `
INSERT INTO {outbox} (id, topic, ordering_key, payload, headers, priority, deliver_after, created_at, replays, state)
SELECT CASE WHEN original.id = ANY ($3::text[]) OR (SELECT true FROM {outbox} AS earlier WHERE earlier.id = original.id)
            THEN original.id || $4::text ELSE original.id END,
       topic, ordering_key, payload, headers, priority, deliver_after, created_at, replays, 'ready'
FROM unnest($2::text[]) WITH ORDINALITY AS acked (id, place), LATERAL (
    SELECT id, topic, ordering_key, payload, headers, priority, deliver_after, created_at, replays
    FROM {home} AS stored
    WHERE stored.id = acked.id AND claim = $1::uuid
    FOR NO KEY UPDATE
) AS original
WHERE EXISTS (SELECT FROM {home claims} WHERE token = $1::uuid FOR KEY SHARE)
ORDER BY place`
)

// copying is one subscription's part of an ack.
type copying struct {
	queue         *names
	ids, suffixed []string
}

// planCopies returns nothing unless the settlement is a copier's ack.
func (c *claim) planCopies(s storekit.Settlement) (plan []copying, _ error) {
	if s.Outcome != storekit.Published {
		return nil, nil
	}
	for _, sub := range c.subscriptions {
		queue, err := c.names.ofQueue(sub.Name)
		if err != nil {
			return nil, err
		}
		part := copying{queue: queue, suffixed: []string{}}
		for _, msg := range s.Messages {
			if !sub.Matches(msg.Topic) {
				continue
			}
			if part.ids = append(part.ids, msg.ID); evtoutbox.IsCopyID(msg.ID) {
				part.suffixed = append(part.suffixed, msg.ID)
			}
		}
		if len(part.ids) > 0 {
			plan = append(plan, part)
		}
	}
	return plan, nil
}

func (c *claim) queueCopies(t *trip, plan []copying) {
	if len(plan) > 0 {
		t.Queue(asCopierSQL)
	}
	for _, part := range plan {
		t.Queue(part.queue.sql(copySQL), c.token, part.ids, part.suffixed, evtoutbox.NewCopyID(""))
	}
}
