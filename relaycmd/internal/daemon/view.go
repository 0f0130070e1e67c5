package daemon

import (
	"context"
	"errors"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// This file has what differs in a daemon that only serves the dashboard.

// role names the process in its log.
func (d *daemon) role() string {
	if d.ViewOnly {
		return "dashboard"
	}
	return "relay"
}

// checkUsable asks no more of a store than the daemon needs.
func (d *daemon) checkUsable(ctx context.Context, store *connect.Store) error {
	if !d.ViewOnly {
		return checkStore(ctx, store)
	}
	return try(ctx, func(ctx context.Context) error {
		_, err := store.IsInbox(ctx)
		return err
	})
}

// view replaces [outbox.relay]. It only reads, and takes an inbox too.
func (o *outbox) view(ctx context.Context, client *storeClient) error {
	var store *connect.Store
	err := o.entry.setUps.do(ctx, func() error {
		return try(ctx, func(ctx context.Context) (err error) {
			store, err = o.daemon.Connector.OpenExisting(ctx, client.at.StoreSettings)
			return err
		})
	})
	if err != nil {
		return err
	}
	defer store.Close()
	if _, err := evtoutbox.NewAdmin(store.Outbox, evtoutbox.AdminConfig{}); err != nil {
		return evtoutbox.BadSetup(err, "the dashboard cannot show such a store")
	}
	defer o.showOnSite(store.Outbox)()
	o.hasWorked.Store(true)
	o.report(ctx, nil, false)

	probe := store.Ping
	if store.Driver.Syntax == driverkit.FilePath {
		probe = store.Check // A read goes on working from a file that has been replaced.
	}
	for again := true; again; again = sleep.For(ctx, o.checkInterval()) {
		select {
		case <-o.pages.read:
		case <-ctx.Done():
			return nil
		}
		// The pages show any other trouble themselves.
		if err := try(ctx, probe); errors.Is(err, evtoutbox.ErrClientUnusable) {
			return err
		}
	}
	return nil
}
