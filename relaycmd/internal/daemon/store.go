package daemon

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// storeClient is an open store.
type storeClient struct {
	*connect.Store

	at    *address
	files connect.Files // What it was opened with.
}

// run relays until the context ends, on one table after another.
func (o *outbox) run(ctx context.Context) {
	for o.keepRecord(ctx, o.runOnTable); ctx.Err() == nil; o.keepRecord(ctx, o.runOnTable) {
		// It is another outbox under the old name.
		o.hasWorked.Store(false)
		o.hasCopied.Store(false)
		o.prepared.Clear()
	}
}

// runOnTable relays at one address after another, until the context ends or one names another table.
func (o *outbox) runOnTable(ctx context.Context) {
	for place := ""; ctx.Err() == nil; {
		at := o.address.Load()
		if place != "" && at.place != "" && at.place != place {
			return
		}
		place = cmp.Or(at.place, place)
		there, leave := context.WithCancel(ctx)
		stopWatching := context.AfterFunc(at.current, leave)
		o.runAt(there, at)
		stopWatching()
		leave()
	}
}

// runAt relays until the context ends, with one client of the store after another.
func (o *outbox) runAt(ctx context.Context, at *address) {
	var store *storeClient
	for failures := 0; ; failures++ {
		var err error
		if store == nil {
			o.record.use(nil)
			store, err = o.newClient(at, o.storeFiles(at))
		}
		began := time.Now()
		if err == nil {
			if store, err = o.useClient(ctx, store); store != nil {
				continue
			}
		}
		if o.address.Load() != at {
			return
		}
		// A store that has worked may work again, so it is no reason to exit.
		o.report(ctx, err, isMistake(err) && !o.hasWorked.Load() && !o.isTenant)
		if time.Since(began) > checkTimeout {
			failures = 0
		}
		pause := o.checkInterval()
		if o.hasWorked.Load() || o.isTenant {
			pause = min(pause, o.retryPause(failures))
		}
		if !sleep.For(ctx, pause) {
			return
		}
	}
}

// migrates is true only at start. A store that goes missing later is being restored or
// moved, and an empty one in its place would hide that.
func (o *outbox) migrates() bool { return o.plan().settings.Migrate && !o.hasWorked.Load() }

// storeFiles has none for a tenant, whose pattern follows them.
func (o *outbox) storeFiles(at *address) connect.Files {
	if o.isTenant {
		return nil
	}
	return o.daemon.Connector.StoreFiles(at.StoreSettings)
}

func (o *outbox) newClient(at *address, files connect.Files) (*storeClient, error) {
	access := connect.Tune
	if o.daemon.ViewOnly {
		access = connect.AsFound
	} else if o.migrates() && !o.isTenant { // A tenant's file that was deleted must not be created again.
		access = connect.Create
	}
	store, err := o.daemon.Connector.OpenStore(at.StoreSettings, access)
	if err != nil {
		return nil, err
	}
	return &storeClient{store, at, files}, nil
}

// useClient relays, and leaves the client for the record to close. If it stops because the
// store's files have changed, it returns a client made from the new ones.
func (o *outbox) useClient(ctx context.Context, store *storeClient) (next *storeClient, _ error) {
	o.record.use(store.Store)
	relaying, stop := context.WithCancel(ctx)
	var following sync.WaitGroup
	if len(store.files) > 0 {
		following.Go(func() {
			defer stop()
			next = o.awaitNewFiles(relaying, store)
		})
	}
	work := o.relay
	if o.daemon.ViewOnly {
		work = o.view
	}
	err := work(relaying, store)
	stop()
	following.Wait()
	if errors.Is(err, evtoutbox.ErrClientUnusable) {
		store.Forget()
		o.record.use(nil)
	}
	if next != nil && ctx.Err() != nil {
		next.Close()
		return nil, nil
	}
	return next, err
}

// awaitNewFiles returns a client that the server takes, or nil when the context ends.
func (o *outbox) awaitNewFiles(ctx context.Context, inUse *storeClient) (next *storeClient) {
	f := follower{daemon: o.daemon, log: o.log.With("part", "store"), read: func() connect.Files { return o.storeFiles(inUse.at) }}
	for next == nil && sleep.For(ctx, min(o.plan().checkInterval(), filePoll)) {
		f.step(ctx, inUse.files, func(files connect.Files) error {
			fresh, err := o.newClient(inUse.at, files)
			if err != nil {
				return err
			}
			if o.hasWorked.Load() { // Until then there is nothing to lose, and may be no table.
				err = o.daemon.checkUsable(ctx, fresh.Store)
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
	if o.store.set(err, fatal) {
		o.record.changed()
	}
	whenMistaken := "the store is not set up right; its messages wait"
	if !fatal && errors.Is(err, evtoutbox.ErrClientUnusable) {
		whenMistaken = "the store's client has failed; making a new one"
	}
	o.daemon.logCondition(ctx, o.store, o.log, "waiting for the store", whenMistaken)
	if fatal {
		o.daemon.noteFault()
	}
}

// relay runs the relays on one client, until the context ends or the client is of no use.
func (o *outbox) relay(ctx context.Context, store *storeClient) error {
	stopGauges, err := o.observe(o.forGauges(store.Outbox))
	if err != nil {
		return err
	}
	defer stopGauges()
	passed, err := o.awaitStore(ctx, store.Store)
	if err != nil {
		return err
	}

	var checking sync.WaitGroup
	defer checking.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer o.showOnSite(store.Outbox)()
	// A new client may pass its check and fail its first claim as the old one did, so
	// it must last a moment before the store counts as back.
	if !o.hasWorked.Swap(true) && passed {
		o.report(ctx, nil, false)
	}
	checking.Go(func() { stop(o.keepChecking(ctx, store.Store)) })
	return o.runLanes(ctx, store.Store, store.at)
}

// keepChecking returns when the context ends, or a check finds the client unusable.
func (o *outbox) keepChecking(ctx context.Context, store *connect.Store) error {
	pause := min(o.plan().checkInterval(), time.Second)
	if o.store.isWell() {
		pause = o.checkInterval()
		if pause > o.plan().checkInterval() {
			pause = rand.N(pause) //nolint:gosec // Many that start together should not check together.
		}
	}
	for failures := 0; sleep.For(ctx, pause); {
		if pause = o.checkInterval(); !o.daemon.isWatched() && o.store.isWell() {
			continue
		}
		err := o.entry.surveys.do(ctx, func() error {
			err := checkStore(ctx, store)
			if err == nil {
				_, err = o.checkSubscriptions(ctx, store)
			}
			return err
		})
		if o.report(ctx, err, false); errors.Is(err, evtoutbox.ErrClientUnusable) {
			return err
		}
		if failures++; err == nil {
			failures = 0
		} else {
			pause = min(pause, max(o.plan().checkInterval(), o.retryPause(failures)))
		}
	}
	return nil
}

// awaitStore returns when the store passes its check, shows a mistake, or the context
// ends. It also returns for one that can only be read, such as a standby: the relay
// waits for that, and the dashboard works meanwhile. One with subscriptions must
// first have shown that they are stored.
func (o *outbox) awaitStore(ctx context.Context, store *connect.Store) (passed bool, _ error) {
	for failures := 0; ; failures++ {
		err := o.entry.setUps.do(ctx, func() error { return o.setUp(ctx, store) })
		if err == nil || isMistake(err) {
			return err == nil, err
		}
		o.report(ctx, err, false)
		if o.daemon.Connector.Classify(err).ReadOnly && !o.migrates() && o.prepareSubscriptions(ctx, store) == nil {
			return false, nil
		}
		if !sleep.For(ctx, o.retryPause(failures)) {
			return false, ctx.Err()
		}
	}
}

func (o *outbox) setUp(ctx context.Context, store *connect.Store) error {
	if o.migrates() {
		if err := store.Migrate(ctx); err != nil {
			return err
		}
	}
	if err := checkStore(ctx, store); err != nil {
		return err
	}
	return o.prepareSubscriptions(ctx, store)
}

func checkStore(ctx context.Context, store *connect.Store) error {
	return try(ctx, store.CheckOutbox)
}

// checkFormat is checkStore, with an error that isAbsent knows.
func checkFormat(ctx context.Context, store *connect.Store) error {
	if _, err := store.IsInbox(ctx); err != nil {
		return err
	}
	return store.CheckOutbox(ctx)
}

func isAbsent(err error) bool {
	return errors.Is(err, connect.ErrNotMigrated) || errors.Is(err, fs.ErrNotExist)
}
