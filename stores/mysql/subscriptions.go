package mysql

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

func (n names) queue(subscription string) (names, error) {
	name, err := storekit.QueueName(n.name, subscription, maxTableBytes)
	if err != nil {
		return names{}, err
	}
	return newNames(storekit.KindQueue, Config{Database: n.database, Table: name})
}

func (s *session) subscriptions() []evtoutbox.Subscription {
	return collect(s, func(sub *evtoutbox.Subscription) []any { return []any{&sub.Name, &sub.Topic} },
		"SELECT name, value FROM "+s.settings+" WHERE setting = 'subscription' ORDER BY name")
}

// subscriptionRow is the table and condition that pick a stored subscription.
func (n names) subscriptionRow(name string) string {
	return n.settings + " WHERE setting = 'subscription' AND name = " + literal(name)
}

// Subscriptions implements [evtoutbox.SubscriptionStore].
func (st *Store) Subscriptions(ctx context.Context) ([]evtoutbox.Subscription, error) {
	return read(ctx, st.table, "read the subscriptions", func(s *session) []evtoutbox.Subscription {
		defer s.ignoreError(errNoSuchTable)
		return s.subscriptions()
	})
}

func (n names) subscribeSQL(sub evtoutbox.Subscription) string {
	return fmt.Sprintf("INSERT INTO %s VALUES ('subscription', '%s', %[3]s) ON DUPLICATE KEY UPDATE value = %[3]s", n.settings, sub.Name, literal(sub.Topic))
}

// SubscriptionScript returns the SQL that [Store.Subscribe] runs, less its grants, for your own migration tool.
func SubscriptionScript(cfg Config, sub evtoutbox.Subscription) (string, error) {
	outbox, err := newNames(storekit.KindOutbox, cfg)
	queue, queueErr := outbox.queue(sub.Name)
	if err = cmp.Or(err, sub.Validate(), queueErr); err != nil {
		return "", err
	}
	return script(append(queue.schema(), outbox.subscribeSQL(sub))), nil
}

// Subscribe implements [evtoutbox.SubscriptionStore]. It repeats on the queue's tables the grants
// on the outbox's, as far as its own user can see them and pass them on.
func (st *Store) Subscribe(ctx context.Context, sub evtoutbox.Subscription) error {
	queue, err := st.queue(sub.Name)
	if err = cmp.Or(sub.Validate(), err); err != nil {
		return err
	}
	return st.changeSubscription(ctx, "subscribe", queue, func(s *session) {
		s.fail(s.format().CheckUsable(s.rows, s.kind, formatVersion))
		onQueue := &session{names: queue, ctx: ctx, conn: s.conn, err: s.err}
		onQueue.migrate()
		if s.fail(onQueue.err); slices.Contains(s.subscriptions(), sub) {
			return
		}
		s.repeatGrants(queue)
		s.exec(s.subscribeSQL(sub))
	})
}

func (s *session) repeatGrants(queue names) {
	for _, suffix := range suffixes {
		for grantee, privileges := range s.pairs("SELECT grantee, GROUP_CONCAT(privilege_type) FROM information_schema.table_privileges WHERE " + s.inCatalog(suffix) + " GROUP BY grantee") {
			// The view has 'user'@'host', with no escapes. MariaDB's roles have no host.
			at := strings.LastIndex(grantee, "'@'")
			account := quote(grantee[1:at])
			if host := grantee[at+3 : len(grantee)-1]; host != "" {
				account += "@" + quote(host)
			}
			s.exec("/*M! SET STATEMENT sql_mode = 'NO_AUTO_CREATE_USER' FOR */ GRANT " + privileges + " ON " + queue.quoted(suffix) + " TO " + account)
			s.ignoreError(errTableDenied)
		}
	}
}

// changeSubscription holds a named lock, since DDL commits by itself. Otherwise one process could
// drop the queue that another has just subscribed with.
func (st *Store) changeSubscription(ctx context.Context, call string, queue names, work func(*session)) error {
	return st.use(ctx, call, func(s *session) {
		name := fmt.Sprintf("'evtoutbox-%.16x'", sha256.Sum256([]byte(queue.name)))
		for held := false; !held && s.err == nil; {
			s.scan("SELECT GET_LOCK("+name+", 1) IS TRUE", &held)
		}
		work(s)
		_, err := s.conn.ExecContext(ctx, "DO RELEASE_LOCK("+name+")")
		s.fail(err)
	})
}

// Unsubscribe implements [evtoutbox.SubscriptionStore].
func (st *Store) Unsubscribe(ctx context.Context, name string, discard bool) error {
	notFound := fmt.Errorf("%w: there is no subscription named %.64q", evtoutbox.ErrNotFound, name)
	queue, err := st.queue(name)
	if err != nil {
		return notFound
	}
	return st.changeSubscription(ctx, "unsubscribe", queue, func(s *session) {
		s.transact(func() {
			// This waits for the acks that are copying to it, and later ones find it gone.
			if s.exec("DELETE FROM "+s.subscriptionRow(name)) == 0 {
				s.fail(notFound)
			}
			if !discard && s.scan("SELECT seq FROM "+queue.by("lanes")+" WHERE lane < "+lanePublished+" LIMIT 1", new(int64)) {
				s.fail(fmt.Errorf("%w: let %q drain, or discard them", evtoutbox.ErrBacklog, name))
			}
		})
		s.exec("DROP TABLE IF EXISTS " + strings.Join(each(suffixes, queue.quoted), ", "))
	})
}

// queue is the store of one subscription's copies.
type queue struct {
	*table
	registry

	outbox       *Store
	subscription string
}

// QueueOf implements [evtoutbox.SubscriptionStore].
func (st *Store) QueueOf(name string) (evtoutbox.Queue, error) {
	names, err := st.queue(name)
	if err != nil {
		return nil, err
	}
	return &queue{table: &table{names: names, db: st.table.db, retention: st.retention}, registry: st.registry, outbox: st, subscription: name}, nil
}

func (q *queue) Subscription() string { return q.subscription }

func (q *queue) Check(ctx context.Context) error {
	subscriptions, err := q.outbox.Subscriptions(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(subscriptions, func(sub evtoutbox.Subscription) bool { return sub.Name == q.subscription }) {
		return fmt.Errorf("%w: the subscription %q is not stored; run `evtoutbox migrate --config FILE` or call Subscribe", evtoutbox.ErrSetup, q.subscription)
	}
	return q.table.Check(ctx)
}
