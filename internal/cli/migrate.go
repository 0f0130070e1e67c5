package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/connect"
	"github.com/evtoutbox/outbox/internal/storekit"
)

func (a *app) migrateCommand() *cobra.Command {
	var onlyPrint, inbox bool
	cmd := &cobra.Command{
		Use:   "migrate --store URL",
		Short: "Create an outbox or inbox, or bring it up to date",
		Long:  "Create an outbox, or bring it up to this release's format. It is safe to repeat,\nand to run from many processes at once.",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			target, err := a.target(cmd)
			if err != nil {
				return err
			}
			settings := target.Store
			settings.Inbox = inbox
			if onlyPrint {
				scripts, err := a.connect.Migrations(settings)
				if err == nil {
					_, err = fmt.Fprint(a.stdout, strings.Join(scripts, "\n"))
				}
				return target.Origin.Explain(err)
			}
			store, err := a.connect.OpenStore(settings, connect.Create)
			if err != nil {
				return target.Origin.Explain(err)
			}
			defer store.Close()
			if err := store.Outbox.Migrate(cmd.Context()); err != nil {
				if !inbox && errors.Is(err, evtoutbox.ErrSetup) {
					if isInbox, _ := store.IsInbox(cmd.Context()); isInbox {
						return fmt.Errorf("%w: %q is an inbox; add --inbox, or use another name", evtoutbox.ErrSetup, store.Table)
					}
				}
				return err
			}
			kind := storekit.KindOutbox
			if inbox {
				kind = storekit.KindInbox
			}
			_, err = fmt.Fprintf(a.stdout, "The %s %q in %s is up to date.\n", kind, store.Table, store.Name)
			return err
		},
	}
	flags := storeFlagsOf(cmd)
	flags.BoolVar(&inbox, "inbox", false, "make an inbox, whose default name is inbox")
	flags.BoolVar(&onlyPrint, "print", false, "print the migrations for another tool, and connect to nothing")
	flags.Bool("no-notify", false, "leave out or drop PostgreSQL's wake-up trigger, for producers that use PREPARE TRANSACTION")
	return cmd
}
