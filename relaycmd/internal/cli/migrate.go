package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/storekit"
)

// migration is one run of migrate.
type migration struct {
	*app

	onlyPrint, inbox bool
	from             int

	// kindGiven says that --inbox was set, to true or false.
	kindGiven bool
}

func (a *app) migrateCommand() *cobra.Command {
	m := &migration{app: a}
	cmd := &cobra.Command{
		Use:     "migrate --store URL",
		Short:   "Create an outbox or inbox, or bring it up to date",
		Long:    "Create an outbox, or bring an outbox or inbox up to this release's format. It is\nsafe to repeat, and to run from many processes at once.",
		Example: "  evtoutbox migrate --table inbox\n  evtoutbox migrate --print --from 1 > upgrade.sql",
		Args:    noArguments,
	}
	flags := a.storeFlagsOf(cmd)
	flags.BoolVar(&m.inbox, "inbox", false, "make an inbox, whose default name is inbox")
	flags.BoolVar(&m.onlyPrint, "print", false, "print the migrations for another tool, and connect to nothing")
	flags.IntVar(&m.from, "from", 0, "with --print, only the steps after this `VERSION` of the stored format")
	flags.Bool("no-notify", false, "leave out or drop the store's wake-up trigger, as for producers that use PREPARE TRANSACTION")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if flags.Changed("from") && !m.onlyPrint {
			return connect.Misuse("--from needs --print; without it, migrate reads the version from the database")
		}
		target, err := a.target(cmd)
		if err != nil {
			return err
		}
		target.Store.Inbox, m.kindGiven = m.inbox, flags.Changed("inbox")
		if m.onlyPrint {
			return m.print(target)
		}
		return m.apply(cmd.Context(), target)
	}
	return cmd
}

func (m *migration) print(target *config.Outbox) error {
	scripts, err := m.connect.Migrations(target.Store) // One for each version.
	switch table := target.Store.Table; {
	case err != nil:
		return err
	case m.from < 0 || m.from > len(scripts):
		return connect.Misuse("--from is %d; give the stored format's version, from 0 for an empty database to %d, the newest that this release knows", m.from, len(scripts))
	case m.from == len(scripts):
		fmt.Fprintf(m.stderr, "There is nothing to do: format %d is the newest that this release knows.\n", m.from)
		return nil
	case m.kindGiven:
	case m.from > 0 && table == storekit.KindInbox:
		return connect.Misuse("--print cannot look up what %q is; add --inbox, or --inbox=false if it is an outbox", table)
	case table != "" && table != storekit.KindOutbox:
		fmt.Fprintf(m.stderr, "This is for an outbox named %q. For an inbox, add --inbox.\n", table)
	}
	_, err = fmt.Fprint(m.stdout, strings.Join(scripts[m.from:], "\n"))
	return err
}

func (m *migration) apply(ctx context.Context, target *config.Outbox) error {
	store, err := m.connect.OpenStore(target.Store, connect.Create)
	if err != nil {
		return err
	}
	defer store.Close()
	err = store.Migrate(ctx)
	if errors.Is(err, evtoutbox.ErrSetup) && !m.kindGiven && !target.Store.Inbox {
		// An outbox refuses an inbox's tables before it changes anything.
		if target.Store.Inbox, _ = store.IsInbox(ctx); target.Store.Inbox {
			target.Store.Table = store.Table
			return m.apply(ctx, target)
		}
	}
	if err != nil {
		return err
	}
	kind := storekit.KindOutbox
	if target.Store.Inbox {
		kind = storekit.KindInbox
	}
	_, err = fmt.Fprintf(m.stdout, "The %s %q in %s is up to date.\n", kind, store.Table, store.Name)
	return err
}
