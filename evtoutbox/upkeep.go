package evtoutbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/internal/schedule"
	"github.com/evtoutbox/outbox/internal/sleep"
)

// awaitStore waits until the store answers or the context ends. The only error that it returns is a
// mistake in set-up.
func (r *engine) awaitStore(ctx context.Context) error {
	for failures := 0; ; failures++ {
		asked := time.Now()
		err := r.checkStore(ctx)
		if err == nil || errors.Is(err, ErrSetup) {
			return err
		}
		if ctx.Err() == nil {
			r.tell(func(time.Time) { r.scheduler.StoreFailed(err, asked) })
		}
		r.report.trouble(ctx, "waiting for the store", err)
		if !sleep.For(ctx, schedule.RetryPause(failures)) {
			return nil
		}
	}
}

// checkStore checks the store, unless an earlier check has passed. Run, PublishOnce and Deliver all
// call it, so that none uses an inbox by mistake, or a format that it cannot read.
func (r *engine) checkStore(ctx context.Context) error {
	if r.storeChecked.Load() {
		return nil
	}
	// This comes first, since a queue whose subscription is not stored has no table.
	err := tellStore(ctx, r.checkSubscriptions)
	if checker, ok := As[Checker](r.store); ok && (r.subscription == "" || !errors.Is(err, ErrSetup)) {
		err = cmp.Or(tellStore(ctx, checker.Check), err)
	}
	r.storeChecked.Store(err == nil)
	return err
}

func (r *engine) checkTransport(ctx context.Context, route *route) error {
	checker, ok := As[Checker](route.Transport)
	if !ok {
		return nil
	}
	checking, cancel := context.WithTimeout(ctx, r.config.PublishTimeout)
	defer cancel()
	err := r.nameRoute(route, checker.Check(checking))
	if !errors.Is(err, ErrSetup) {
		r.report.trouble(ctx, "a destination is not reachable yet", err)
	}
	return err
}

// nameRoute says which route an error is from, if there are several.
func (r *engine) nameRoute(route *route, err error) error {
	if err == nil || len(r.routes) == 1 {
		return err
	}
	return fmt.Errorf("route %q: %w", route.Topic, err)
}

func (r *engine) logWarnings(ctx context.Context, storeOrTransport any) {
	warner, ok := As[Warner](storeOrTransport)
	if !ok || ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, schedule.StoreTimeout)
	defer cancel()
	for _, warning := range warner.Warnings(ctx) {
		r.report.weakness(ctx, warning)
	}
}

func (r *engine) keepListening(ctx context.Context) {
	const (
		longestPause = 4 * time.Second
		// Someone may mend the set-up while the relay runs.
		setupPause = time.Minute
	)
	listener, ok := As[Listener](r.store)
	if !ok || r.config.PollOnly {
		return
	}
	warned := false
	for failures := 0; ; failures++ {
		began := time.Now()
		err := listener.Listen(ctx, func() {
			r.idlePause.noteWakeUp()
			r.tell(r.scheduler.Wake)
		})
		r.idlePause.noteListenerLost()
		if time.Since(began) > 2*longestPause {
			failures = 0
		}
		pause := schedule.Doubled(100*time.Millisecond, longestPause, failures)
		if errors.Is(err, ErrSetup) {
			if pause = setupPause; !warned {
				r.report.noWakeUps(ctx, err)
			}
			warned = true
		} else {
			r.report.trouble(ctx, "lost the store's wake-ups; polling until they are back", err)
		}
		if !sleep.For(ctx, pause) {
			return
		}
	}
}

func (r *engine) keepRecovering(ctx context.Context) {
	// Never more often than a poll, which keeps an idle relay cheap.
	interval := min(4*r.config.PollInterval, max(r.config.PollInterval, r.config.Lease/2))
	var timeout schedule.AdaptiveTimeout
	for failures := 0; ; {
		pause := interval
		r.mu.Lock()
		allowed := r.scheduler.MayRecover(time.Now())
		r.mu.Unlock()
		if !allowed {
			pause = min(pause, time.Second/2)
		} else if err := r.callUntilOverdue(ctx, &timeout, r.recoverStuck); err != nil {
			r.report.trouble(ctx, "could not free expired claims", err)
			pause = min(pause, schedule.RetryPause(failures))
			failures++
		} else {
			failures = 0
		}
		if !sleep.For(ctx, pause) {
			return
		}
	}
}

func (r *engine) recoverStuck(ctx context.Context) error {
	if r.idlePause.active() {
		return nil
	}
	freed, err := r.store.RecoverStuck(ctx)
	if freed > 0 {
		r.idlePause.end()
		r.report.recovered(ctx, freed)
		r.tell(r.scheduler.Recovered)
	}
	return err
}

// keepCheckingPendingRetries ends the outages whose messages were discarded, or sent by another relay.
func (r *engine) keepCheckingPendingRetries(ctx context.Context) {
	for sleep.For(ctx, 3*time.Second) {
		var ids []string
		r.tell(func(now time.Time) { ids = r.scheduler.PendingRetries(now) })
		err := r.lookUp(ctx, slices.Clone(ids), func(record Record) {
			if record.Status == StatusRetrying || record.Status == StatusProcessing {
				ids = slices.DeleteFunc(ids, func(id string) bool { return id == record.ID })
			}
		})
		if err == nil && len(ids) > 0 {
			r.tell(func(now time.Time) { r.scheduler.RetriesGone(ids, now) })
		}
	}
}

// purgeStep is small enough that no writer waits long behind it.
const purgeStep = MaxPerRequest

func (r *engine) keepPurging(ctx context.Context) {
	for {
		began := time.Now()
		more, err := r.purge(ctx)
		r.report.trouble(ctx, "could not purge published messages", err)
		// Relays that started together would otherwise go for the same rows for ever.
		pause := 10*r.config.PollInterval + rand.N(5*r.config.PollInterval) //nolint:gosec // Jitter need not be unpredictable.
		if more {
			pause = time.Since(began) // Leave the database at least half of its time.
		}
		if !sleep.For(ctx, pause) {
			return
		}
	}
}

func (r *engine) purge(ctx context.Context) (more bool, err error) {
	if r.idlePause.active() {
		return false, nil
	}
	purged, err := callStore(ctx, func(ctx context.Context) (int, error) { return r.store.Purge(ctx, purgeStep) })
	return purged >= purgeStep, err
}
