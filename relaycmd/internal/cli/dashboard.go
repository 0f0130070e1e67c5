package cli

import (
	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/relaycmd/internal/config"
)

func (a *app) dashboardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dashboard (--store URL | --config FILE)",
		Short: "Serve the dashboard, without relaying",
		Args:  noArguments,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.runDaemon(cmd, true) },
	}
	config.AddDashboardFlags(flagsOf(cmd), a.connect.Drivers)
	return cmd
}
