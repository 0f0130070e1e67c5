package daemon

import (
	"context"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/redact"
)

// mask returns the store as a dashboard or the gauges may use it, or nil if it is no
// [evtoutbox.AdminStore]. With a gate, its summaries take turns.
func (o *outbox) mask(store evtoutbox.Store, turns gate) evtoutbox.Store {
	admin, ok := evtoutbox.As[evtoutbox.AdminStore](store)
	if !ok {
		return nil
	}
	masked := maskedStore{store, admin, o.daemon.Connector.Secrets, o.wake, turns}
	if outbox, ok := evtoutbox.As[evtoutbox.SubscriptionStore](store); ok {
		return maskedOutbox{masked, outbox}
	}
	return masked
}

type maskedOutbox struct {
	maskedStore
	evtoutbox.SubscriptionStore
}

func (s maskedOutbox) Subscriptions(ctx context.Context) ([]evtoutbox.Subscription, error) {
	stored, err := s.SubscriptionStore.Subscriptions(ctx)
	return stored, s.secrets.Error(err)
}

func (s maskedOutbox) QueueOf(name string) (evtoutbox.Queue, error) {
	queue, err := s.SubscriptionStore.QueueOf(name)
	admin, ok := evtoutbox.As[evtoutbox.AdminStore](queue)
	if err != nil || !ok {
		return queue, err
	}
	return maskedQueue{maskedStore{queue, admin, s.secrets, s.changed, s.turns}, name}, nil
}

type maskedQueue struct {
	maskedStore

	name string
}

func (q maskedQueue) Subscription() string { return q.name }

// maskedStore masks the errors that a dashboard shows. Masking whole pages would alter
// the payloads in them.
type maskedStore struct {
	evtoutbox.Store

	admin   evtoutbox.AdminStore
	secrets *redact.Filter
	changed func()
	turns   gate // May be nil.
}

func (s maskedStore) Unwrap() evtoutbox.Store { return s.Store }

func (s maskedStore) Lookup(ctx context.Context, ids ...string) ([]evtoutbox.Record, error) {
	records, err := s.Store.Lookup(ctx, ids...)
	return records, s.secrets.Error(err)
}

func (s maskedStore) List(ctx context.Context, req evtoutbox.ListRequest) (evtoutbox.Page, error) {
	page, err := s.admin.List(ctx, req)
	return page, s.secrets.Error(err)
}

func (s maskedStore) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) (groups []evtoutbox.Group, err error) {
	err = s.turns.pass(ctx, func() (err error) {
		groups, err = s.admin.Summarize(ctx, req)
		return err
	})
	return groups, s.secrets.Error(err)
}

func (s maskedStore) Repair(ctx context.Context, action evtoutbox.Action, records ...evtoutbox.Record) ([]string, error) {
	defer s.changed()
	ids, err := s.admin.Repair(ctx, action, records...)
	return ids, s.secrets.Error(err)
}

func (s maskedStore) SetPaused(ctx context.Context, topic string, paused bool) error {
	defer s.changed()
	return s.secrets.Error(s.admin.SetPaused(ctx, topic, paused))
}

func (s maskedStore) PausedTopics(ctx context.Context) ([]string, error) {
	topics, err := s.admin.PausedTopics(ctx)
	return topics, s.secrets.Error(err)
}

var _ evtoutbox.AdminStore = maskedStore{}
var _ evtoutbox.SubscriptionStore = maskedOutbox{}
