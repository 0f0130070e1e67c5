package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/redact"
)

// maskedStore is a store as the dashboard and the gauges may use it, with the secrets in its
// errors masked. Masking whole pages would alter the payloads in them. It has no Unwrap, so
// [evtoutbox.As] finds no way round it.
type maskedStore struct {
	// open returns the client that is in use, or why there is none.
	open    func(context.Context) (evtoutbox.Store, error)
	secrets *redact.Filter
	changed func()
	turns   concurrencyLimit // For summaries. It may be nil.
}

// maskedOutbox adds what a subscription's queue lacks.
type maskedOutbox struct{ maskedStore }

// maskedInbox lets the dashboard tell that it is one.
type maskedInbox struct{ maskedOutbox }

type maskedQueue struct {
	maskedStore

	name string
}

var (
	_ evtoutbox.AdminStore        = maskedStore{}
	_ evtoutbox.SubscriptionStore = maskedOutbox{}
	_ evtoutbox.RelayRegistry     = maskedOutbox{}
	_ evtoutbox.PatternPauser     = maskedStore{}
	_ evtoutbox.Inbox             = maskedInbox{}
)

func (d *daemon) mask(open func(context.Context) (evtoutbox.Store, error), changed func(), turns concurrencyLimit) maskedOutbox {
	return maskedOutbox{maskedStore{open, d.Connector.Secrets, changed, turns}}
}

// forGauges returns nil if the store is no [evtoutbox.AdminStore].
func (o *outbox) forGauges(store evtoutbox.Store) evtoutbox.Store {
	if _, ok := evtoutbox.As[evtoutbox.AdminStore](store); !ok {
		return nil
	}
	return o.daemon.mask(func(context.Context) (evtoutbox.Store, error) { return store, nil }, o.wake, o.entry.surveys)
}

// callMasked makes one call of the client that is in use.
func callMasked[Ability, Result any](ctx context.Context, s maskedStore, call func(Ability) (Result, error)) (result Result, err error) {
	store, err := s.open(ctx)
	if err != nil {
		return result, s.secrets.Error(err)
	}
	ability, ok := evtoutbox.As[Ability](store)
	if !ok {
		return result, fmt.Errorf("%w: the store does not implement %s", errors.ErrUnsupported, reflect.TypeFor[Ability]().Name())
	}
	result, err = call(ability)
	return result, s.secrets.Error(err)
}

func (s maskedStore) Lookup(ctx context.Context, ids ...string) ([]evtoutbox.Record, error) {
	return callMasked(ctx, s, func(store evtoutbox.Store) ([]evtoutbox.Record, error) { return store.Lookup(ctx, ids...) })
}

func (s maskedStore) List(ctx context.Context, req evtoutbox.ListRequest) (evtoutbox.Page, error) {
	return callMasked(ctx, s, func(store evtoutbox.AdminStore) (evtoutbox.Page, error) { return store.List(ctx, req) })
}

func (s maskedStore) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	return callMasked(ctx, s, func(store evtoutbox.AdminStore) (groups []evtoutbox.Group, err error) {
		err = s.turns.do(ctx, func() (err error) {
			groups, err = store.Summarize(ctx, req)
			return err
		})
		return groups, err
	})
}

func (s maskedStore) Repair(ctx context.Context, action evtoutbox.Action, records ...evtoutbox.Record) ([]string, error) {
	defer s.changed()
	return callMasked(ctx, s, func(store evtoutbox.AdminStore) ([]string, error) { return store.Repair(ctx, action, records...) })
}

func (s maskedStore) SetPaused(ctx context.Context, topic string, paused bool) error {
	defer s.changed()
	_, err := callMasked(ctx, s, func(store evtoutbox.AdminStore) (struct{}, error) {
		return struct{}{}, store.SetPaused(ctx, topic, paused)
	})
	return err
}

func (s maskedStore) PausedTopics(ctx context.Context) ([]string, error) {
	return callMasked(ctx, s, func(store evtoutbox.AdminStore) ([]string, error) { return store.PausedTopics(ctx) })
}

func (s maskedStore) PausesPatterns() bool {
	pauses, err := callMasked(context.Background(), s, func(store evtoutbox.PatternPauser) (bool, error) { return store.PausesPatterns(), nil })
	return pauses || err != nil && !errors.Is(err, errors.ErrUnsupported) // The pause itself then gives the error.
}

func (s maskedOutbox) Subscriptions(ctx context.Context) ([]evtoutbox.Subscription, error) {
	return callMasked(ctx, s.maskedStore, func(store evtoutbox.Store) ([]evtoutbox.Subscription, error) {
		if outbox, ok := evtoutbox.As[evtoutbox.SubscriptionStore](store); ok {
			return outbox.Subscriptions(ctx)
		}
		return nil, nil
	})
}

func (s maskedOutbox) QueueOf(name string) (evtoutbox.Queue, error) {
	queue := maskedQueue{s.maskedStore, name}
	queue.open = func(ctx context.Context) (evtoutbox.Store, error) {
		return callMasked(ctx, s.maskedStore, func(outbox evtoutbox.SubscriptionStore) (evtoutbox.Store, error) { return outbox.QueueOf(name) })
	}
	return queue, nil
}

func (q maskedQueue) Subscription() string { return q.name }

// Relays also masks the errors that the records quote, since their writers may be programs that mask nothing.
func (s maskedOutbox) Relays(ctx context.Context) (evtoutbox.StoredRelays, error) {
	stored, err := callMasked(ctx, s.maskedStore, func(registry evtoutbox.RelayRegistry) (evtoutbox.StoredRelays, error) { return registry.Relays(ctx) })
	stored.ReadOnly, stored.Relays = s.secrets.Text(stored.ReadOnly), slices.Clone(stored.Relays)
	for i, row := range stored.Relays {
		var record evtoutbox.RelayRecord
		if json.Unmarshal(row.Record, &record) != nil {
			continue // No reader can show it either.
		}
		record.Error = s.secrets.Text(record.Error)
		for j, outage := range record.Outages {
			record.Outages[j].Error = s.secrets.Text(outage.Error)
		}
		stored.Relays[i].Record, _ = json.Marshal(record) // It was JSON just now.
	}
	return stored, err
}

// The interfaces require these methods, which the dashboard and the gauges never call.

var errOnlyForRelays = fmt.Errorf("%w: only a relay does that", errors.ErrUnsupported)

func (maskedStore) Claim(context.Context, evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	return nil, errOnlyForRelays
}

func (maskedOutbox) ClaimToCopy(context.Context, evtoutbox.ClaimRequest) (evtoutbox.Batch, []evtoutbox.Subscription, error) {
	return nil, nil, errOnlyForRelays
}

func (maskedInbox) Receive(context.Context, ...evtoutbox.Message) ([]evtoutbox.Arrival, error) {
	return nil, errOnlyForRelays
}

func (maskedOutbox) SaveRelay(context.Context, string, []byte, time.Duration) error {
	return errOnlyForRelays
}

func (maskedStore) RecoverStuck(context.Context) (int, error)                { return 0, errOnlyForRelays }
func (maskedStore) Purge(context.Context, int) (int, error)                  { return 0, errOnlyForRelays }
func (maskedOutbox) Subscribe(context.Context, evtoutbox.Subscription) error { return errOnlyForRelays }
func (maskedOutbox) Unsubscribe(context.Context, string, bool) error         { return errOnlyForRelays }
