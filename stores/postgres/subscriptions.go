package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

var _ evtoutbox.SubscriptionStore = (*Store)(nil)

const (
	listSubscriptionsSQL = "SELECT name, topic FROM {subscriptions} ORDER BY name"

	storeSubscriptionSQL = `
INSERT INTO {subscriptions} (name, topic) VALUES ($1::text, {utf8}($2::text))
ON CONFLICT (name) DO UPDATE SET topic = excluded.topic;
`

	refusesClaimsSQL = "EXISTS (SELECT FROM pg_trigger WHERE tgrelid = {claims text}::regclass AND tgname = 'evtoutbox_subscribed' AND tgenabled <> 'D')"

	// Every release inserts its claims into this table, so the trigger stops old relays too. Locking
	// this table blocks no producer.
	refuseClaimsSQL = `
CREATE OR REPLACE TRIGGER evtoutbox_subscribed BEFORE INSERT ON {claims} FOR EACH ROW
WHEN (cardinality(NEW.ids) > 0 AND ` + isNoCopierSQL + `) EXECUTE FUNCTION {subscribed}();
`

	// Dropping the trigger would have to wait for a pg_dump.
	allowClaimsSQL = "ALTER TABLE {claims} DISABLE TRIGGER evtoutbox_subscribed"

	dropQueueSQL = `
DROP TABLE IF EXISTS {outbox}, {claims}, {paused}, {format}, {copied};
DROP FUNCTION IF EXISTS {admit}, {durable}, {encode}, {guard}, {notify}, {utf8}`
)

// Subscriptions implements [evtoutbox.SubscriptionStore].
func (s *Store) Subscriptions(ctx context.Context) (subs []evtoutbox.Subscription, _ error) {
	err := s.inSession(ctx, questionPinsSQL, func(tx *session) { subs = readSubscriptions(tx) })
	return outcomeOf("list subscriptions", subs, err)
}

func readSubscriptions(tx *session) (subs []evtoutbox.Subscription) {
	var exists bool
	if tx.read(into(&exists), "SELECT to_regclass({subscriptions text}) IS NOT NULL"); exists {
		tx.read(allInto(&subs, scanSubscription), listSubscriptionsSQL)
	}
	return subs
}

func scanSubscription(row pgx.CollectableRow) (sub evtoutbox.Subscription, err error) {
	err = row.Scan(&sub.Name, &sub.Topic)
	return sub, err
}

func hasName(subs []evtoutbox.Subscription, name string) bool {
	return slices.ContainsFunc(subs, func(sub evtoutbox.Subscription) bool { return sub.Name == name })
}

// Subscribe implements [evtoutbox.SubscriptionStore]. It needs the privileges of
// [Store.Migrate], unless the subscription is already stored as it is given.
func (s *Store) Subscribe(ctx context.Context, sub evtoutbox.Subscription) error {
	if err := sub.Validate(); err != nil {
		return err
	}
	return during("subscribe", s.changeSubscriptions(ctx, func(tx *session, stored []evtoutbox.Subscription) {
		tx.fail(s.inspect(tx).format.CheckUsable(s.table.names.qualified(""), storekit.KindOutbox, formatVersion))
		s.prepareQueue(tx, sub.Name)
		if !slices.Contains(stored, sub) {
			tx.exec(storeSubscriptionSQL, sub.Name, sub.Topic)
		}
		refuseClaims(tx, true)
	}))
}

// SubscriptionScript returns the SQL that [Store.Subscribe] runs for a new subscription, for use
// with another migration tool. Run it once, in a transaction, after those of [Migrations].
func SubscriptionScript(cfg Config, sub evtoutbox.Subscription) (string, error) {
	if err := sub.Validate(); err != nil {
		return "", err
	}
	outbox, err := newNames(storekit.KindOutbox, cfg)
	if err != nil {
		return "", err
	}
	queue, err := outbox.ofQueue(sub.Name)
	if err != nil {
		return "", err
	}
	// The arguments are replaced like names, in one pass, since either may hold any text.
	outbox.values["{name}"], outbox.values["{topic}"] = literal(sub.Name), literal(sub.Topic)
	store := strings.NewReplacer("$1::text", "{name}", "$2::text", "{topic}").Replace(storeSubscriptionSQL)
	steps := append(migrations(storekit.KindQueue, false, !cfg.NoNotify), script("queue/grants"))
	return queue.sql(strings.Join(steps, "\n")) + outbox.sql(store+refuseClaimsSQL), nil
}

// Unsubscribe implements [evtoutbox.SubscriptionStore]. It needs the privileges of [Store.Migrate].
func (s *Store) Unsubscribe(ctx context.Context, name string, discard bool) error {
	return during("unsubscribe", s.changeSubscriptions(ctx, func(tx *session, stored []evtoutbox.Subscription) {
		if !hasName(stored, name) {
			tx.fail(fmt.Errorf("%w: there is no subscription %.64q", evtoutbox.ErrNotFound, name))
		}
		s.inQueue(tx, name, func(queue *table, tx *session) {
			var backlog bool
			if !discard {
				// This waits for the acks that have made copies, and fails those that come later.
				tx.exec("LOCK TABLE {outbox} IN ACCESS EXCLUSIVE MODE")
				tx.read(into(&backlog), "SELECT EXISTS (SELECT FROM {outbox} WHERE state <> 'published')")
			}
			if backlog {
				tx.fail(fmt.Errorf("%w: they are in %s", evtoutbox.ErrBacklog, queue.names.qualified("")))
			}
			tx.exec(dropQueueSQL)
		})
		tx.exec("DELETE FROM {subscriptions} WHERE name = $1::text", name)
		refuseClaims(tx, len(stored) > 1)
	}))
}

// migrateQueues also completes subscriptions whose rows were copied from another database.
func (s *Store) migrateQueues(ctx context.Context) error {
	var queues []*table
	err := s.changeSubscriptions(ctx, func(tx *session, stored []evtoutbox.Subscription) {
		queues = column(stored, func(sub evtoutbox.Subscription) *table { return s.prepareQueue(tx, sub.Name) })
		if len(stored) > 0 {
			refuseClaims(tx, true)
		}
	})
	for i := 0; err == nil && i < len(queues); i++ {
		err = queues[i].mendAfterCopy(ctx)
	}
	return err
}

// changeSubscriptions is a step of migration that keeps relays waiting only for moments.
func (s *Store) changeSubscriptions(ctx context.Context, change func(tx *session, stored []evtoutbox.Subscription)) error {
	return retryWhileLocked(ctx, func() error {
		return s.migrationStep(ctx, func(tx *session) {
			tx.exec(brieflySQL)
			change(tx, readSubscriptions(tx))
		})
	})
}

func (s *Store) prepareQueue(tx *session, name string) (prepared *table) {
	s.inQueue(tx, name, func(queue *table, tx *session) {
		prepared = queue
		if found := queue.upgrade(tx); !found.hasTable || found.mayAlter {
			tx.exec(script("queue/grants"))
		}
	})
	return prepared
}

// inQueue runs work in the same transaction, with the names of a subscription's queue.
func (s *Store) inQueue(tx *session, name string, work func(queue *table, tx *session)) {
	queue, err := s.queueTable(name)
	if tx.fail(err); tx.err == nil {
		inner := *tx
		inner.names = queue.names
		work(queue, &inner)
		tx.fail(inner.err)
	}
}

func refuseClaims(tx *session, wanted bool) {
	var refuses bool
	switch tx.read(into(&refuses), "SELECT "+refusesClaimsSQL); {
	case wanted && !refuses:
		tx.exec(refuseClaimsSQL)
	case refuses && !wanted:
		tx.exec(allowClaimsSQL)
	}
}
