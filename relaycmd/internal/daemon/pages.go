package daemon

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/observe/dashboard"
)

// keptPages is how many dashboards may be made unasked, and how many more are kept for their viewers.
const keptPages = 20

// pages is an outbox's dashboard, which is made afresh for each guard and each client. That of
// a tenant, or of one outbox among very many, is made when someone comes to look.
type pages struct {
	current atomic.Pointer[shownPages] // May be nil.

	// unsupported says that the store is no [evtoutbox.AdminStore].
	unsupported atomic.Bool

	mu    sync.Mutex
	store evtoutbox.Store // Nil while no relay runs.
}

type shownPages struct {
	*dashboard.Dashboard

	guard *webSettings
	hooks evtoutbox.Hooks
	stop  func()
}

// serve shows a store, or with nil, none.
func (p *pages) serve(o *outbox, store evtoutbox.Store) {
	p.mu.Lock()
	p.store = store
	p.mu.Unlock()
	p.drop()
	p.renew(o)
}

// renew drops a dashboard whose guard is out of date, and makes one that keeps a history.
func (p *pages) renew(o *outbox) {
	if shown := p.current.Load(); shown != nil && shown.guard != o.daemon.web.Load() {
		p.drop()
	}
	if keepsHistory(o) {
		p.open(o)
	}
}

func keepsHistory(o *outbox) bool {
	return !o.isTenant && len(o.daemon.applied.Load().plans) <= keptPages
}

func (p *pages) drop() {
	if old := p.current.Swap(nil); old != nil {
		old.stop()
	}
}

// open returns nil if there can be no dashboard at present.
func (p *pages) open(o *outbox) *shownPages {
	p.mu.Lock()
	defer p.mu.Unlock()
	guard := o.daemon.web.Load()
	if p.store == nil || guard == nil || !guard.servesDashboard {
		return nil
	}
	if !keepsHistory(o) {
		defer o.daemon.recentPages.use(p)
	}
	if shown := p.current.Load(); shown != nil && shown.guard == guard {
		return shown
	}
	cfg := guard.dashboard
	cfg.Name, cfg.Logger = o.name, o.daemon.log.With("outbox", o.name)
	fresh, err := dashboard.New(p.store, cfg)
	if err != nil {
		o.log.Error("could not make the dashboard", "error", o.daemon.printable(err.Error()))
		return nil
	}
	var history sync.WaitGroup
	ctx, stop := context.WithCancel(context.Background())
	if keepsHistory(o) {
		history.Go(func() { fresh.KeepHistory(ctx) })
	}
	shown := &shownPages{fresh, guard, fresh.Hooks(evtoutbox.Hooks{}), func() { stop(); history.Wait() }}
	p.drop()
	p.current.Store(shown)
	for _, outage := range o.outages() {
		o.showOutage(ctx, outage)
	}
	return shown
}

// recentPages bounds the dashboards that were made for a viewer.
type recentPages struct {
	mu   sync.Mutex
	used []*pages // The latest last.
}

func (r *recentPages) use(p *pages) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.used = append(slices.DeleteFunc(r.used, func(other *pages) bool { return other == p }), p)
	if len(r.used) > keptPages {
		r.used[0].drop()
		r.used = slices.Delete(r.used, 0, 1)
	}
}

// pageHooks tell whichever dashboard is current what the relay does, and then call next.
func (o *outbox) pageHooks(next evtoutbox.Hooks) evtoutbox.Hooks {
	next.OnPublished = tell(&o.pages, next.OnPublished, func(h *evtoutbox.Hooks) func(context.Context, evtoutbox.ClaimedMessage) { return h.OnPublished })
	next.OnFailed = tell(&o.pages, next.OnFailed, func(h *evtoutbox.Hooks) func(context.Context, evtoutbox.Failure) { return h.OnFailed })
	next.OnAbandoned = tell(&o.pages, next.OnAbandoned, func(h *evtoutbox.Hooks) func(context.Context, evtoutbox.Failure) { return h.OnAbandoned })
	theirs := next.OnOutage
	next.OnOutage = func(ctx context.Context, outage evtoutbox.Outage) {
		// Otherwise a new dashboard could hear of an end before it is told what is open.
		o.pages.mu.Lock()
		o.showOutage(ctx, outage)
		o.pages.mu.Unlock()
		if theirs != nil {
			theirs(ctx, outage)
		}
	}
	return next
}

func tell[Event any](p *pages, next func(context.Context, Event), pick func(*evtoutbox.Hooks) func(context.Context, Event)) func(context.Context, Event) {
	return func(ctx context.Context, event Event) {
		if shown := p.current.Load(); shown != nil {
			pick(&shown.hooks)(ctx, event)
		}
		if next != nil {
			next(ctx, event)
		}
	}
}

func (o *outbox) showOutage(ctx context.Context, outage evtoutbox.Outage) {
	if shown := o.pages.current.Load(); shown != nil {
		outage.Error = o.daemon.printable(outage.Error)
		shown.hooks.OnOutage(ctx, outage)
	}
}
