package cli

import (
	"context"
	"log/slog"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// flagsOf returns the command's flags, which its help lists as they are added.
func flagsOf(cmd *cobra.Command) *pflag.FlagSet {
	cmd.Flags().SortFlags = false
	return cmd.Flags()
}

// storeFlagsOf is flagsOf for a command that works on one outbox.
func (a *app) storeFlagsOf(cmd *cobra.Command) *pflag.FlagSet {
	config.AddStoreFlags(flagsOf(cmd), a.connect.Drivers)
	return cmd.Flags()
}

// target returns the outbox that the command's flags, variables and file name.
func (a *app) target(cmd *cobra.Command) (*config.Outbox, error) {
	loader, err := config.NewLoader(cmd.Flags(), a.connect.Drivers, a.getenv)
	if err != nil {
		return nil, err
	}
	return loader.Store()
}

// session is an open outbox or inbox.
type session struct {
	*connect.Store

	admin *evtoutbox.Admin
}

// withSession opens the command's outbox or inbox for the length of the work.
func (a *app) withSession(cmd *cobra.Command, work func(session) error) error {
	target, err := a.target(cmd)
	if err != nil {
		return err
	}
	open, err := a.openSession(cmd.Context(), target)
	if err != nil {
		return err
	}
	defer open.Close()
	return work(open)
}

func (a *app) openSession(ctx context.Context, target *config.Outbox) (session, error) {
	store, err := a.connect.OpenExisting(ctx, target.Store)
	if err != nil {
		return session{}, err
	}
	// The command prints its own result, so only the record of each deletion is logged.
	admin, err := evtoutbox.NewAdmin(store.Outbox, evtoutbox.AdminConfig{Logger: a.newLog("text", slog.LevelWarn)})
	if err != nil {
		store.Close()
	}
	return session{Store: store, admin: admin}, err
}
