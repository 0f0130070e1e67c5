package memory

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// subscriptionQueue is the table of one subscription's copies.
type subscriptionQueue struct {
	*table

	name string
}

// Subscription returns the subscription's name.
func (q subscriptionQueue) Subscription() string { return q.name }

// Check fails unless the subscription is stored.
func (q subscriptionQueue) Check(ctx context.Context) error {
	_, err := locked(ctx, q.table, func(time.Time) bool { return true })
	return err
}

// QueueOf returns a subscription's queue. Its calls fail while the subscription is not stored.
func (s *Store) QueueOf(name string) (evtoutbox.Queue, error) {
	if err := (evtoutbox.Subscription{Name: name, Topic: "*"}).Validate(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return subscriptionQueue{table: s.queue(name), name: name}, nil
}

func (s *Store) queue(name string) *table {
	if s.queues[name] == nil {
		s.queues[name] = newTable(s.mu, s.retention)
		s.queues[name].relays = s.relays
		s.queues[name].missing = notSubscribed(evtoutbox.ErrSetup, name)
	}
	return s.queues[name]
}

func notSubscribed(kind error, name string) error {
	return fmt.Errorf("%w: the outbox has no subscription %.64q", kind, name)
}

// Subscriptions returns the stored subscriptions, by name.
func (s *Store) Subscriptions(ctx context.Context) ([]evtoutbox.Subscription, error) {
	return locked(ctx, s.table, func(time.Time) []evtoutbox.Subscription { return s.sortedSubscriptions() })
}

func (s *Store) sortedSubscriptions() (subs []evtoutbox.Subscription) {
	for _, name := range slices.Sorted(maps.Keys(s.topics)) {
		subs = append(subs, evtoutbox.Subscription{Name: name, Topic: s.topics[name]})
	}
	return subs
}

// Subscribe stores a subscription, or changes its topic.
func (s *Store) Subscribe(ctx context.Context, sub evtoutbox.Subscription) error {
	if err := sub.Validate(); err != nil {
		return err
	}
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.mu.Unlock()
	s.queue(sub.Name).missing, s.topics[sub.Name] = nil, sub.Topic
	return nil
}

// Unsubscribe removes a subscription and its queue, as [evtoutbox.SubscriptionStore] describes.
func (s *Store) Unsubscribe(ctx context.Context, name string, discard bool) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.mu.Unlock()
	if s.topics[name] == "" {
		return notSubscribed(evtoutbox.ErrNotFound, name)
	}
	q, now := s.queues[name], time.Now()
	if backlog := len(q.entries) - q.retained.Len(); backlog > 0 && !discard {
		return fmt.Errorf("%w: %q has %d", evtoutbox.ErrBacklog, name, backlog)
	}
	for _, e := range q.entries {
		q.remove(e, now)
	}
	clear(q.claims)
	clear(q.paused)
	q.missing = notSubscribed(evtoutbox.ErrSetup, name)
	delete(s.topics, name)
	return nil
}

// Claim takes ownership of ready messages, as [evtoutbox.Store] describes, unless there are subscriptions.
func (s *Store) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	found := s.newSearch(req, time.Now())
	if len(found.best) > 0 && len(s.topics) > 0 {
		return nil, storekit.ErrSubscribed
	}
	return found.claim(nil), nil
}

// ClaimToCopy claims messages whose Ack copies them, as [evtoutbox.SubscriptionStore] describes.
func (s *Store) ClaimToCopy(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, []evtoutbox.Subscription, error) {
	if err := s.lock(ctx); err != nil {
		return nil, nil, err
	}
	defer s.mu.Unlock()
	subs := s.sortedSubscriptions()
	batch := s.newSearch(req, time.Now()).claim(func(originals []*entry, now time.Time) error { return s.copy(subs, originals, now) })
	return batch, slices.Clone(subs), nil
}

// copy gives each entry to every subscription that it matches, or else changes nothing.
func (s *Store) copy(subs []evtoutbox.Subscription, originals []*entry, now time.Time) error {
	for _, sub := range subs {
		if s.topics[sub.Name] == "" && slices.ContainsFunc(originals, func(e *entry) bool { return sub.Matches(e.Topic) }) {
			return fmt.Errorf("the subscription %q has been removed since the claim", sub.Name)
		}
	}
	for _, sub := range subs {
		q := s.queues[sub.Name]
		for _, e := range originals {
			if !sub.Matches(e.Topic) {
				continue
			}
			// What is stored never changes, so the copies share the payload and headers.
			row := storekit.Row{Message: e.Message, CreatedAt: e.CreatedAt, State: storekit.State{Replays: e.Replays}}
			if q.entries[e.ID] != nil || evtoutbox.IsCopyID(e.ID) {
				row.ID = evtoutbox.NewCopyID(e.ID)
			}
			q.insert(&entry{Row: row}, now)
			q.wakeListeners()
		}
	}
	return nil
}
