package mongodb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// A subscription is a document in the outbox's format collection. Its queue is made before
// it and dropped after it, and the guard is on for as long as there is any.

// subscription is one as it is stored.
type subscription struct {
	evtoutbox.Subscription

	since   time.Time // It tells this one from an earlier one of the same name.
	leaving bool      // Unsubscribe is looking at its queue.
}

// leavingTime is how long Unsubscribe has between marking a subscription and removing it.
// Copiers respect the mark for twice as long.
const leavingTime = 5 * time.Second

func isSubscription(name string) bson.D { return doc("_id", "subscription:"+name) }

// findSubscriptions is a pipeline on the format collection.
func findSubscriptions() []bson.D {
	return []bson.D{
		match(doc("_id", join(doc("$gt", "subscription:"), doc("$lt", "subscription;")))), sortBy(ascending("_id")),
		set(doc("leaving", op("$gt", "$leaving_until", fromNow(-leavingTime)))),
	}
}

func decodeSubscription(stored bson.Raw) subscription {
	leaving, _ := stored.Lookup("leaving").BooleanOK()
	return subscription{evtoutbox.Subscription{Name: text(stored.Lookup("name")), Topic: text(stored.Lookup("topic"))}, date(stored.Lookup("since")), leaving}
}

func (s *table) readSubscriptions(ctx context.Context) ([]subscription, error) {
	found, err := s.format.find(ctx, idIndex, findSubscriptions()...)
	return column(found, decodeSubscription), err
}

// findSubscription returns the zero value if there is none of that name.
func (s *table) findSubscription(ctx context.Context, name string) (subscription, error) {
	subs, err := s.readSubscriptions(ctx)
	if i := slices.IndexFunc(subs, func(sub subscription) bool { return sub.Name == name }); i >= 0 {
		return subs[i], err
	}
	return subscription{}, err
}

func public(subs []subscription) (list []evtoutbox.Subscription) {
	for _, sub := range subs {
		list = append(list, sub.Subscription)
	}
	return list
}

// Subscriptions implements [evtoutbox.SubscriptionStore].
func (s *Store) Subscriptions(ctx context.Context) ([]evtoutbox.Subscription, error) {
	subs, err := call(ctx, s.table, "list subscriptions", s.readSubscriptions)
	return public(subs), err
}

// Subscribe implements [evtoutbox.SubscriptionStore]. It creates a queue of four collections, such
// as outbox_to_partner; a name that is long or has an underscore ends in a hash. It grants no
// privileges on them. When there is nothing to do, it only reads. If it is interrupted, repeat it.
//
// While an outbox has subscriptions, a validator refuses the claims of relays that have none. A relay
// of the previous release then logs error 121 and delivers nothing. Adding or removing that validator
// waits for open cancels, and holds up claims for under a second at a time.
func (s *Store) Subscribe(ctx context.Context, sub evtoutbox.Subscription) error {
	if err := sub.Validate(); err != nil {
		return err
	}
	_, err := call(ctx, s.table, "subscribe "+sub.Name, func(ctx context.Context) (any, error) { return nil, s.subscribe(ctx, sub) })
	return err
}

func (s *table) subscribe(ctx context.Context, sub evtoutbox.Subscription) error {
	found, err := s.inspect(ctx)
	if err := cmp.Or(err, found.format.CheckUsable(s.qualified(), s.kind, s.LatestFormat())); err != nil {
		return err
	}
	queue, err := s.queueFor(sub.Name)
	if err != nil {
		return err
	}
	if stored, err := s.findSubscription(ctx, sub.Name); err != nil {
		return err
	} else if stored.Subscription == sub && found.guarded && queue.isMigrated(ctx) {
		return nil
	}
	return s.exclusively(ctx, func(ctx context.Context) error {
		if err := queue.migrate(ctx); err != nil {
			return err
		}
		if err := s.setGuard(ctx, true); err != nil {
			return err
		}
		_, err := s.format.durable().upsert(ctx, isSubscription(sub.Name), storeSubscription(sub))
		return err
	})
}

func storeSubscription(sub evtoutbox.Subscription) []bson.D {
	return []bson.D{set(doc("name", literal(sub.Name)), doc("topic", literal(sub.Topic)), doc("since", op("$ifNull", "$since", "$$NOW")))}
}

// SubscriptionScript returns what [Store.Subscribe] does, as a mongosh script to run
// after those of [Migrations].
func SubscriptionScript(cfg Config, sub evtoutbox.Subscription) (string, error) {
	outbox, err := collectionName(storekit.KindOutbox, cfg)
	if err := cmp.Or(err, sub.Validate()); err != nil {
		return "", err
	}
	queue, err := storekit.QueueName(outbox, sub.Name, maxCollectionBytes)
	if err != nil {
		return "", err
	}
	return append(slices.Concat(migrations(storekit.KindQueue, queue, 1)...),
		command{body: guardCommand(outbox, true)},
		upsertCommand(outbox+formatSuffix, isSubscription(sub.Name), storeSubscription(sub)),
	).script()
}

// Unsubscribe implements [evtoutbox.SubscriptionStore]. If it is interrupted, repeat it.
func (s *Store) Unsubscribe(ctx context.Context, name string, discard bool) error {
	_, err := call(ctx, s.table, fmt.Sprintf("unsubscribe %.64q", name), func(ctx context.Context) (any, error) { return nil, s.unsubscribe(ctx, name, discard) })
	return err
}

// errNoSubscription leaves out the text of ErrNotFound, which speaks of a message.
var errNoSubscription = fmt.Errorf("the outbox has no such subscription%.0w", evtoutbox.ErrNotFound)

func (s *table) unsubscribe(ctx context.Context, name string, discard bool) error {
	queue, err := s.queueFor(name)
	if err != nil {
		return errNoSubscription
	}
	format, err := queue.Format(ctx)
	if err != nil {
		return err
	}
	// A queue that is left over is from a call that was interrupted.
	if stored, err := s.findSubscription(ctx, name); err != nil || stored.Name == "" && format.Kind != storekit.KindQueue {
		return cmp.Or(err, errNoSubscription)
	}
	return s.exclusively(ctx, func(ctx context.Context) error {
		removable := isSubscription(name)
		if !discard {
			if removable, err = s.markLeaving(ctx, queue); err != nil {
				return err
			}
		}
		removed, err := s.format.durable().remove(ctx, removable)
		if err != nil {
			return err
		}
		left, err := s.readSubscriptions(ctx)
		if err == nil && slices.ContainsFunc(left, func(sub subscription) bool { return sub.Name == name }) {
			err = fmt.Errorf("looking at its queue took more than %s; try again", leavingTime)
		}
		if err == nil && len(left) == 0 {
			err = s.setGuard(ctx, false)
		}
		if err == nil && (format.Version == 0 || format.Kind == storekit.KindQueue) {
			err = queue.drop(ctx)
		}
		if err == nil && removed == 0 {
			err = errNoSubscription
		}
		return err
	})
}

// markLeaving returns what matches the subscription while it is known to have no backlog.
// This looks at the queue after its mark, and a copier looks for the mark after its copies
// and before its ack, so one of the two sees the other.
func (s *table) markLeaving(ctx context.Context, queue *subscriptionQueue) (bson.D, error) {
	if err := queue.checkDrained(ctx); err != nil {
		return nil, err // Copiers have not been held up.
	}
	named := isSubscription(queue.subscription)
	_, err := s.format.durable().update(ctx, named, []bson.D{set(doc("leaving_until", fromNow(leavingTime)))})
	if err == nil {
		err = queue.checkDrained(ctx)
	}
	if errors.Is(err, evtoutbox.ErrBacklog) {
		_, _ = s.format.update(ctx, named, []bson.D{set(unset("leaving_until"))}) // It also runs out.
	}
	return join(named, doc("$expr", op("$gt", "$leaving_until", "$$NOW"))), err
}

// migrateSubscriptions brings the queues up to date, and the guard into line with the list.
func (s *table) migrateSubscriptions(ctx context.Context) error {
	pending := func(ctx context.Context) (steps []func(context.Context) error, err error) {
		subs, err := s.readSubscriptions(ctx)
		if err != nil {
			return nil, err
		}
		var found installation
		if err := s.inspectCollections(ctx, &found); err != nil {
			return nil, err
		}
		if wanted := len(subs) > 0; found.guarded != wanted {
			steps = append(steps, func(ctx context.Context) error { return s.setGuard(ctx, wanted) })
		}
		for _, sub := range subs {
			queue, err := s.queueFor(sub.Name)
			if err != nil {
				return nil, err
			}
			if !queue.isMigrated(ctx) {
				steps = append(steps, queue.migrate)
			} else if err := queue.migrateOptional(ctx); err != nil {
				return nil, err
			}
		}
		return steps, nil
	}
	if steps, err := pending(ctx); err != nil || len(steps) == 0 {
		return err
	}
	return s.exclusively(ctx, func(ctx context.Context) error {
		steps, err := pending(ctx)
		for i := 0; err == nil && i < len(steps); i++ {
			err = steps[i](ctx)
		}
		return err
	})
}
