package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/internal/connect"
)

func (a *app) migrateCommand() *cobra.Command {
	var (
		settings  connect.StoreSettings
		onlyPrint bool
	)
	cmd := &cobra.Command{
		Use:   "migrate --store URL",
		Short: "Create an outbox, or bring it up to date",
		Long:  "Create an outbox, or bring it up to this release's format. It is safe to repeat,\nand to run from many processes at once.",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if onlyPrint {
				scripts, err := a.connect.Migrations(settings)
				if err == nil {
					_, err = fmt.Fprint(a.stdout, strings.Join(scripts, "\n"))
				}
				return err
			}
			store, err := a.connect.OpenStore(settings, connect.Create)
			if err != nil {
				return err
			}
			defer store.Close()
			if err := store.Outbox.Migrate(cmd.Context()); err != nil {
				return err
			}
			_, err = fmt.Fprintf(a.stdout, "%q in %s is up to date.\n", settings.Table, store.Name)
			return err
		},
	}
	flags := flagsOf(cmd)
	addStoreFlags(flags, &settings)
	flags.BoolVar(&onlyPrint, "print", false, "print the migrations for another tool, and connect to nothing")
	flags.BoolVar(&settings.NoNotify, "no-notify", false, "leave out or drop PostgreSQL's wake-up trigger, for producers that use PREPARE TRANSACTION")
	return cmd
}
