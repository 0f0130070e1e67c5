package daemon

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/alarm"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
)

// entry is an outbox of the file, or a pattern with its tenants. It lasts as long as its name is in the file.
type entry struct {
	daemon *daemon
	name   string
	log    *slog.Logger

	plan    atomic.Pointer[plan]
	pattern atomic.Pointer[pattern] // Nil if it has none.

	alarm     *alarm.Raiser
	tenantLog tenantLog

	// setUps is for migrations and first checks, and surveys for later checks and gauges.
	setUps, surveys concurrencyLimit

	// running counts its outboxes, with those that are stopping.
	running sync.WaitGroup
	stopAll func()

	// The daemon's mu guards the rest.
	routes map[string]*route // By their targets' IDs.
	found  []*config.Outbox

	// clients counts the times that a pattern's tenants needed a new client.
	clients int

	// hadTable has the tenants whose tables have been seen.
	hadTable map[string]bool
}

func (d *daemon) newEntry(name string) *entry {
	e := &entry{daemon: d, name: name, log: d.log.With("outbox", name), setUps: make(concurrencyLimit, 2), surveys: make(concurrencyLimit, 2)}
	e.alarm = alarm.New(alarm.Config{Outbox: name, Transport: evtoutbox.TransportFunc(d.sendAlarm), Log: e.log})
	return e
}

// bind points the entry's routes at the plan's destinations.
func (e *entry) bind(p *plan) {
	routes := map[string]*route{}
	for i, t := range p.targets {
		p.targets[i].route = cmp.Or(e.routes[t.id()], new(route))
		routes[t.id()] = p.targets[i].route
	}
	e.routes = routes
}

// follow puts a plan in use. The caller holds the daemon's mu.
func (e *entry) follow(p *plan, alarms config.Alarm) {
	for _, t := range p.targets {
		t.route.Store(t.destination)
	}
	old := e.plan.Swap(p)
	e.alarm.Retune(alarms.Topic, alarms.Interval)
	if old == nil {
		stopAlarms, stopWatching := e.daemon.alarming.start(e.alarm.Run), e.daemon.relaying.start(e.watchOutages)
		e.stopAll = func() {
			stopWatching()
			e.running.Wait()
			stopAlarms()
		}
	}
	current := e.pattern.Load()
	if current != nil && p.isPattern && current.settings.Store.Key() == p.settings.Store.Key() {
		return
	}
	if current != nil {
		current.stop()
		e.pattern.Store(nil)
	}
	if !p.isPattern {
		e.found = []*config.Outbox{p.settings}
		return
	}
	if current == nil || !e.daemon.samePlace(old.settings, p.settings) {
		e.found = nil
	}
	e.startPattern(p.settings, current != nil)
}

// stop is for an entry whose outboxes have been told to stop.
func (e *entry) stop() {
	if p := e.pattern.Swap(nil); p != nil {
		p.stop()
	}
	e.daemon.relaying.start(func(context.Context) { e.stopAll() })
}

// assignOutboxes starts, moves and stops outboxes, so that each table that the entries
// name or have found has one. The caller holds mu.
func (d *daemon) assignOutboxes() {
	var all []*config.Outbox
	for _, e := range d.entries {
		all = append(all, e.found...)
	}
	owners, before := config.Owners(d.Connector, all), d.outboxes
	d.outboxes = map[string]*outbox{}
	d.size.Store(int64(len(all)))
	for _, e := range d.entries {
		for _, settings := range e.found {
			// A table that has disappeared is being restored or removed, and a new empty table would hide that.
			if owners[settings] != settings || settings.Missing && (!e.plan.Load().settings.Migrate || e.hadTable[settings.Name]) {
				continue
			}
			o := before[settings.Name]
			if o != nil && o.entry == e {
				delete(before, settings.Name)
				o.moveTo(settings)
			} else {
				o = e.startOutbox(settings)
			}
			d.outboxes[settings.Name] = o
		}
	}
	d.size.Store(int64(len(d.outboxes)))
	for _, o := range before {
		o.stop()
	}
	d.site.invalidate()
	d.tuneGC()
}

// tuneGC has the garbage collector run twice as often, once there are many outboxes. By
// default it lets the heap double, and theirs is large and never becomes garbage.
func (d *daemon) tuneGC() {
	const many, percent = 100, 50
	if len(d.outboxes) >= many && d.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}

// served returns the outboxes by name: those of one entry, or with nil, of all.
func (d *daemon) served(of *entry) []*outbox {
	d.mu.Lock()
	all := slices.Collect(maps.Values(d.outboxes))
	d.mu.Unlock()
	all = slices.DeleteFunc(all, func(o *outbox) bool { return of != nil && o.entry != of })
	slices.SortFunc(all, func(a, b *outbox) int { return cmp.Compare(a.name, b.name) })
	return all
}

func (d *daemon) outbox(name string) *outbox {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.outboxes[name]
}

// storeFault returns a mistake that leaves the entry with no store at all.
func (e *entry) storeFault() error {
	if p := e.pattern.Load(); p != nil {
		return p.condition.fault()
	}
	if o := e.daemon.outbox(e.name); o != nil {
		return o.store.fault()
	}
	return nil
}

func (e *entry) hasWorked() bool {
	if p := e.pattern.Load(); p != nil {
		return p.hasWorked.Load()
	}
	o := e.daemon.outbox(e.name)
	return o != nil && o.hasWorked.Load()
}
