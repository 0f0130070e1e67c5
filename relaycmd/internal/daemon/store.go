package daemon

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/schedule"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// storeClient is an open store.
type storeClient struct {
	*connect.Store

	files connect.Files // What it was opened with.
}

// run relays until the context ends, with one client of the store after another.
func (o *outbox) run(ctx context.Context) {
	var store *storeClient
	for failures := 0; ; failures++ {
		var err error
		if store == nil {
			store, err = o.newClient(o.storeFiles())
		}
		began := time.Now()
		if err == nil {
			if store, err = o.useClient(ctx, store); store != nil {
				continue
			}
		}
		// A store that has worked may work again, so it is no reason to exit.
		o.report(ctx, err, isMistake(err) && !o.hasWorked.Load())
		if time.Since(began) > checkTimeout {
			failures = 0
		}
		pause := o.checkInterval()
		if o.hasWorked.Load() {
			pause = min(pause, retryPause(failures))
		}
		if !sleep.For(ctx, pause) {
			return
		}
	}
}

// retryPause is the wait after a store's failure that follows so many others.
func retryPause(earlierFailures int) time.Duration {
	return schedule.Doubled(100*time.Millisecond, retryRefused, earlierFailures)
}

// migrates holds only at start. A store that goes missing later is being restored or
// moved, and an empty one in its place would hide that.
func (o *outbox) migrates() bool { return o.settings.Migrate && !o.hasWorked.Load() }

func (o *outbox) storeFiles() connect.Files { return o.daemon.Connector.StoreFiles(o.settings.Store) }

func (o *outbox) newClient(files connect.Files) (*storeClient, error) {
	access := connect.Tune
	if o.migrates() {
		access = connect.Create
	}
	store, err := o.openStore(o.settings.Store, access)
	if err != nil {
		return nil, err
	}
	return &storeClient{store, files}, nil
}

// useClient relays, and then closes the client. If it stops because the store's files
// have changed, it returns a client made from the new ones.
func (o *outbox) useClient(ctx context.Context, store *storeClient) (next *storeClient, _ error) {
	defer store.Close()
	relaying, stop := context.WithCancel(ctx)
	var following sync.WaitGroup
	if len(store.files) > 0 {
		following.Go(func() {
			defer stop()
			next = o.awaitNewFiles(relaying, store.files)
		})
	}
	err := o.relay(relaying, store.Store)
	stop()
	following.Wait()
	if next != nil && ctx.Err() != nil {
		next.Close()
		return nil, nil
	}
	return next, err
}

// awaitNewFiles returns a client that the server takes, or nil when the context ends.
func (o *outbox) awaitNewFiles(ctx context.Context, inUse connect.Files) (next *storeClient) {
	f := follower{daemon: o.daemon, log: o.log.With("part", "store"), read: o.storeFiles}
	for next == nil && sleep.For(ctx, min(o.checkInterval(), filePoll)) {
		f.step(ctx, inUse, func(files connect.Files) error {
			fresh, err := o.newClient(files)
			if err != nil {
				return err
			}
			if o.hasWorked.Load() { // Until then there is nothing to lose, and may be no table.
				err = checkStore(ctx, fresh.Store)
			}
			if err == nil {
				err = f.confirm(files)
			}
			if err != nil {
				fresh.Close()
				return err
			}
			next = fresh
			return nil
		})
	}
	return next
}

func (o *outbox) report(ctx context.Context, err error, fatal bool) {
	if ctx.Err() != nil {
		return
	}
	o.store.set(err, fatal)
	whenMistaken := "the store is not set up right; its messages wait"
	if !fatal && errors.Is(err, evtoutbox.ErrClientUnusable) {
		whenMistaken = "the store's client has failed; making a new one"
	}
	o.daemon.logCondition(ctx, o.store, o.log, "waiting for the store", whenMistaken)
	if fatal {
		o.daemon.noteFault()
	}
}

// relay runs a relay on one client, until the context ends or the client is of no use.
func (o *outbox) relay(ctx context.Context, store *connect.Store) error {
	_, canAdminister := evtoutbox.As[evtoutbox.AdminStore](store.Outbox)
	o.pages.unsupported.Store(!canAdminister)
	if o.telemetry != nil && canAdminister {
		stop, err := o.telemetry.ObserveStore(store.Outbox)
		if err != nil {
			return err
		}
		defer func() { _ = stop() }()
	}
	passed, err := o.awaitStore(ctx, store)
	if err != nil {
		return err
	}

	var checking sync.WaitGroup
	defer checking.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	cfg := o.relayConfig()
	if o.daemon.web.servesDashboard && canAdminister {
		if err := o.showPages(ctx, store.Outbox); err != nil {
			return err
		}
		defer o.hidePages()
		cfg.Hooks = o.pageHooks(cfg.Hooks)
	}
	// A new client may pass its check and fail its first claim as the old one did, so
	// it must last a moment before the store counts as back.
	firstCheck := min(o.checkInterval(), time.Second)
	if !o.hasWorked.Swap(true) && passed {
		firstCheck = o.checkInterval()
		o.report(ctx, nil, false)
	}
	if o.daemon.isWatched() {
		checking.Go(func() { stop(o.keepChecking(ctx, store, firstCheck)) })
	}
	o.awaitFirstChecks(ctx)
	o.log.InfoContext(ctx, "relay starting", "store", store.Name, "table", store.Table, "transport", o.addresses(), "version", o.daemon.Version)
	if err := o.runRelay(ctx, store.Outbox, cfg); err != nil {
		return err
	}
	return context.Cause(ctx)
}

// awaitFirstChecks spares the first messages an attempt on a destination that takes none
// yet. One that is slow to answer holds up the others for only a moment.
func (o *outbox) awaitFirstChecks(ctx context.Context) {
	const grace = time.Second
	var waiting sync.WaitGroup
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, dest := range o.destinations {
		waiting.Go(func() {
			select {
			case <-dest.checked:
				time.AfterFunc(grace, stop)
			case <-ctx.Done():
			}
		})
	}
	waiting.Wait()
}

// runRelay starts afresh whenever a destination's limits change, since a relay reads
// them once. That takes a destination that opens late, or whose URL changes its scheme.
func (o *outbox) runRelay(ctx context.Context, store evtoutbox.Store, cfg evtoutbox.Config) (err error) {
	for err == nil && ctx.Err() == nil {
		select {
		case <-o.limitsChanged:
		default:
		}
		var relay *evtoutbox.Relay
		if relay, err = evtoutbox.NewRelay(store, nil, cfg); err != nil {
			return err
		}
		var watching sync.WaitGroup
		running, stop := context.WithCancel(ctx)
		watching.Go(func() {
			select {
			case <-o.limitsChanged:
				stop()
			case <-running.Done():
			}
		})
		o.running.Store(relay)
		err = relay.Run(running)
		o.running.Store(nil)
		stop()
		watching.Wait()
	}
	return err
}

// keepChecking returns when the context ends, or a check finds the client unusable.
func (o *outbox) keepChecking(ctx context.Context, store *connect.Store, first time.Duration) error {
	for pause := first; sleep.For(ctx, pause); pause = o.checkInterval() {
		err := checkStore(ctx, store)
		if o.report(ctx, err, false); errors.Is(err, evtoutbox.ErrClientUnusable) {
			return err
		}
	}
	return nil
}

// awaitStore returns when the store passes its check, shows a mistake, or the context
// ends. It also returns for one that can only be read, such as a standby: the relay
// waits for that, and the dashboard works meanwhile.
func (o *outbox) awaitStore(ctx context.Context, store *connect.Store) (passed bool, _ error) {
	for failures := 0; ; failures++ {
		var err error
		if o.migrates() {
			err = store.Migrate(ctx)
		}
		if err == nil {
			err = checkStore(ctx, store)
		}
		if err == nil || isMistake(err) {
			return err == nil, err
		}
		if o.report(ctx, err, false); o.daemon.Connector.Classify(err).ReadOnly && !o.migrates() {
			return false, nil
		}
		if !sleep.For(ctx, retryPause(failures)) {
			return false, ctx.Err()
		}
	}
}

func checkStore(ctx context.Context, store *connect.Store) error {
	return try(ctx, store.CheckOutbox)
}
