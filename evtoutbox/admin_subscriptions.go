package evtoutbox

import (
	"context"
	"fmt"
	"slices"
)

// Subscriptions returns the stored subscriptions, sorted by name. It returns none if the
// store is not a [SubscriptionStore].
func (a *Admin) Subscriptions(ctx context.Context) ([]Subscription, error) {
	if outbox, ok := As[SubscriptionStore](a.store); ok {
		return outbox.Subscriptions(ctx)
	}
	return nil, nil
}

// Subscribe stores a subscription, or changes its topic. The subscription gets every
// message that no relay has claimed yet. Once an outbox has a subscription, a relay without
// subscriptions can claim nothing from it.
func (a *Admin) Subscribe(ctx context.Context, sub Subscription) error {
	outbox, err := subscriptionStore(a.store)
	if err != nil {
		return err
	}
	if err := sub.Validate(); err != nil {
		return err
	}
	return outbox.Subscribe(ctx, sub)
}

// Unsubscribe removes a subscription and its copies. If some copies are undelivered and
// discard is false, it removes nothing, and the error wraps [ErrBacklog].
func (a *Admin) Unsubscribe(ctx context.Context, name string, discard bool) error {
	outbox, err := subscriptionStore(a.store)
	if err != nil {
		return err
	}
	if err := outbox.Unsubscribe(ctx, name, discard); err != nil {
		return err
	}
	a.log.WarnContext(ctx, "removed a subscription", "subscription", name, "discard", discard)
	return nil
}

// Queue returns the Admin of one subscription's copies, without touching the database. An
// outbox's own List, Summarize and Repair see only the originals.
func (a *Admin) Queue(name string) (*Admin, error) {
	outbox, err := subscriptionStore(a.store)
	if err != nil {
		return nil, err
	}
	queue, err := outbox.QueueOf(name)
	if err != nil {
		return nil, err
	}
	return NewAdmin(queue, AdminConfig{Logger: a.log.With("subscription", name)})
}

func (a *Admin) eachQueue(ctx context.Context, visit func(Subscription, *Admin) error) error {
	subs, err := a.Subscriptions(ctx)
	if err != nil {
		return err
	}
	for _, sub := range subs {
		queue, err := a.Queue(sub.Name)
		if err == nil {
			err = visit(sub, queue)
		}
		if err != nil {
			return fmt.Errorf("subscription %s: %w", sub.Name, err)
		}
	}
	return nil
}

// Copy is the state of a message in one subscription.
type Copy struct {
	Subscription string

	// Stored has the copy, and more than one if the message was replayed or its ID used again.
	// If it is empty, the copy was delivered or discarded, or the subscription came later.
	Stored []Details
}

func (a *Admin) addCopies(ctx context.Context, id string, original *Details) error {
	var subs []Subscription
	err := a.eachQueue(ctx, func(sub Subscription, queue *Admin) error {
		stored, err := queue.showCopies(ctx, id)
		subs, original.Copies = append(subs, sub), append(original.Copies, Copy{Subscription: sub.Name, Stored: stored})
		if original.Status == "" && len(stored) > 0 {
			last := stored[len(stored)-1]
			original.Record = Record{Message: last.Message, Status: StatusPublished, CreatedAt: last.CreatedAt}
			original.ID, original.Copied = originalID(last.ID), true
		}
		return err
	})
	original.Copies = slices.DeleteFunc(original.Copies, func(c Copy) bool {
		sub, _ := findSubscription(subs, c.Subscription)
		return len(c.Stored) == 0 && (original.Status != StatusPublished || !sub.Matches(original.Topic))
	})
	return err
}

func (a *Admin) showCopies(ctx context.Context, id string) (copies []Details, _ error) {
	const mostShown = 20 // They carry their payloads.
	later, err := laterCopies(ctx, a.admin, id)
	if err != nil {
		return nil, err
	}
	ids := append([]string{id}, later[max(len(later)-mostShown, 0):]...)
	records, err := a.store.Lookup(ctx, ids...)
	for i := 0; err == nil && i < len(records); i++ {
		var details Details
		details, err = a.explain(ctx, records[i])
		copies = append(copies, details)
	}
	return copies, err
}

// laterCopies returns the IDs, from [NewCopyID], under which a queue stores further copies
// of these messages.
func laterCopies(ctx context.Context, queue AdminStore, ids ...string) (stored []string, _ error) {
	for _, id := range ids {
		records, err := listAll(ctx, queue, Filter{IDPrefix: id + copyMark})
		if err != nil {
			return nil, err
		}
		for _, r := range records {
			if originalID(r.ID) == id {
				stored = append(stored, r.ID)
			}
		}
	}
	return stored, nil
}

// listAll returns every match, oldest first, with just what identifies it.
func listAll(ctx context.Context, store AdminStore, filter Filter) (all []Record, _ error) {
	for req := (ListRequest{Filter: filter, Limit: MaxPerRequest}); ; {
		page, err := store.List(ctx, req)
		for _, r := range page.Records {
			if filter.Matches(r) {
				all = append(all, Record{Message: Message{ID: r.ID}, Status: r.Status, CreatedAt: r.CreatedAt})
			}
		}
		if req.After = page.Next; err != nil || page.Next == "" {
			return all, err
		}
	}
}
