// Package daemon is what `evtoutbox relay` runs: a relay for each outbox and subscription,
// kept apart so that one broken store or destination stops no other, with their health,
// metrics, dashboards and alarms.
//
// Each version of the settings becomes a draft, which is checked and then applied. A draft has a plan
// for each entry of the file. An entry has one outbox, or all those that its pattern finds. An outbox
// has a lane for its own messages and one for each subscription, and each lane runs one relay.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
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

	// The rest are for Run. Loader gave the Settings, and Reload asks for its file to be read
	// again. SetLog is given each version of the settings that comes into use.
	Loader *config.Loader
	Reload <-chan os.Signal
	SetLog func(*config.Daemon)

	// CommandFlags go into the commands that the dashboard prints.
	CommandFlags string

	// ViewOnly serves the dashboard and relays nothing, for Settings from [config.Loader.Dashboard].
	ViewOnly bool
}

type daemon struct {
	Config

	log       *slog.Logger
	observers *observers

	// applied is nil until the first draft is.
	applied atomic.Pointer[draft]
	changes broadcast

	// These belong to the goroutine of Run.
	destinations map[string]*destination // By their settings' keys.
	listener     listener

	// Alarms outlast the relays, which may abandon a message as they stop.
	relaying, alarming scope

	mu       sync.Mutex
	entries  []*entry
	outboxes map[string]*outbox
	size     atomic.Int64 // Of outboxes.

	web  atomic.Pointer[webSettings]
	site site

	// unsentAlarm is why the latest alarm is still being retried, or nil.
	unsentAlarm atomic.Pointer[error]

	// fileRefused says that some of what the file holds is not in use.
	fileRefused atomic.Bool

	// hasStarted says that /startupz has once answered 200.
	hasStarted atomic.Bool

	// failure is what ends the process, if it was not asked to stop.
	failure atomic.Pointer[error]

	// faulted is notified when a part cannot work as it is set up, and broken when a part has
	// failed for good.
	faulted, broken chan struct{}
}

// scope is goroutines that end together.
type scope struct {
	ctx     context.Context //nolint:containedctx // Its parts come and go.
	running sync.WaitGroup
}

// start runs the work until stop is called, or the scope ends.
func (s *scope) start(work func(context.Context)) (stop func()) {
	ctx, stop := context.WithCancel(s.ctx)
	s.running.Go(func() {
		defer stop()
		work(ctx)
	})
	return stop
}

func newDaemon(cfg Config) *daemon {
	return &daemon{
		Config: cfg, log: cfg.Connector.Log, destinations: map[string]*destination{}, outboxes: map[string]*outbox{},
		faulted: make(chan struct{}, 1), broken: make(chan struct{}, 1),
	}
}

// Run relays until the context ends, which is not an error. It ends early only for
// invalid settings, or if mistakes in set-up leave nothing that could be delivered.
func Run(ctx context.Context, cfg Config) error { return newDaemon(cfg).run(ctx) }

func (d *daemon) run(ctx context.Context) (err error) {
	defer func() {
		if err != nil {
			d.recordFailure(ctx, err)
		}
	}()
	defer d.closeDestinations()
	first, err := d.newDraft(d.Settings)
	if err == nil {
		err = d.requireDestinations(first)
	}
	if err == nil {
		err = faultIfAllFail(first.plans, (*plan).fault) // Before any store is migrated.
	}
	if err != nil {
		return err
	}
	if d.observers, err = d.newObservers(ctx); err != nil {
		return err
	}
	defer d.observers.close()
	if err := d.listenAt(first); err != nil {
		return err
	}
	defer d.listener.close()
	if err := d.relay(ctx, first); err != nil {
		return err
	}
	d.log.InfoContext(ctx, d.role()+" stopped")
	return nil
}

func (d *daemon) closeDestinations() {
	var closing sync.WaitGroup
	for _, dest := range d.destinations {
		closing.Go(dest.close)
	}
	closing.Wait()
}

func (d *daemon) relay(ctx context.Context, first *draft) (err error) {
	alarming, stopAlarms := context.WithCancel(context.WithoutCancel(ctx))
	relaying, stopRelays := context.WithCancel(ctx)
	d.relaying.ctx, d.alarming.ctx = relaying, alarming
	defer func() {
		if err != nil {
			d.failure.Store(new(err))
		}
		stopRelays()
		d.relaying.running.Wait()
		stopAlarms()
		d.alarming.running.Wait()
	}()
	d.apply(ctx, first)

	file, token := d.newReloader(), d.newTokenFollower()
	for err == nil {
		select {
		case <-d.faulted:
			if !file.hasReloaded { // A changed file must never stop a running relay.
				err = d.faultIfAllFail()
			}
		case <-d.broken:
			err = d.faultIfAllFail()
		case <-d.Reload:
			file.step(ctx, true)
		case <-time.After(min(d.applied.Load().plans[0].checkInterval(), filePoll)):
			file.step(ctx, false)
			token.step(ctx)
			d.decidePatterns(ctx)
		case <-ctx.Done():
			d.log.InfoContext(ctx, d.role()+" stopping; a second signal ends it at once")
			return nil
		}
	}
	return err
}

func (d *daemon) faultIfAllFail() error {
	return faultIfAllFail(d.applied.Load().plans, func(p *plan) error {
		if fault := p.fault(); fault != nil {
			return fault
		}
		return p.entry.storeFault()
	})
}

// faultIfAllFail returns the faults if every entry has one, and otherwise nil.
func faultIfAllFail(plans []*plan, faultOf func(*plan) error) error {
	var faults []error
	for _, p := range plans {
		fault := faultOf(p)
		if fault == nil {
			return nil
		}
		if len(plans) > 1 {
			fault = fmt.Errorf("outbox %s: %w.", p.settings.Name, fault) //nolint:revive,staticcheck // Several share a line.
		}
		faults = append(faults, fault)
	}
	return errors.Join(faults...)
}

func (d *daemon) noteFault() { notify(d.faulted) }

// isWatched reports whether health checks or alarms would use the result of another check.
func (d *daemon) isWatched() bool {
	now := d.applied.Load()
	return now.web.listen != "" || now.alarms != nil
}

// perOutbox multiplies an interval by the number of outboxes, so that their total rate of work stays the same.
func (d *daemon) perOutbox(each time.Duration) time.Duration {
	return time.Duration(d.size.Load()) * each
}
