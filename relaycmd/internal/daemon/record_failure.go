package daemon

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

const (
	// failureGrace is how long a relay that has failed may try to reach its stores.
	failureGrace = 2 * time.Second

	// failuresAtOnce bounds the connections for that, among the tenants of one entry.
	failuresAtOnce = 4
)

// RecordFailure is for settings that [Run] cannot be given. It leaves the error in each store
// that they name well enough, as Run does, so that status can explain a restart loop.
func RecordFailure(ctx context.Context, cfg Config, failure error) {
	if cfg.Loader != nil {
		newDaemon(cfg).recordFailure(ctx, failure)
	}
}

// recordFailure leaves a stopped record in the outboxes where this process has none. It
// creates nothing, and gives up in silence: the caller has the error that matters.
func (d *daemon) recordFailure(ctx context.Context, failure error) {
	if d.ViewOnly {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, failureGrace)
	defer cancel()
	var recording sync.WaitGroup
	defer recording.Wait()
	if now := d.applied.Load(); now != nil {
		for _, p := range now.plans {
			recording.Go(func() {
				d.recordFailureOf(ctx, p.settings, now.settings.RelayName, cmp.Or(p.fault(), p.entry.storeFault(), failure))
			})
		}
		return
	}
	entries, _ := d.Loader.Stores()
	name := d.Loader.RelayName()
	for _, entry := range entries {
		recording.Go(func() { d.recordFailureOf(ctx, entry, name, failure) })
	}
}

func (d *daemon) recordFailureOf(ctx context.Context, entry *config.Outbox, name string, failure error) {
	found, _ := entry.Expand(ctx, d.Connector)
	found = slices.DeleteFunc(found, func(settings *config.Outbox) bool {
		o := d.outbox(settings.Name)
		return settings.Missing || o != nil && o.record.saved.Load()
	})
	var recording sync.WaitGroup
	defer recording.Wait()
	for some := range slices.Chunk(found, len(found)/failuresAtOnce+1) {
		recording.Go(func() {
			var registry recorder // It closes each store after the next is open, so that a pool which they share stays open.
			defer registry.use(nil)
			for i := 0; i < len(some) && ctx.Err() == nil; i++ {
				store, err := d.Connector.OpenStore(some[i].Store, connect.AsFound)
				if err != nil {
					continue
				}
				registry.use(store)
				if isInbox, err := store.IsInbox(ctx); err != nil || isInbox {
					continue
				}
				rename := func(record *evtoutbox.RelayRecord) { record.Name = d.printable(relayName(name)) }
				_ = keepSharedRecord(ctx, &registry, d.log, rename, func(context.Context, func()) error { return d.Connector.Secrets.Error(failure) })
			}
		})
	}
}
