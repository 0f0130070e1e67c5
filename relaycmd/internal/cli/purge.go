package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

const (
	// purgeStep is small enough that no writer waits long behind it.
	purgeStep = 1000

	// purgeStepTimeout keeps cron's runs from piling up on a database that has gone silent.
	purgeStepTimeout = time.Minute
)

type purgeResult struct {
	DryRun bool `json:"dry_run"`
	Purged int  `json:"purged"`

	Subscriptions tally `json:"subscriptions,omitempty"`
}

func (a *app) purgeCommand() *cobra.Command {
	var (
		result purgeResult
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "purge --store URL",
		Short: "Delete published messages and seen IDs that have expired",
		Args:  noArguments,
	}
	flags := a.tableFlagsOf(cmd)
	flags.BoolVar(&result.DryRun, "dry-run", false, "count what has expired by this machine's clock, and delete nothing")
	flags.BoolVar(&asJSON, "json", false, "print one JSON object")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.withTables(cmd, func(s session, tables []inspect.Table) error {
			var failure, err error
			verb, purged := "Purged", tally{}
			if result.DryRun {
				verb = "Would purge"
			}
			for _, table := range tables {
				if result.DryRun {
					purged[table.Name], err = countExpired(cmd.Context(), table.Admin)
				} else {
					purged[table.Name], err = s.purge(cmd.Context(), table, a.progress(verb, time.Now()))
				}
				failure = cmp.Or(failure, inTable(table, err))
			}
			result.Purged, result.Subscriptions = purged.total(), purged.ofQueues()
			if asJSON {
				err = display.WriteJSON(a.stdout, result)
			} else {
				_, err = fmt.Fprintf(a.stdout, "%s %s%s.\n", verb, display.Count(result.Purged, "expired message"), purged.text(tables))
			}
			if failure != nil {
				return fmt.Errorf("%w; run the same command again for the rest", failure)
			}
			return err
		})
	}
	return cmd
}

func (s session) purge(ctx context.Context, table inspect.Table, progress func(done int)) (purged int, _ error) {
	store, err := s.storeOf(table)
	if err != nil {
		return 0, err
	}
	for {
		began := time.Now()
		step, cancel := context.WithTimeout(ctx, purgeStepTimeout)
		n, err := store.Purge(step, purgeStep)
		cancel()
		// Stop at a nearly empty step. A step is a little short when someone else purges too, and is
		// never quite empty if messages expire all the time.
		if purged += n; err != nil || n < purgeStep/10 {
			return purged, err
		}
		progress(purged)
		sleep.For(ctx, time.Since(began)) // Leave the database at least half of its time.
	}
}

func countExpired(ctx context.Context, admin *evtoutbox.Admin) (expired int, err error) {
	now, published := time.Now(), evtoutbox.Filter{Statuses: []evtoutbox.Status{evtoutbox.StatusPublished}}
	err = eachRecord(ctx, admin, published, func(r evtoutbox.Record) {
		if !r.ExpiresAt.IsZero() && !r.ExpiresAt.After(now) {
			expired++
		}
	})
	return expired, err
}
