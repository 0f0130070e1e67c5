package daemon

import (
	"context"
	"fmt"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

const subscribeRemedy = "run `evtoutbox migrate --config FILE`, or set migrate: true"

var errNoSubscriptions = fmt.Errorf("%w: this kind of store cannot have subscriptions; use routes", evtoutbox.ErrSetup)

// storedSubscriptions returns none for a store that can have none.
func storedSubscriptions(ctx context.Context, store *connect.Store) (stored []evtoutbox.Subscription, err error) {
	if outbox, ok := evtoutbox.As[evtoutbox.SubscriptionStore](store.Outbox); ok {
		err = try(ctx, func(ctx context.Context) (err error) {
			stored, err = outbox.Subscriptions(ctx)
			return err
		})
	}
	return stored, err
}

func findStored(stored []evtoutbox.Subscription, name string) (evtoutbox.Subscription, bool) {
	if i := slices.IndexFunc(stored, func(s evtoutbox.Subscription) bool { return s.Name == name }); i >= 0 {
		return stored[i], true
	}
	return evtoutbox.Subscription{}, false
}

// checkStored returns an error unless all that the subscription asks for is copied to it.
func checkStored(sub *config.Subscription, all []evtoutbox.Subscription) error {
	switch stored, found := findStored(all, sub.Name); {
	case !found:
		return fmt.Errorf("%w: the subscription %s is not stored, so nothing is copied to it; %s", evtoutbox.ErrSetup, sub.Name, subscribeRemedy)
	case !stored.Matches(sub.Topic):
		return fmt.Errorf("%w: the subscription %s is stored with a topic that misses messages of %q; run `evtoutbox migrate --config FILE`", evtoutbox.ErrSetup, sub.Name, sub.Topic)
	}
	return nil
}

// canStore reports whether a relay that migrates would store the subscription. It only adds or widens one.
func canStore(sub *config.Subscription, all []evtoutbox.Subscription) bool {
	stored, found := findStored(all, sub.Name)
	return !found || sub.Stored().Matches(stored.Topic)
}

// checkQueue is for a subscription that is stored.
func checkQueue(ctx context.Context, store *connect.Store, name string) error {
	outbox, _ := evtoutbox.As[evtoutbox.SubscriptionStore](store.Outbox)
	queue, err := outbox.QueueOf(name)
	if checker, ok := evtoutbox.As[evtoutbox.Checker](queue); err == nil && ok {
		return try(ctx, checker.Check)
	}
	return err
}

var errSubscribed = fmt.Errorf("%w: the outbox has subscriptions, and this relay has none; list them under subscriptions in its file, or remove them with `evtoutbox unsubscribe`", evtoutbox.ErrSetup)

func isListed(settings *config.Outbox, name string) bool {
	return slices.ContainsFunc(settings.Subscriptions, func(s *config.Subscription) bool { return s.Name == name })
}

// readSubscriptions also keeps them for the metrics.
func (o *outbox) readSubscriptions(ctx context.Context, store *connect.Store) ([]evtoutbox.Subscription, error) {
	stored, err := storedSubscriptions(ctx, store)
	if err == nil {
		o.stored.Store(&stored)
	}
	return stored, err
}

// subscribe stores a subscription if the settings say to migrate, and it has not been seen stored.
func (o *outbox) subscribe(ctx context.Context, store *connect.Store, sub *config.Subscription) error {
	if _, ok := evtoutbox.As[evtoutbox.SubscriptionStore](store.Outbox); !ok {
		return errNoSubscriptions
	}
	if _, done := o.prepared.Load(sub.Stored()); done || !o.plan().settings.Migrate {
		return nil
	}
	idle := evtoutbox.Route{Topic: sub.Topic, Transport: new(sender)} // This relay is never run.
	relay, err := evtoutbox.NewRelay(store.Outbox, nil, evtoutbox.Config{Subscriptions: map[string]evtoutbox.Route{sub.Name: idle}, Logger: o.log})
	if err != nil {
		return err
	}
	return relay.Subscribe(ctx)
}

// prepareSubscriptions holds up the first copying until all are stored, so that none
// misses the backlog. After that, a subscription's error stops only that subscription.
func (o *outbox) prepareSubscriptions(ctx context.Context, store *connect.Store) error {
	wanted := o.plan().settings.Subscriptions
	for _, sub := range wanted {
		if err := o.subscribe(ctx, store, sub); err != nil && !o.hasCopied.Load() {
			return err
		}
	}
	stored, err := o.checkSubscriptions(ctx, store)
	for i := 0; err == nil && !o.hasCopied.Load() && i < len(wanted); i++ {
		err = checkStored(wanted[i], stored)
	}
	if err == nil {
		o.hasCopied.Store(len(wanted) > 0)
	}
	return err
}

// checkSubscriptions compares the stored subscriptions with the settings. Its error is for the outbox as a whole.
func (o *outbox) checkSubscriptions(ctx context.Context, store *connect.Store) ([]evtoutbox.Subscription, error) {
	settings := o.plan().settings
	stored, err := o.readSubscriptions(ctx, store)
	switch {
	case err != nil:
		return nil, err
	case len(settings.Subscriptions) == 0 && len(stored) > 0:
		return nil, errSubscribed
	case len(settings.Subscriptions) > 0 && len(stored) == 0:
		return nil, checkStored(settings.Subscriptions[0], nil)
	}
	for _, l := range *o.lanes.Load() {
		if l.subscription != nil && l.running.Load() != nil {
			l.report(ctx, checkStored(l.subscription, stored))
		}
	}
	o.warnOfUnserved(ctx)
	return stored, nil
}

// warnOfUnserved logs each stored subscription that the settings lack, when that is news.
func (o *outbox) warnOfUnserved(ctx context.Context) {
	settings := o.plan().settings
	for _, sub := range *o.stored.Load() {
		if isListed(settings, sub.Name) {
			o.unserved.Delete(sub.Name)
		} else if _, known := o.unserved.LoadOrStore(sub.Name, true); !known {
			o.log.WarnContext(ctx, "a stored subscription is not in this relay's settings; unless another relay serves it, its copies pile up until `evtoutbox unsubscribe`",
				"subscription", evtoutbox.CleanErrorText(sub.Name))
		}
	}
}
