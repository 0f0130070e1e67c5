package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// reloader keeps the daemon in step with the file of --config.
type reloader struct {
	*daemon

	file        *config.Watcher // Nil if there is none to read again.
	hasReloaded bool

	// tried is the latest version that was tried, and refusal why it is not wholly in use.
	tried   *config.Loader
	refusal error
	lastTry time.Time

	warned   string
	lastWarn time.Time
}

func (d *daemon) newReloader() *reloader {
	return &reloader{daemon: d, file: d.Loader.Watch(), tried: d.Loader}
}

// step reads the file. If the user has asked for that, they get an answer in the log whatever it holds.
func (r *reloader) step(ctx context.Context, asked bool) {
	if r.file == nil {
		if asked {
			r.log.WarnContext(ctx, "there is no file of --config to read again")
		}
		return
	}
	latest, err := r.file.Look(asked)
	if err == nil && (asked || latest != r.tried || r.refusal != nil && time.Since(r.lastTry) >= retryRefused) {
		if r.refusal = r.adopt(ctx, latest); r.refusal == nil {
			r.log.InfoContext(ctx, adoptedText, "files", "--config")
		}
		r.tried, r.lastTry = latest, time.Now()
	}
	err = cmp.Or(err, r.refusal)
	switch r.fileRefused.Store(err != nil); {
	case err == nil || ctx.Err() != nil:
		r.warned = ""
	case asked || err.Error() != r.warned || time.Since(r.lastWarn) >= logRefused:
		r.warned, r.lastWarn = err.Error(), time.Now()
		r.log.WarnContext(ctx, refusedText, "files", "--config", "error", r.printable(err.Error()))
	}
}

// adopt applies a version of the file, except for the parts that would stop working, which its
// error names. If the version is invalid, it applies nothing.
func (r *reloader) adopt(ctx context.Context, version *config.Loader) error {
	defer r.sweepDestinations()
	read := version.Daemon
	if r.ViewOnly {
		read = version.Dashboard
	}
	settings, err := read()
	if err != nil {
		return err
	}
	next, err := r.newDraft(settings)
	if err == nil {
		err = r.requireDestinations(next)
	}
	if err != nil {
		return err
	}
	refusals := r.keepWhatWorks(ctx, next)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := r.listenAt(next); err != nil {
		next.web, refusals = r.web.Load(), append(refusals, err)
	}
	r.SetLog(settings)
	r.apply(ctx, next)
	r.hasReloaded = true
	return errors.Join(refusals...)
}

// keepWhatWorks puts back each store and destination whose successor fails its check. A server may
// learn of a new secret after the file does.
func (d *daemon) keepWhatWorks(ctx context.Context, next *draft) []error {
	now := d.applied.Load()
	steps := []func() error{func() error { return keepDestination(ctx, alarmRole, now.alarms, &next.alarms) }}
	for _, p := range next.plans {
		i := slices.IndexFunc(now.plans, func(old *plan) bool { return old.settings.Name == p.settings.Name })
		if i < 0 {
			continue
		}
		steps = append(steps, func() error {
			if err := d.keepEntry(ctx, now.plans[i], p); err != nil {
				return fmt.Errorf("outbox %s: %w", p.settings.Name, err)
			}
			return nil
		})
	}
	return inParallel(steps)
}

func (d *daemon) keepEntry(ctx context.Context, old, p *plan) error {
	var refusal error
	if old.settings.Store.Key() != p.settings.Store.Key() && old.entry.hasWorked() {
		stays := d.samePlace(old.settings, p.settings)
		if refusal = d.checkNewStore(ctx, p, p.settings.Migrate && !stays); refusal != nil {
			if refusal = fmt.Errorf("store: %w", refusal); !stays {
				*p = *old.clone() // The new destinations are not meant for the old store's messages.
				return refusal
			}
			p.settings.Store = old.settings.Store
		}
	}
	if err := d.checkNewSubscriptions(ctx, old, p); err != nil {
		*p = *old.clone()
		return err
	}
	var steps []func() error
	for i, t := range p.targets {
		if at := slices.IndexFunc(old.targets, func(was target) bool { return was.id() == t.id() }); at >= 0 {
			steps = append(steps, func() error {
				return keepDestination(ctx, t.role, old.targets[at].destination, &p.targets[i].destination)
			})
		}
	}
	return errors.Join(append(inParallel(steps), refusal)...)
}

// checkNewSubscriptions returns an error if what is being delivered would stop until someone
// changes the stored subscriptions. Tenants are prepared one by one, so a pattern is not checked here.
func (d *daemon) checkNewSubscriptions(ctx context.Context, old, p *plan) error {
	was, is := old.settings.Subscriptions, p.settings.Subscriptions
	changed := slices.DeleteFunc(slices.Clone(is), func(sub *config.Subscription) bool {
		retopics := func(before *config.Subscription) bool { return before.Name == sub.Name && before.Topic != sub.Topic }
		return len(was) > 0 && !slices.ContainsFunc(was, retopics)
	})
	endsAll := len(was) > 0 && len(is) == 0
	if p.isPattern || len(changed) == 0 && !endsAll || !old.entry.hasWorked() {
		return nil
	}
	store, err := d.Connector.OpenStore(p.settings.Store, connect.AsFound)
	if err != nil {
		return err
	}
	defer store.Close()
	stored, err := storedSubscriptions(ctx, store)
	if err == nil && endsAll && len(stored) > 0 {
		return errSubscribed
	}
	for _, sub := range changed {
		if !p.settings.Migrate || !canStore(sub, stored) {
			err = cmp.Or(err, checkStored(sub, stored))
		}
	}
	return err
}

func (d *daemon) samePlace(one, other *config.Outbox) bool {
	a, errA := d.Connector.Place(one.Store)
	b, errB := d.Connector.Place(other.Store)
	return errA == nil && errB == nil && a == b
}

func (d *daemon) checkNewStore(ctx context.Context, p *plan, migrates bool) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if p.isPattern {
		_, err := p.settings.Expand(ctx, d.Connector)
		return err
	}
	store, err := d.Connector.OpenStore(p.settings.Store, connect.AsFound)
	if err == nil {
		defer store.Close()
		if _, err = store.IsInbox(ctx); err == nil {
			err = d.checkUsable(ctx, store)
		}
	}
	if migrates && (isAbsent(err) || err != nil && store != nil && store.IsOutdated(ctx)) {
		return nil
	}
	return err
}

// keepDestination sets next back to old if next fails its check, unless old is broken too.
func keepDestination(ctx context.Context, role string, old *destination, next **destination) error {
	fresh := *next
	if old == nil || fresh == nil || fresh == old || old.condition.fault() != nil {
		return nil
	}
	err := fresh.condition.fault()
	if open := fresh.acquire(); open != nil {
		err = open.checkAsReplacement(ctx)
		open.inUse.RUnlock()
	}
	if err != nil {
		*next = old
		return fmt.Errorf("%s: %w", role, err)
	}
	if fresh.stopWatching == nil { // Its first messages need not wait for another check.
		fresh.condition.set(nil, false)
		fresh.markChecked()
	}
	return nil
}
