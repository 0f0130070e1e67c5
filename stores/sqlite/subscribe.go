package sqlite

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// The first subscription makes the list and the trigger, so an outbox without one has neither.
//
//go:embed migrations/subscribe.sql
var subscribeSQL string

const (
	// The column tells the list from a table of the user's that has its name.
	hasListSQL           = "SELECT 1 FROM pragma_table_info(?1 || '_subscriptions', 'main') WHERE name = 'topic_pattern'"
	listSubscriptionsSQL = "SELECT name, topic_pattern FROM {subscriptions} ORDER BY name"

	hasBacklogSQL  = "SELECT 1 FROM {outbox} WHERE state <> 'published' LIMIT 1"
	unsubscribeSQL = "DELETE FROM {subscriptions} WHERE name = ?1"
	dropRefusalSQL = "DROP TRIGGER IF EXISTS main.{subscribed}"
	dropQueueSQL   = "DROP TABLE IF EXISTS {outbox}; DROP TABLE IF EXISTS {claims}; DROP TABLE IF EXISTS {paused}; DROP TABLE IF EXISTS {format}"
)

// SubscriptionScript returns the SQL that [Store.Subscribe] runs for a new subscription, for
// use with another migration tool. Run it once, in a transaction, after those of [Migrations].
// Its last statement alone changes the topic of one that is stored.
func SubscriptionScript(cfg Config, sub evtoutbox.Subscription) (string, error) {
	outbox, err := newNames(storekit.KindOutbox, cfg.Table)
	if err != nil {
		return "", err
	}
	queue, err := outbox.queueFor(sub)
	if err != nil {
		return "", err
	}
	return strings.Join(append(queue.migrations(), outbox.storeSubscription(sub)), "\n"), nil
}

func (n *names) queueFor(sub evtoutbox.Subscription) (*names, error) {
	if err := sub.Validate(); err != nil {
		return nil, err
	}
	return n.queue(sub.Name)
}

func (n *names) storeSubscription(sub evtoutbox.Subscription) string {
	return fmt.Sprintf("%s\nREPLACE INTO %s (name, topic_pattern) VALUES ('%s', '%s');\n",
		n.scripts.Replace(subscribeSQL), n.quoted("_subscriptions"), sub.Name, strings.ReplaceAll(sub.Topic, "'", "''"))
}

// Subscriptions implements [evtoutbox.SubscriptionStore].
func (s *Store) Subscriptions(ctx context.Context) ([]evtoutbox.Subscription, error) {
	return ask(ctx, s.table, "list subscriptions", (*session).subscriptions)
}

func (db *session) subscriptions() (subs []evtoutbox.Subscription) {
	if db.scan(hasListSQL, []any{db.names.table}, new(int)) == 0 {
		return nil
	}
	var sub evtoutbox.Subscription
	for range db.rows(listSubscriptionsSQL, nil, &sub.Name, &sub.Topic) {
		subs = append(subs, sub)
	}
	return subs
}

func hasName(subs []evtoutbox.Subscription, name string) bool {
	return slices.ContainsFunc(subs, func(sub evtoutbox.Subscription) bool { return sub.Name == name })
}

// Subscribe implements [evtoutbox.SubscriptionStore], in one transaction. When there is
// nothing to do, it waits for no writer.
func (s *Store) Subscribe(ctx context.Context, sub evtoutbox.Subscription) error {
	queue, err := s.table.names.queueFor(sub)
	if err != nil {
		return err
	}
	var done bool
	err = s.read(ctx, func(db *session) {
		db.fail(db.inspect().CheckUsable(db.names.quoted(""), db.names.kind, formatVersion))
		done = slices.Contains(db.subscriptions(), sub) && db.queueIsReady(queue)
	})
	if err == nil && !done {
		err = s.write(ctx, func(db *session) {
			db.in(queue, db.migrate)
			db.run(db.names.storeSubscription(sub))
		})
	}
	return during(fmt.Sprintf("subscribe %q", sub.Name), err)
}

// queueIsReady reports whether the queue is up to date, and ordinary claims are refused.
func (db *session) queueIsReady(queue *names) (ready bool) {
	db.in(queue, func() { ready = len(db.missingMigrations()) == 0 })
	return ready && len(db.missing([]string{refusalTrigger})) == 0
}

// Migrate creates the tables, or brings them and the subscriptions' queues up to this
// release's format. Any number of processes may call it at once. When there is nothing to
// do, it waits for no writer. It refuses the same settings as [Store.Check].
//
// After an upgrade it reads the whole table, with no lock, and mends the rows that an
// insert had left where no relay would find them.
func (s *Store) Migrate(ctx context.Context) error {
	if err := s.table.Migrate(ctx); err != nil {
		return err
	}
	ready := true
	err := s.read(ctx, func(db *session) {
		ready = !slices.ContainsFunc(db.queues(), func(queue *names) bool { return !db.queueIsReady(queue) })
	})
	if err == nil && !ready {
		err = s.write(ctx, func(db *session) {
			for _, queue := range db.queues() {
				db.in(queue, db.migrate)
				db.run(db.names.scripts.Replace(subscribeSQL))
			}
		})
	}
	return during("migrate the queues", err)
}

func (db *session) queues() (queues []*names) {
	for _, sub := range db.subscriptions() {
		queue, err := db.names.queue(sub.Name)
		if db.fail(err); err == nil {
			queues = append(queues, queue)
		}
	}
	return queues
}

// Unsubscribe implements [evtoutbox.SubscriptionStore], in one transaction.
func (s *Store) Unsubscribe(ctx context.Context, name string, discard bool) error {
	return during(fmt.Sprintf("unsubscribe %.64q", name), s.write(ctx, func(db *session) {
		stored := db.subscriptions()
		if !hasName(stored, name) {
			db.fail(evtoutbox.ErrNotFound)
			return
		}
		queue, err := db.names.queue(name)
		if db.fail(err); err != nil {
			return
		}
		db.in(queue, func() {
			if _, exists, _ := db.readFormat(); exists && !discard && db.scan(hasBacklogSQL, nil, new(int)) > 0 {
				db.fail(evtoutbox.ErrBacklog)
			}
			db.run(queue.sql(dropQueueSQL))
		})
		if db.exec(unsubscribeSQL, name); len(stored) == 1 {
			db.exec(dropRefusalSQL)
		}
	}))
}
