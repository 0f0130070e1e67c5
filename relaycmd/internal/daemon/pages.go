package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/observe/dashboard"
)

// mostHistories is the most outboxes that are read for their charts while nobody looks.
const mostHistories = 20

// site is the dashboard of all the outboxes. It is rebuilt when the token, hosts or actions change.
type site struct {
	mu    sync.Mutex
	guard *webSettings
	front *dashboard.FrontPage // Nil while the settings name a single outbox.
	shown map[string]*shownOutbox

	// version counts the changes to what the site should show.
	version atomic.Int64
	built   atomic.Pointer[builtSite]
}

// builtSite is the site's handler as of one version.
type builtSite struct {
	handler http.Handler
	version int64
}

// invalidate has the next request update the site. Call it after the change.
func (s *site) invalidate() { s.version.Add(1) }

// siteHandler updates the site only if something has changed, since that visits every outbox.
func (d *daemon) siteHandler() http.Handler {
	version := d.site.version.Load()
	built := d.site.built.Load()
	if built == nil || built.version != version {
		built = &builtSite{d.updateSite(true), version}
		d.site.built.Store(built)
	}
	return built.handler
}

// subject is an outbox, or a pattern whose search fails. Its pages are made afresh if any of this changes.
type subject struct {
	outbox  *outbox
	pattern *pattern
	flags   string
	isInbox bool
}

type shownOutbox struct {
	subject

	pages       *dashboard.Dashboard
	stopHistory func()
}

// pages is what an outbox gives its part of the site.
type pages struct {
	client atomic.Pointer[evtoutbox.Store] // Nil while none can be used.
	hooks  atomic.Pointer[evtoutbox.Hooks] // Nil until it is on the site.

	isInbox atomic.Bool

	// read is notified when the site reads the store.
	read chan struct{}

	// outages keeps a new dashboard from hearing that an outage ended before it hears that it began.
	outages sync.Mutex
}

// showOnSite has the dashboard read from a client, until stop is called.
func (o *outbox) showOnSite(client evtoutbox.Store) (stop func()) {
	if _, isInbox := evtoutbox.As[evtoutbox.Inbox](client); o.pages.isInbox.Swap(isInbox) != isInbox {
		o.daemon.site.invalidate()
	}
	o.pages.client.Store(&client)
	return func() { o.pages.client.Store(nil) }
}

var errNoClient = errors.New("the store is not open yet")

// shownClient waits a little for a client that is being opened.
func (o *outbox) shownClient(ctx context.Context) (evtoutbox.Store, error) {
	notify(o.pages.read)
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	for {
		if client := o.pages.client.Load(); client != nil {
			return *client, nil
		}
		if err := o.store.failure(); err != nil {
			return nil, err
		}
		if !sleep.For(ctx, 50*time.Millisecond) {
			return nil, errNoClient
		}
	}
}

// failure is the error of the latest check, if there has been one.
func (c *condition) failure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if errors.Is(c.err, errUnchecked) {
		return nil
	}
	return c.err
}

// wantedOnSite returns what the site should show, by name.
func (d *daemon) wantedOnSite(plans []*plan) map[string]*shownOutbox {
	wanted := map[string]*shownOutbox{}
	for _, p := range plans {
		if finding := p.entry.pattern.Load(); finding != nil && finding.condition.failure() != nil {
			wanted[p.settings.Name] = &shownOutbox{subject: subject{pattern: finding, flags: d.flagsFor(p.settings.Name, p.settings.Listed)}}
		}
	}
	for _, o := range d.served(nil) {
		flags := d.flagsFor(o.name, o.isTenant || o.plan().settings.Listed)
		wanted[o.name] = &shownOutbox{subject: subject{outbox: o, flags: flags, isInbox: o.pages.isInbox.Load()}}
	}
	return wanted
}

func (d *daemon) flagsFor(name string, needsName bool) string {
	if needsName {
		return d.CommandFlags + " --outbox " + inspect.ShellWord(name)
	}
	return d.CommandFlags
}

// updateSite brings the site in step with the outboxes and the guard, and returns its handler, or
// nil. Without a visitor it adds only those that keep a history, so tenants cost nothing until then.
func (d *daemon) updateSite(visited bool) http.Handler {
	s := &d.site
	s.mu.Lock()
	defer s.mu.Unlock()
	guard, plans := d.web.Load(), d.applied.Load().plans
	cfg, several := guard.dashboard, len(plans) != 1 || plans[0].isPattern
	cfg.Logger = d.log
	if guard != s.guard || several != (s.front != nil) {
		for name := range s.shown {
			s.remove(name)
		}
		if s.guard, s.front, s.shown = guard, nil, map[string]*shownOutbox{}; several {
			s.front, _ = dashboard.NewFrontPage(cfg) // The guard has been validated.
		}
	}
	if !guard.servesDashboard {
		return nil
	}
	wanted := d.wantedOnSite(plans)
	for name, shown := range s.shown {
		if w := wanted[name]; w == nil || w.subject != shown.subject {
			s.remove(name)
		}
	}
	for name, w := range wanted {
		keepsHistory := w.outbox != nil && !w.outbox.isTenant && len(plans) <= mostHistories && !d.ViewOnly
		if s.shown[name] != nil || !visited && !keepsHistory {
			continue
		}
		if err := d.addToSite(name, w, cfg); err != nil {
			d.log.Error("could not make the dashboard", "outbox", name, "error", d.printable(err.Error()))
		} else if keepsHistory {
			w.stopHistory = d.relaying.start(w.pages.KeepHistory)
		}
	}
	if several {
		return s.front
	} else if only := s.shown[plans[0].settings.Name]; only != nil {
		return only.pages
	}
	return nil
}

func (d *daemon) addToSite(name string, shown *shownOutbox, cfg dashboard.Config) (err error) {
	o := shown.outbox
	masked := d.mask(func(context.Context) (evtoutbox.Store, error) {
		return nil, fmt.Errorf("look for tenants: %w", cmp.Or(shown.pattern.condition.failure(), errNoClient))
	}, func() {}, nil)
	if o != nil {
		masked = d.mask(o.shownClient, o.wake, nil)
	}
	var store evtoutbox.Store = masked
	if shown.isInbox {
		store = maskedInbox{masked}
	}
	if d.site.front != nil {
		shown.pages, err = d.site.front.Add(name, store, shown.flags)
	} else {
		cfg.Name, cfg.CommandFlags, cfg.Logger = name, shown.flags, d.log.With("outbox", name)
		shown.pages, err = dashboard.New(store, cfg)
	}
	if err != nil {
		return err
	}
	if d.site.shown[name] = shown; o != nil && !d.ViewOnly {
		o.pages.outages.Lock()
		defer o.pages.outages.Unlock()
		o.pages.hooks.Store(new(shown.pages.Hooks(evtoutbox.Hooks{})))
		for _, outage := range o.outages() {
			o.showOutage(context.Background(), outage)
		}
	}
	return nil
}

func (s *site) remove(name string) {
	if stop := s.shown[name].stopHistory; stop != nil {
		stop()
	}
	if delete(s.shown, name); s.front != nil {
		s.front.Remove(name)
	}
}

// pageHooks tell the site what the relay does, and then call next.
func (o *outbox) pageHooks(next evtoutbox.Hooks) evtoutbox.Hooks {
	next.OnPublished = tell(&o.pages, next.OnPublished, func(h *evtoutbox.Hooks) func(context.Context, evtoutbox.ClaimedMessage) { return h.OnPublished })
	next.OnFailed = tell(&o.pages, next.OnFailed, func(h *evtoutbox.Hooks) func(context.Context, evtoutbox.Failure) { return h.OnFailed })
	next.OnAbandoned = tell(&o.pages, next.OnAbandoned, func(h *evtoutbox.Hooks) func(context.Context, evtoutbox.Failure) { return h.OnAbandoned })
	theirs := next.OnOutage
	next.OnOutage = func(ctx context.Context, outage evtoutbox.Outage) {
		o.pages.outages.Lock()
		o.showOutage(ctx, outage)
		o.pages.outages.Unlock()
		if theirs != nil {
			theirs(ctx, outage)
		}
	}
	return next
}

func tell[Event any](p *pages, next func(context.Context, Event), pick func(*evtoutbox.Hooks) func(context.Context, Event)) func(context.Context, Event) {
	return func(ctx context.Context, event Event) {
		if hooks := p.hooks.Load(); hooks != nil {
			pick(hooks)(ctx, event)
		}
		if next != nil {
			next(ctx, event)
		}
	}
}

func (o *outbox) showOutage(ctx context.Context, outage evtoutbox.Outage) {
	if hooks := o.pages.hooks.Load(); hooks != nil {
		outage.Error = o.daemon.printable(outage.Error)
		hooks.OnOutage(ctx, outage)
	}
}
