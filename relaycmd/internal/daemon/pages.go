package daemon

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/observe/dashboard"
	"github.com/evtoutbox/outbox/redact"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// pages is an outbox's dashboard, which is made afresh for each token and each client.
type pages struct {
	current atomic.Pointer[shownPages] // Nil while no relay runs.

	// unsupported says that the store is no [evtoutbox.AdminStore].
	unsupported atomic.Bool

	mu    sync.Mutex
	build func() error // Replaces current. Nil when that is.
}

type shownPages struct {
	*dashboard.Dashboard

	hooks evtoutbox.Hooks
	stop  func()
}

func (o *outbox) showPages(ctx context.Context, store evtoutbox.Store) error {
	o.pages.mu.Lock()
	defer o.pages.mu.Unlock()
	admin, _ := evtoutbox.As[evtoutbox.AdminStore](store)
	masked := maskedStore{store, admin, o.daemon.Connector.Secrets, o.wake}
	o.pages.build = func() error {
		cfg := o.daemon.web.dashboard
		cfg.Name, cfg.Logger, cfg.Token = o.settings.Name, o.log, *o.daemon.token.Load()
		fresh, err := dashboard.New(masked, cfg)
		if err != nil {
			return err
		}
		var history sync.WaitGroup
		ctx, stop := context.WithCancel(ctx)
		history.Go(func() { fresh.KeepHistory(ctx) })
		shown := &shownPages{fresh, fresh.Hooks(evtoutbox.Hooks{}), func() { stop(); history.Wait() }}
		o.pages.replace(shown)
		for _, outage := range o.outages() {
			o.showOutage(ctx, outage)
		}
		return nil
	}
	return o.pages.build()
}

func (o *outbox) hidePages() {
	o.pages.mu.Lock()
	defer o.pages.mu.Unlock()
	o.pages.build = nil
	o.pages.replace(nil)
}

func (p *pages) replace(shown *shownPages) {
	if old := p.current.Swap(shown); old != nil {
		old.stop()
	}
}

func (p *pages) rebuild() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.build == nil {
		return nil
	}
	return p.build()
}

// pageHooks tell whichever dashboard is current what the relay does, and then call next.
func (o *outbox) pageHooks(next evtoutbox.Hooks) evtoutbox.Hooks {
	current := func() *evtoutbox.Hooks { return &o.pages.current.Load().hooks }
	next.OnPublished = before(next.OnPublished, func(ctx context.Context, msg evtoutbox.ClaimedMessage) { current().OnPublished(ctx, msg) })
	next.OnFailed = before(next.OnFailed, func(ctx context.Context, failure evtoutbox.Failure) { current().OnFailed(ctx, failure) })
	next.OnAbandoned = before(next.OnAbandoned, func(ctx context.Context, failure evtoutbox.Failure) { current().OnAbandoned(ctx, failure) })
	next.OnOutage = before(next.OnOutage, func(ctx context.Context, outage evtoutbox.Outage) {
		// Otherwise a new dashboard could hear of an end before it is told what is open.
		o.pages.mu.Lock()
		defer o.pages.mu.Unlock()
		o.showOutage(ctx, outage)
	})
	return next
}

func (o *outbox) showOutage(ctx context.Context, outage evtoutbox.Outage) {
	outage.Error = o.daemon.printable(outage.Error)
	o.pages.current.Load().hooks.OnOutage(ctx, outage)
}

// wake spares a repair the wait for a poll, since not every store announces one.
func (o *outbox) wake() {
	if relay := o.running.Load(); relay != nil {
		relay.Wake()
	}
}

func before[Event any](next, first func(context.Context, Event)) func(context.Context, Event) {
	if next == nil {
		return first
	}
	return func(ctx context.Context, event Event) {
		first(ctx, event)
		next(ctx, event)
	}
}

func tokenFile(token connect.Secret) connect.Files {
	files := connect.Files{}
	files.AddSecret("dashboard-token", token)
	return files
}

// followToken gives each dashboard the token that its file holds. Sessions are signed
// with the token, so those of the old one end.
func (d *daemon) followToken(ctx context.Context) {
	f := follower{daemon: d, log: d.log.With("part", "dashboard"), read: func() connect.Files { return tokenFile(d.Settings.DashboardToken) }}
	for inUse := d.web.tokenFile; sleep.For(ctx, min(d.outboxes[0].checkInterval(), filePoll)); {
		f.step(ctx, inUse, func(files connect.Files) (err error) {
			cfg := d.web.dashboard
			if cfg.Token, err = d.Connector.Secret("dashboard-token", d.Settings.DashboardToken, d.Settings.Origin); err != nil {
				return err
			}
			if err := cmp.Or(f.confirm(files), checkDashboard(cfg, d.Settings.Origin)); err != nil {
				return err
			}
			d.token.Store(&cfg.Token)
			for _, o := range d.outboxes {
				if err := o.pages.rebuild(); err != nil {
					return err
				}
			}
			inUse = files
			return nil
		})
	}
}

// maskedStore masks the errors that a dashboard shows. Masking whole pages would alter
// the payloads in them.
type maskedStore struct {
	evtoutbox.Store

	admin   evtoutbox.AdminStore
	secrets *redact.Filter
	changed func()
}

func (s maskedStore) Unwrap() evtoutbox.Store { return s.Store }

func (s maskedStore) Lookup(ctx context.Context, ids ...string) ([]evtoutbox.Record, error) {
	records, err := s.Store.Lookup(ctx, ids...)
	return records, s.secrets.Error(err)
}

func (s maskedStore) List(ctx context.Context, req evtoutbox.ListRequest) (evtoutbox.Page, error) {
	page, err := s.admin.List(ctx, req)
	return page, s.secrets.Error(err)
}

func (s maskedStore) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	groups, err := s.admin.Summarize(ctx, req)
	return groups, s.secrets.Error(err)
}

func (s maskedStore) Repair(ctx context.Context, action evtoutbox.Action, records ...evtoutbox.Record) ([]string, error) {
	defer s.changed()
	ids, err := s.admin.Repair(ctx, action, records...)
	return ids, s.secrets.Error(err)
}

func (s maskedStore) SetPaused(ctx context.Context, topic string, paused bool) error {
	defer s.changed()
	return s.secrets.Error(s.admin.SetPaused(ctx, topic, paused))
}

func (s maskedStore) PausedTopics(ctx context.Context) ([]string, error) {
	topics, err := s.admin.PausedTopics(ctx)
	return topics, s.secrets.Error(err)
}

var _ evtoutbox.AdminStore = maskedStore{}
