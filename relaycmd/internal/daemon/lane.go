package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// lane is one relay of an outbox. It sends the outbox's own messages, or copies them, or sends
// one subscription's copies. It lasts until its settings change.
type lane struct {
	outbox       *outbox
	subscription *config.Subscription // Nil for the outbox's own.
	targets      []target             // None for one that copies.
	config       evtoutbox.Config

	// key differs between two lanes if their settings do.
	key string

	// condition says whether the subscription is stored as it should be.
	condition *condition
	running   atomic.Pointer[evtoutbox.Relay] // Nil while there is none.

	stop  func()
	ended chan struct{}
}

// wantedLanes returns what the plan asks for, by the subscriptions' names.
func (o *outbox) wantedLanes() map[string]*lane {
	p := o.plan()
	lanes := map[string]*lane{"": {}}
	for _, t := range p.targets {
		if t.subscription != nil {
			lanes[t.lane()] = &lane{subscription: t.subscription}
		}
		lanes[t.lane()].targets = append(lanes[t.lane()].targets, t)
	}
	for name, l := range lanes {
		l.outbox, l.config = o, p.settings.Relay
		l.key = fmt.Sprintf("%v %v %p", l.config, p.settings.Retry, p.group)
		l.config.Backoff, l.config.Group, l.config.Logger = p.settings.Retry.Backoff(), p.group, o.log
		for _, t := range l.targets {
			route, limits := t.RelayRoute(), t.route.Load().currentLimits()
			l.key += fmt.Sprintf(" %q %p %v", t.Topic, t.route, []any{t.Retry, t.Rate, t.Concurrency, t.MaxInFlight, limits})
			if route.Transport = (&sender{t.route, limits, o.telemetry()}); name == "" {
				l.config.Routes = append(l.config.Routes, route)
			} else {
				l.config.Subscriptions, l.config.NoCopying = map[string]evtoutbox.Route{name: route}, true
			}
		}
	}
	return lanes
}

// runLanes keeps the lanes in step with the plan, until the context ends or the client is of no use.
func (o *outbox) runLanes(ctx context.Context, store *connect.Store, at *address) error {
	var running sync.WaitGroup
	defer o.lanes.Store(new(map[string]*lane))
	defer running.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	for {
		changed := o.daemon.changes.next()
		o.daemon.mu.Lock() // So that the plan and the address are of one draft.
		lanes, moved := o.wantedLanes(), o.address.Load() != at
		o.daemon.mu.Unlock()
		if moved {
			return nil
		}
		before := maps.Clone(*o.lanes.Load())
		for name, l := range lanes {
			old := before[name]
			if old != nil && old.key == l.key {
				lanes[name] = old
				delete(before, name)
				continue
			}
			within, stop := context.WithCancel(ctx)
			l.stop, l.ended, l.condition = stop, make(chan struct{}), &condition{drivers: o.daemon.Connector.Drivers}
			running.Go(func() {
				defer close(l.ended)
				if old != nil {
					<-old.ended
				}
				if err := l.run(within, store); err != nil {
					fail(err)
				}
			})
		}
		for _, old := range before {
			old.stop()
		}
		o.lanes.Store(&lanes)
		o.record.changed()
		o.warnOfUnserved(ctx)
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// run returns an error only if the whole outbox must start again.
func (l *lane) run(ctx context.Context, store *connect.Store) error {
	o := l.outbox
	if l.awaitFirstChecks(ctx); ctx.Err() != nil {
		return nil
	}
	l.config.Hooks = o.hooks()
	if l.subscription == nil {
		o.log.InfoContext(ctx, "relay starting", "store", store.Name, "table", store.Table, "transport", l.addresses(), "version", o.daemon.Version)
		return l.relay(ctx, store.Outbox)
	}
	for failures := 0; ; failures++ {
		err := o.entry.setUps.do(ctx, func() error { return l.prepare(ctx, store) })
		if err == nil {
			l.report(ctx, nil)
			l.logger().InfoContext(ctx, "subscription starting", "topic", l.subscription.Topic, "transport", l.addresses())
			err = l.relay(ctx, store.Outbox)
		}
		if errors.Is(err, evtoutbox.ErrClientUnusable) {
			return err
		}
		if l.report(ctx, err); !sleep.For(ctx, o.retryPause(failures)) {
			return nil
		}
	}
}

func (l *lane) prepare(ctx context.Context, store *connect.Store) error {
	if err := l.outbox.subscribe(ctx, store, l.subscription); err != nil {
		return err
	}
	stored, err := l.outbox.readSubscriptions(ctx, store)
	if err != nil {
		return err
	}
	if err := checkStored(l.subscription, stored); err != nil {
		return err
	}
	l.outbox.prepared.Store(l.subscription.Stored(), true)
	return checkQueue(ctx, store, l.subscription.Name)
}

func (l *lane) logger() *slog.Logger { return l.outbox.log.With("subscription", l.subscription.Name) }

func (l *lane) report(ctx context.Context, err error) {
	if ctx.Err() == nil {
		if l.condition.set(err, false) {
			l.outbox.record.changed()
		}
		l.outbox.daemon.logCondition(ctx, l.condition, l.logger(), "waiting for a subscription's queue", "a subscription is not set up right; the others go on")
	}
}

func (l *lane) relay(ctx context.Context, store evtoutbox.Store) (err error) {
	var relay *evtoutbox.Relay
	if len(l.targets) == 0 {
		relay, err = evtoutbox.NewCopier(store, l.config)
	} else {
		relay, err = evtoutbox.NewRelay(store, nil, l.config)
	}
	if err != nil {
		return err
	}
	l.running.Store(relay)
	defer l.running.Store(nil)
	if err := relay.Run(ctx); ctx.Err() == nil {
		return err
	}
	return nil
}

// awaitFirstChecks waits until the destinations are checked, since they refuse messages until then.
// Once one has answered, it waits only a second for the others.
func (l *lane) awaitFirstChecks(ctx context.Context) {
	const grace = time.Second
	var waiting sync.WaitGroup
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, t := range l.targets {
		waiting.Go(func() {
			select {
			case <-t.route.Load().checked:
				time.AfterFunc(grace, stop)
			case <-ctx.Done():
			}
		})
	}
	waiting.Wait()
}

func (l *lane) addresses() string {
	var all []string
	for _, t := range l.targets {
		if address := t.route.Load().address.Load(); address != nil {
			all = append(all, *address)
		}
	}
	return strings.Join(all, " ")
}
