package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// draft is one version of the settings, with its destinations open. It does not change once it is applied.
type draft struct {
	settings *config.Daemon
	web      *webSettings
	group    *evtoutbox.RelayGroup
	alarms   *destination // Nil without one.
	plans    []*plan
}

// plan is what a draft has for one entry of the file.
type plan struct {
	settings *config.Outbox
	targets  []target

	// undecided says that the store's URL cannot be read yet, so that it may turn out to have a pattern.
	isPattern, undecided bool

	// These are set when it is applied.
	entry    *entry
	group    *evtoutbox.RelayGroup
	measured bool
}

// target is a route or a subscription.
type target struct {
	*config.Route

	role         string
	subscription *config.Subscription // Nil for a route.
	destination  *destination
	route        *route // Set when it is applied.
}

// id is the same in the next version of the file.
func (t target) id() string {
	if t.subscription != nil {
		return t.role
	}
	return "route " + t.Topic
}

func (t target) name() string { return t.destination.name(t.role) }

func (t target) lane() string {
	if t.subscription == nil {
		return ""
	}
	return t.subscription.Name
}

const alarmRole = "alarm destination"

// newDraft opens the destinations that are new, and finds any misuse. It changes no store.
func (d *daemon) newDraft(settings *config.Daemon) (_ *draft, err error) {
	next, now := &draft{settings: settings}, d.applied.Load()
	if next.web, err = d.readWebSettings(settings); err != nil {
		return nil, err
	}
	if now != nil && now.settings.Group.MaxInFlight == settings.Group.MaxInFlight && now.settings.Group.MaxInFlightBytes == settings.Group.MaxInFlightBytes {
		next.group = now.group
	} else if next.group, err = evtoutbox.NewRelayGroup(settings.Group); err != nil {
		return nil, err
	}
	var steps []func() error
	destinationFor := func(settings connect.TransportSettings) *destination {
		key := settings.Key()
		if d.destinations[key] == nil {
			d.destinations[key] = d.newDestination(settings)
			steps = append(steps, d.destinations[key].openFirst)
		}
		return d.destinations[key]
	}
	for _, entry := range settings.Outboxes {
		p := newPlan(entry)
		next.plans, steps = append(next.plans, p), append(steps, func() error { return d.tryStoreSettings(p) })
		for i, t := range p.targets {
			p.targets[i].destination = destinationFor(t.Transport)
		}
	}
	if alarm := settings.Alarm.Transport; alarm.URL.IsSet() {
		next.alarms = destinationFor(alarm)
	}
	for _, err := range inParallel(steps) {
		if errors.Is(err, connect.ErrMisuse) {
			return nil, err
		}
	}
	return next, cmp.Or(next.keepAlarmsApart(), d.refuseDuplicateOutboxes(next))
}

func newPlan(settings *config.Outbox) *plan {
	p := &plan{settings: settings}
	for _, route := range settings.Routes {
		role := "destination"
		if len(settings.Routes) > 1 || route.Topic != "*" {
			role = fmt.Sprintf("route %q", route.Topic)
		}
		p.targets = append(p.targets, target{Route: route, role: role})
	}
	for _, sub := range settings.Subscriptions {
		p.targets = append(p.targets, target{Route: &sub.Route, role: "subscription " + sub.Name, subscription: sub})
	}
	return p
}

// tryStoreSettings finds misuse, and whether there is a pattern. It changes nothing.
func (d *daemon) tryStoreSettings(p *plan) (err error) {
	p.isPattern, err = p.settings.HasPattern(d.Connector)
	if p.undecided = err != nil; err != nil {
		return err
	}
	if p.isPattern {
		finder, err := d.Connector.NewFinder(p.settings.Store)
		if err == nil {
			finder.Close()
		}
		return err
	}
	store, err := d.Connector.OpenStore(p.settings.Store, connect.AsFound)
	if err == nil {
		store.Close()
	}
	return err
}

func (next *draft) keepAlarmsApart() error {
	if next.alarms == nil {
		return nil
	}
	alarms := next.alarms.link.Load()
	for _, p := range next.plans {
		for _, t := range p.targets {
			if link := t.destination.link.Load(); alarms != nil && link != nil && link.SameAs(alarms.Transport) {
				return next.settings.Origin.Misuse("%s is also a destination of messages, so its outage would silence the alarm; give another", connect.Flag("alarm-transport"))
			}
		}
	}
	return nil
}

// refuseDuplicateOutboxes refuses two entries for one table, since either could get any message.
func (d *daemon) refuseDuplicateOutboxes(next *draft) error {
	owners := config.Owners(d.Connector, next.settings.Outboxes)
	for _, entry := range next.settings.Outboxes {
		if owner := owners[entry]; owner != entry {
			return entry.Store.Origin.Misuse("the outbox %s names the same table as %s; keep one, and give it routes or subscriptions", entry.Name, owner.Name)
		}
	}
	return nil
}

func (d *daemon) requireDestinations(next *draft) error {
	for _, p := range next.plans {
		if len(p.targets) == 0 && !d.ViewOnly {
			return p.settings.Store.Origin.Misuse("%s is required; give %s", connect.Flag("transport"), d.Connector.Transports.Forms())
		}
	}
	return nil
}

// checkInterval keeps the checks a small part of an idle relay's cost.
func (p *plan) checkInterval() time.Duration {
	return min(max(5*p.settings.Relay.PollInterval, 100*time.Millisecond), 30*time.Second)
}

// fault returns the destinations' mistakes, if every one has one.
func (p *plan) fault() error {
	var faults []error
	for _, t := range p.targets {
		fault := t.destination.condition.fault()
		if fault == nil {
			return nil
		}
		if len(p.targets) > 1 {
			fault = fmt.Errorf("%s: %w", t.name(), fault)
		}
		faults = append(faults, fault)
	}
	return errors.Join(faults...)
}

// apply puts a draft in use. Each part then decides whether it must restart.
func (d *daemon) apply(ctx context.Context, next *draft) {
	d.mu.Lock()
	gone := d.entries
	d.entries = nil
	for _, p := range next.plans {
		if i := slices.IndexFunc(gone, func(e *entry) bool { return e.name == p.settings.Name }); i >= 0 {
			p.entry = gone[i]
			gone = slices.Delete(gone, i, i+1)
		} else {
			p.entry = d.newEntry(p.settings.Name)
		}
		p.group, p.measured = next.group, next.web.listen != ""
		p.entry.bind(p)
		d.entries = append(d.entries, p.entry)
	}
	d.applied.Store(next)
	d.watchDestinations(next)
	for _, p := range next.plans {
		p.entry.follow(p, next.settings.Alarm)
	}
	d.assignOutboxes()
	for _, e := range gone {
		e.stop()
	}
	d.mu.Unlock()
	d.changes.announce()
	d.useWeb(ctx, next.web)
	d.sweepDestinations()
}

// users names the entries that use each destination. The alarms' has none.
func (next *draft) users() map[*destination][]string {
	users := map[*destination][]string{}
	if next.alarms != nil {
		users[next.alarms] = nil
	}
	for _, p := range next.plans {
		for _, t := range p.targets {
			users[t.destination] = slices.Compact(append(users[t.destination], p.settings.Name))
		}
	}
	return users
}

func (d *daemon) watchDestinations(next *draft) {
	for dest, names := range next.users() {
		within, log := &d.relaying, d.log.With("outbox", strings.Join(names, ","))
		if dest == next.alarms {
			within, log = &d.alarming, d.log.With("part", alarmRole)
		}
		if dest.log.Store(log); dest.stopWatching != nil {
			continue
		}
		interval := next.plans[max(slices.IndexFunc(next.plans, func(p *plan) bool { return slices.Contains(names, p.settings.Name) }), 0)].checkInterval()
		unused, retire := context.WithCancel(context.Background())
		dest.stopWatching = retire
		within.start(func(ctx context.Context) {
			watching, stop := context.WithCancel(ctx)
			defer stop()
			defer context.AfterFunc(unused, stop)()
			dest.watch(watching, interval)
			select {
			case <-ctx.Done():
			case <-unused.Done():
			}
			if unused.Err() == nil {
				return // The daemon closes it, after the relays.
			}
			// A relay that is being stopped may yet begin a publish.
			sleep.For(ctx, time.Second)
			if open := dest.link.Swap(nil); open != nil {
				open.retire()
			}
		})
	}
}

// sweepDestinations closes those that the settings in use do not name.
func (d *daemon) sweepDestinations() {
	users := d.applied.Load().users()
	for key, dest := range d.destinations {
		if _, used := users[dest]; used {
			continue
		}
		if delete(d.destinations, key); dest.stopWatching != nil {
			dest.stopWatching()
		} else {
			dest.close()
		}
	}
}

// decidePatterns looks again at each store whose URL could not be read.
func (d *daemon) decidePatterns(ctx context.Context) {
	next, found := *d.applied.Load(), false
	next.plans = slices.Clone(next.plans)
	for i, p := range next.plans {
		if next.plans[i] = p.clone(); p.undecided {
			isPattern, err := p.settings.HasPattern(d.Connector)
			next.plans[i].isPattern, next.plans[i].undecided, found = isPattern, err != nil, found || err == nil
		}
	}
	if found {
		next.web = d.web.Load()
		d.apply(ctx, &next)
	}
}

func (p *plan) clone() *plan {
	own := *p
	own.targets = slices.Clone(p.targets)
	return &own
}
