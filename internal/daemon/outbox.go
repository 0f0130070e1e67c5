package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/alarm"
	"github.com/evtoutbox/outbox/internal/config"
	"github.com/evtoutbox/outbox/internal/connect"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/observe/dashboard"
	"github.com/evtoutbox/outbox/observe/telemetry"
)

// outbox is one store and its relay.
type outbox struct {
	daemon   *daemon
	settings *config.Outbox
	log      *slog.Logger

	store        *condition
	destinations []*destination // One for each of the settings' routes.

	// Any of these may be nil.
	alarm     *alarm.Raiser
	telemetry *telemetry.Telemetry
	dashboard atomic.Pointer[dashboard.Dashboard]
}

func (d *daemon) newOutbox(settings *config.Outbox) *outbox {
	o := &outbox{daemon: d, settings: settings, log: d.log.With("outbox", settings.Name), store: newCondition()}
	for _, route := range settings.Routes {
		role := "destination"
		if len(settings.Routes) > 1 {
			role = fmt.Sprintf("route %q", route.Topic)
		}
		dest := d.newDestination(role, route.Transport, route.Origin.Explain, o.log)
		dest.outages.memory = settings.Relay.PublishTimeout + 30*time.Second // A probe may hang.
		o.destinations = append(o.destinations, dest)
	}
	return o
}

func (o *outbox) open(access connect.Access) (*connect.Store, error) {
	store, err := o.daemon.Connector.OpenStore(o.settings.Store, access)
	return store, o.settings.Origin.Explain(err)
}

// trySettings finds misuse, and changes nothing.
func (o *outbox) trySettings() error {
	store, err := o.open(connect.AsFound)
	if err == nil {
		store.Close()
	}
	return err
}

func (o *outbox) observe(observers *observers) (err error) {
	if settings := o.daemon.Settings.Alarm; o.daemon.alarms != nil {
		o.alarm = alarm.New(alarm.Config{Outbox: o.settings.Name, Transport: o.daemon.alarms, Topic: settings.Topic, Interval: settings.Interval, Log: o.log})
	}
	o.telemetry, err = observers.telemetry(o.settings.Name, o.daemon.log)
	for _, dest := range o.destinations {
		dest.telemetry = o.telemetry
	}
	return err
}

// checkInterval keeps the checks a small part of an idle relay's cost.
func (o *outbox) checkInterval() time.Duration {
	return min(max(5*o.settings.Relay.PollInterval, 100*time.Millisecond), 30*time.Second)
}

// fault returns the mistakes that leave the outbox unable to deliver anything.
func (o *outbox) fault() error {
	var faults []error
	for _, dest := range o.destinations {
		fault := dest.condition.fault()
		if fault == nil {
			return o.store.fault()
		}
		if len(o.destinations) > 1 {
			fault = fmt.Errorf("%s: %w", dest.name(), fault)
		}
		faults = append(faults, fault)
	}
	return errors.Join(faults...)
}

func (o *outbox) problems() (all []problem) {
	if p := o.store.problem("store"); p != nil {
		all = append(all, *p)
	}
	for _, dest := range o.destinations {
		if p := dest.problem(); p != nil {
			all = append(all, *p)
		}
	}
	return all
}

// run relays until the context ends. After a mistake it opens the store afresh, so that
// a mended secret file is read again.
func (o *outbox) run(ctx context.Context) {
	for again := true; again; again = sleep.For(ctx, o.checkInterval()) {
		err := o.openAndRelay(ctx)
		o.report(ctx, o.settings.Origin.Explain(err), isMistake(err))
	}
}

func (o *outbox) report(ctx context.Context, err error, fatal bool) {
	if ctx.Err() != nil {
		return
	}
	o.store.set(err, fatal)
	o.store.logTo(ctx, o.log, "waiting for the store", "the store is not set up right; its messages wait")
	if fatal {
		o.daemon.noteFault()
	}
}

func (o *outbox) openAndRelay(ctx context.Context) error {
	access := connect.Tune
	if o.settings.Migrate {
		access = connect.Create
	}
	store, err := o.daemon.Connector.OpenStore(o.settings.Store, access)
	if err != nil {
		return err
	}
	defer store.Close()
	if o.telemetry != nil {
		stop, err := o.telemetry.ObserveStore(store.Outbox)
		if err != nil {
			return err
		}
		defer func() { _ = stop() }()
	}
	if err := o.awaitStore(ctx, store); err != nil {
		return err
	}

	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	cfg := o.relayConfig()
	if o.daemon.web.servesDashboard {
		pages, err := dashboard.New(store.Outbox, o.daemon.web.dashboardConfig(o.settings.Name, o.log))
		if err != nil {
			return err
		}
		cfg.Hooks = pages.Hooks(cfg.Hooks)
		o.dashboard.Store(pages)
		defer o.dashboard.Store(nil)
		helpers.Go(func() { pages.KeepHistory(ctx) })
	}
	relay, err := evtoutbox.NewRelay(store.Outbox, nil, cfg)
	if err != nil {
		return err
	}
	o.report(ctx, nil, false)
	if o.daemon.isWatched() {
		helpers.Go(func() {
			for sleep.For(ctx, o.checkInterval()) {
				o.report(ctx, checkStore(ctx, store), false)
			}
		})
	}
	o.log.InfoContext(ctx, "relay starting", "store", store.Name, "table", store.Table, "transport", o.addresses(), "version", o.daemon.Version)
	return relay.Run(ctx)
}

// awaitStore returns when the store is usable, shows a mistake, or the context ends.
func (o *outbox) awaitStore(ctx context.Context, store *connect.Store) error {
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 3*time.Second) {
		var err error
		if o.settings.Migrate {
			err = store.Outbox.Migrate(ctx)
		}
		if err == nil {
			err = checkStore(ctx, store)
		}
		if err == nil || isMistake(err) {
			return err
		}
		if o.report(ctx, err, false); !sleep.For(ctx, pause) {
			return ctx.Err()
		}
	}
}

func checkStore(ctx context.Context, store *connect.Store) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return store.CheckOutbox(ctx)
}

func (o *outbox) relayConfig() evtoutbox.Config {
	cfg := o.settings.Relay
	cfg.Logger, cfg.Backoff = o.log, o.settings.Retry.Backoff()
	for i, route := range o.settings.Routes {
		cfg.Routes = append(cfg.Routes, evtoutbox.Route{Topic: route.Topic, Transport: o.destinations[i], Backoff: route.Retry.Backoff(), MaxInFlight: route.MaxInFlight})
	}
	if o.alarm != nil {
		cfg.Hooks.OnAbandoned = o.alarm.Abandoned
	}
	if o.telemetry != nil {
		cfg.Hooks = o.telemetry.Hooks(cfg.Hooks)
	}
	return cfg
}

func (o *outbox) addresses() string {
	var all []string
	for _, dest := range o.destinations {
		if address := dest.address.Load(); address != nil {
			all = append(all, *address)
		}
	}
	return strings.Join(all, " ")
}
