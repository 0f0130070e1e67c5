package evtoutbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// This file checks a relay's subscriptions against the stored ones. Only the stored ones decide
// what is copied, so relays with different lists lose nothing.

const subscribeRemedy = "run `evtoutbox migrate --config FILE`, or call Relay.Subscribe"

func newSubscribedRelay(store Store, cfg Config) (*Relay, error) {
	outbox, err := subscriptionStore(store)
	if err = cmp.Or(cfg.validateSubscriptions(), err); err != nil {
		return nil, err
	}
	cfg.Subscriptions, cfg.Group = maps.Clone(cfg.Subscriptions), cmp.Or(cfg.Group, new(RelayGroup))
	r := &Relay{store: store, config: cfg}
	for _, sub := range cfg.subscriptions() {
		e, err := newQueueEngine(outbox, sub, cfg)
		if err != nil {
			return nil, err
		}
		r.engines = append(r.engines, e)
	}
	if !cfg.NoCopying {
		e, err := newCopyingEngine(store, cfg)
		if err != nil {
			return nil, err
		}
		e.copier.queues, r.engines = r.engines, append([]*engine{e}, r.engines...)
	}
	return r, nil
}

func newQueueEngine(outbox SubscriptionStore, sub Subscription, cfg Config) (*engine, error) {
	queue, err := outbox.QueueOf(sub.Name)
	if err != nil {
		return nil, err
	}
	e, err := newEngine(queue, nil, cfg.forSubscription(sub.Name))
	if err != nil {
		return nil, blameSubscription(sub.Name, err)
	}
	e.checkSubscriptions = func(ctx context.Context) error {
		all, err := outbox.Subscriptions(ctx)
		if err != nil {
			return err
		}
		stored, err := storedAs(sub, all)
		if err == nil && stored.Topic != sub.Topic {
			e.report.log.WarnContext(ctx, "the subscription is stored with a wider topic; copies outside this relay's topic will fail; "+
				"unless a newer relay has that topic, narrow it with `evtoutbox migrate --config FILE`, or Admin.Subscribe",
				"stored", CleanErrorText(stored.Topic), "own", sub.Topic)
		}
		return err
	}
	return e, nil
}

func subscriptionStore(store Store) (SubscriptionStore, error) {
	if outbox, ok := As[SubscriptionStore](store); ok {
		return outbox, nil
	}
	return nil, BadSetup(errors.ErrUnsupported, "the store %T cannot have subscriptions; use routes, or another store", store)
}

// subscriptions returns the configured subscriptions, sorted by name.
func (c Config) subscriptions() (subs []Subscription) {
	for _, name := range slices.Sorted(maps.Keys(c.Subscriptions)) {
		subs = append(subs, Subscription{Name: name, Topic: c.Subscriptions[name].Topic})
	}
	return subs
}

// forSubscription returns the config of the engine that delivers one subscription.
func (c Config) forSubscription(name string) Config {
	route := c.Subscriptions[name]
	if route.MaxInFlight > 0 {
		c.MaxInFlight = route.MaxInFlight
	}
	c.Routes, c.Subscriptions, c.NoCopying = []Route{route}, nil, false
	return c
}

func (c Config) validateSubscriptions() error {
	if len(c.Routes) > 0 {
		return BadSetting("Subscriptions", "cannot be combined with Routes; make each route a subscription")
	}
	for _, sub := range c.subscriptions() {
		if bad, ok := errors.AsType[*SettingError](sub.Validate()); ok {
			return BadSetting(fmt.Sprintf("Subscriptions[%.64q].%s", sub.Name, bad.Field), "%s", bad.Problem)
		}
		if err := c.forSubscription(sub.Name).Validate(); err != nil {
			return blameSubscription(sub.Name, err)
		}
	}
	return nil
}

// blameSubscription renames the field of an error about a subscription's one route.
func blameSubscription(name string, err error) error {
	if bad, ok := errors.AsType[*SettingError](err); ok {
		if field, ofRoute := strings.CutPrefix(bad.Field, "Routes[0]"); ofRoute {
			return BadSetting(fmt.Sprintf("Subscriptions[%q]%s", name, field), "%s", bad.Problem)
		}
	}
	return err
}

func findSubscription(subs []Subscription, name string) (Subscription, bool) {
	for _, sub := range subs {
		if sub.Name == name {
			return sub, true
		}
	}
	return Subscription{}, false
}

// storedAs returns the stored subscription, if it gets every message that the relay expects.
func storedAs(wanted Subscription, all []Subscription) (Subscription, error) {
	stored, found := findSubscription(all, wanted.Name)
	switch {
	case !found:
		return stored, fmt.Errorf("%w: the subscription %s is not stored, so nothing is copied to it; %s", ErrSetup, wanted.Name, subscribeRemedy)
	case !stored.Matches(wanted.Topic):
		return stored, fmt.Errorf("%w: the subscription %s is stored with the topic %q, and would miss messages of %q; "+
			"run `evtoutbox migrate --config FILE`, or call Admin.Subscribe", ErrSetup, wanted.Name, stored.Topic, wanted.Topic)
	}
	return stored, nil
}

// refuseSubscriptions stops a relay without subscriptions from running on an outbox that
// has some.
func (r *engine) refuseSubscriptions(ctx context.Context) error {
	outbox, ok := As[SubscriptionStore](r.store)
	if !ok {
		return nil
	}
	stored, err := outbox.Subscriptions(ctx)
	if err != nil || len(stored) == 0 {
		return err
	}
	names := make([]string, len(stored))
	for i, sub := range stored {
		names[i] = sub.Name
	}
	return fmt.Errorf("%w: this outbox has the subscriptions %s, and this relay has none; give it those, or remove them with `evtoutbox unsubscribe`",
		ErrSetup, CleanErrorText(strings.Join(names, ", ")))
}

// Subscribe stores the relay's subscriptions, and creates their queues. Call it where you
// call the store's Migrate, because it needs the same privileges. It can be repeated, and
// does nothing for a relay that has no subscriptions.
//
// It only adds a subscription or widens its topic, so that a relay with an old list can
// start beside new ones. To narrow or remove a subscription, use [Admin.Subscribe] or
// [Admin.Unsubscribe].
func (r *Relay) Subscribe(ctx context.Context) error {
	outbox, ok := As[SubscriptionStore](r.store)
	if !ok {
		return nil
	}
	for _, wanted := range r.config.subscriptions() {
		all, err := outbox.Subscriptions(ctx)
		if err != nil {
			return err
		}
		if stored, err := storedAs(wanted, all); err == nil {
			continue
		} else if stored.Name != "" && !wanted.Matches(stored.Topic) {
			return err
		}
		if err := outbox.Subscribe(ctx, wanted); err != nil {
			return err
		}
	}
	return nil
}
