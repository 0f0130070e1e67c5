package daemon

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// findInterval is how often a pattern is looked up, unless checks are more frequent.
const findInterval = 3 * time.Second

// pattern finds an entry's tenants. It watches the secrets' files on behalf of them all, and
// its search also serves as the check of their server.
type pattern struct {
	entry     *entry
	settings  *config.Outbox
	condition *condition
	hasWorked atomic.Bool
	stop      func()

	// turn guards the rest, since another pattern may ask for a search.
	turn   chan struct{}
	finder *connect.Finder
	files  connect.Files // What it was opened with.

	// tenants is the latest answer that is in use, if answered.
	tenants  []driverkit.Tenant
	answered bool
	// renewed says that the tenants should get new clients, as the finder has.
	renewed bool
}

func (e *entry) startPattern(settings *config.Outbox, isSuccessor bool) {
	p := &pattern{entry: e, settings: settings, condition: newCondition(e.daemon.Connector.Drivers), turn: make(chan struct{}, 1)}
	if isSuccessor {
		p.condition.set(nil, false)
		p.hasWorked.Store(true)
	}
	e.pattern.Store(p)
	p.stop = e.daemon.relaying.start(p.run)
}

func (p *pattern) run(ctx context.Context) {
	e := p.entry
	defer e.tenantLog.hold()()
	defer func() {
		p.turn <- struct{}{} // For good.
		p.closeFinder()
	}()
	files := follower{daemon: e.daemon, log: e.log.With("part", "store"), read: p.readFiles}
	for again := true; again; again = sleep.For(ctx, min(e.plan.Load().checkInterval(), findInterval)) {
		began := time.Now()
		err := p.inTurn(ctx, func() error {
			if p.finder != nil && len(p.files) > 0 {
				files.step(ctx, p.files, func(now connect.Files) error { return p.adopt(ctx, now, files.confirm) })
			}
			return p.search(ctx)
		})
		if ctx.Err() != nil {
			return
		}
		fatal := isMistake(err) && !p.hasWorked.Load()
		if p.condition.set(err, fatal) {
			e.daemon.site.invalidate() // The front page lists a search that fails.
		}
		e.daemon.logCondition(ctx, p.condition, e.log, "could not look for tenants; those that are known stay", "the store is not set up right; no tenants can be found")
		if fatal {
			e.daemon.noteFault()
		}
		e.tenantLog.flush(ctx, e.log, began, func(tenant string) bool { return e.daemon.outbox(tenant) != nil })
	}
}

func (p *pattern) inTurn(ctx context.Context, work func() error) error {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *pattern) readFiles() connect.Files {
	return p.entry.daemon.Connector.StoreFiles(p.settings.Store)
}

func (p *pattern) closeFinder() {
	if p.finder != nil {
		p.finder.Close()
		p.finder = nil
	}
}

// adopt swaps in a finder made from the new files, if its server takes it.
func (p *pattern) adopt(ctx context.Context, files connect.Files, confirm func(connect.Files) error) error {
	fresh, err := p.entry.daemon.Connector.NewFinder(p.settings.Store)
	if err != nil {
		return err
	}
	if err = try(ctx, func(ctx context.Context) error { _, err := fresh.Find(ctx); return err }); err == nil {
		err = confirm(files)
	}
	if err != nil {
		fresh.Close()
		return err
	}
	p.closeFinder()
	p.finder, p.files, p.renewed = fresh, files, true
	return nil
}

// search looks for the tenants, and serves what it finds. The caller has the turn.
func (p *pattern) search(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if p.finder == nil {
		p.files = p.readFiles()
		if p.finder, err = p.entry.daemon.Connector.NewFinder(p.settings.Store); err != nil {
			return err
		}
	}
	tenants, err := p.finder.Find(ctx)
	if errors.Is(err, evtoutbox.ErrClientUnusable) {
		p.finder.Forget()
		p.closeFinder()
		p.renewed = true
	}
	if err != nil || p.answered && !p.renewed && reflect.DeepEqual(tenants, p.tenants) {
		return err
	}
	if err := p.searchEarlierPatterns(ctx); err != nil {
		return err
	}
	p.serve(ctx, tenants)
	p.tenants, p.answered, p.renewed = tenants, true, false
	p.hasWorked.Store(true)
	return nil
}

// searchEarlierPatterns runs the earlier patterns first. A new tenant may belong to one of them, and
// its first messages must not go to this pattern's destinations.
func (p *pattern) searchEarlierPatterns(ctx context.Context) error {
	d := p.entry.daemon
	d.mu.Lock()
	before := slices.Clone(d.entries[:max(slices.Index(d.entries, p.entry), 0)])
	d.mu.Unlock()
	for _, e := range before {
		earlier := e.pattern.Load()
		if earlier == nil || !d.Connector.MayOverlap(earlier.settings.Store, p.settings.Store) {
			continue
		}
		if err := earlier.inTurn(ctx, func() error { return earlier.search(ctx) }); err != nil {
			return fmt.Errorf("the pattern of %s, which comes first: %w", e.name, err)
		}
	}
	return nil
}

func (p *pattern) serve(ctx context.Context, tenants []driverkit.Tenant) {
	e, found := p.entry, p.settings.Tenants(tenants)
	e.daemon.mu.Lock()
	defer e.daemon.mu.Unlock()
	if e.pattern.Load() != p {
		return
	}
	hadTable, missing := map[string]bool{}, 0
	for _, tenant := range found {
		if hadTable[tenant.Name] = !tenant.Missing || e.hadTable[tenant.Name]; !tenant.Missing {
			continue
		}
		if missing++; e.hadTable[tenant.Name] && e.daemon.outboxes[tenant.Name] != nil {
			e.daemon.log.WarnContext(ctx, "a tenant's table is gone; it is served again once that is back", "outbox", tenant.Name)
		}
	}
	if e.found, e.hadTable = found, hadTable; p.renewed {
		e.clients++
	}
	e.daemon.assignOutboxes()
	e.log.InfoContext(ctx, "found tenants", "count", len(found), "without_table", missing)
}
