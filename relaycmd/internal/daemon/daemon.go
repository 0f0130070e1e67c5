// Package daemon is what `evtoutbox relay` runs: a relay for each outbox, kept apart
// so that one broken store or destination stops no other, with their health, metrics,
// dashboards and alarms.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// checkTimeout bounds one check of a store or destination.
const checkTimeout = 15 * time.Second

// Config is a daemon's settings and surroundings.
type Config struct {
	Settings  *config.Daemon
	Connector connect.Connector
	Getenv    func(string) string
	Version   string
}

type daemon struct {
	Config

	log      *slog.Logger
	outboxes []*outbox
	alarms   *destination // Nil without one.
	web      webSettings

	// unsentAlarm is why the latest alarm is still being retried, or nil.
	unsentAlarm atomic.Pointer[error]

	// token is the dashboard's, which follows its file.
	token atomic.Pointer[string]

	// faulted rings when a part finds that it cannot work as it is set up.
	faulted chan struct{}
}

// Run relays until the context ends, which is not an error. It ends early only for
// settings that are wrong on their face, or if mistakes in set-up leave nothing at all
// that could be delivered.
func Run(ctx context.Context, cfg Config) error {
	d, err := prepare(cfg)
	if err != nil {
		return err
	}
	defer d.close()
	for _, o := range d.outboxes {
		if len(o.destinations) == 0 {
			return o.settings.Store.Origin.Misuse("%s is required; give %s", connect.Flag("transport"), d.Connector.Transports.Forms())
		}
	}
	if err := d.hopeless(); err != nil {
		return err // Before any store is migrated.
	}
	observers, err := d.newObservers(ctx)
	if err != nil {
		return err
	}
	defer observers.close()
	for _, o := range d.outboxes {
		if err := o.observe(observers); err != nil {
			return err
		}
	}
	if d.Settings.Listen != "" {
		stop, err := d.serve(ctx, observers.metrics)
		if err != nil {
			return err
		}
		defer stop()
	}
	if err := d.relay(ctx); err != nil {
		return err
	}
	d.log.InfoContext(ctx, "relay stopped")
	return nil
}

// prepare opens the destinations and finds any misuse. It changes no store.
func prepare(cfg Config) (_ *daemon, err error) {
	d := &daemon{Config: cfg, log: cfg.Connector.Log, faulted: make(chan struct{}, 1)}
	if d.web, err = readWebSettings(cfg); err != nil {
		return nil, err
	}
	d.token.Store(&d.web.dashboard.Token)
	var steps []func() error
	for _, settings := range cfg.Settings.Outboxes {
		o := d.newOutbox(settings)
		d.outboxes = append(d.outboxes, o)
		steps = append(steps, o.trySettings)
	}
	if alarm := cfg.Settings.Alarm.Transport; alarm.URL.IsSet() {
		d.alarms = d.newDestination("alarm destination", alarm, d.log)
	}
	for _, dest := range d.destinations() {
		steps = append(steps, dest.openFirst)
	}
	for _, err := range together(steps) {
		if errors.Is(err, connect.ErrMisuse) {
			d.close()
			return nil, err
		}
	}
	if err := d.keepAlarmsApart(); err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

// together runs the steps at once, since any may wait for a server.
func together[Result any](steps []func() Result) []Result {
	results := make([]Result, len(steps))
	var running sync.WaitGroup
	for i, step := range steps {
		running.Go(func() { results[i] = step() })
	}
	running.Wait()
	return results
}

func (d *daemon) destinations() (all []*destination) {
	for _, o := range d.outboxes {
		all = append(all, o.destinations...)
	}
	if d.alarms != nil {
		all = append(all, d.alarms)
	}
	return all
}

func (d *daemon) keepAlarmsApart() error {
	if d.alarms == nil || d.alarms.link.Load() == nil {
		return nil
	}
	for _, dest := range d.destinations() {
		if link := dest.link.Load(); dest != d.alarms && link != nil && link.SameAs(d.alarms.link.Load().Transport) {
			return d.Settings.Origin.Misuse("%s is also a destination of messages, so its outage would silence the alarm; give another", connect.Flag("alarm-transport"))
		}
	}
	return nil
}

func (d *daemon) close() {
	var closing sync.WaitGroup
	for _, dest := range d.destinations() {
		closing.Go(dest.close)
	}
	closing.Wait()
}

func (d *daemon) relay(ctx context.Context) (err error) {
	// Alarms outlast the relays, which may abandon a message as they stop.
	var relays, alarms sync.WaitGroup
	alarming, stopAlarms := context.WithCancel(context.WithoutCancel(ctx))
	relaying, stopRelays := context.WithCancel(ctx)
	defer func() {
		stopRelays()
		relays.Wait()
		stopAlarms()
		alarms.Wait()
	}()
	if d.alarms != nil {
		alarms.Go(func() { d.alarms.watch(alarming, d.outboxes[0].checkInterval()) })
	}
	if d.web.servesDashboard && len(d.web.tokenFile) > 0 {
		relays.Go(func() { d.followToken(relaying) })
	}
	if d.Settings.FileFault != nil {
		relays.Go(func() { d.watchConfigFile(relaying) })
	}
	for _, o := range d.outboxes {
		if o.alarm != nil {
			alarms.Go(func() { o.alarm.Run(alarming) })
			relays.Go(func() { o.watchOutages(relaying) })
		}
		for _, dest := range o.destinations {
			relays.Go(func() { dest.watch(relaying, o.checkInterval()) })
		}
		relays.Go(func() { o.run(relaying) })
	}
	for err == nil {
		select {
		case <-d.faulted:
			err = d.hopeless()
		case <-ctx.Done():
			d.log.InfoContext(ctx, "relay stopping; a second signal ends it at once")
			return nil
		}
	}
	return err
}

// hopeless returns the faults if no outbox can deliver anything.
func (d *daemon) hopeless() error {
	var faults []error
	for _, o := range d.outboxes {
		fault := o.fault()
		if fault == nil {
			return nil
		}
		if len(d.outboxes) > 1 {
			fault = fmt.Errorf("outbox %s: %w.", o.settings.Name, fault) //nolint:revive,staticcheck // Several share a line.
		}
		faults = append(faults, fault)
	}
	return errors.Join(faults...)
}

func (d *daemon) noteFault() { ring(d.faulted) }

// isWatched says whether anyone would learn what a further check found.
func (d *daemon) isWatched() bool {
	return d.Settings.Listen != "" || d.alarms != nil
}
