package cli

import (
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/daemon"
)

func (a *app) relayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "relay (--store URL --transport URL | --config FILE)",
		Short: "Deliver messages until stopped",
		Long: `Deliver messages until stopped. Any number of relays may share an outbox. A
database or broker that is down is retried without end.

The file of --config has these flags' names as its keys, and can describe several
outboxes and routes. Secrets and certificates follow their files without a restart.

SIGTERM or Ctrl-C lets publishes finish and gives back the rest. A second one
ends the relay at once.`,
		Example: fmt.Sprintf("  evtoutbox relay --store %s --transport %s\n", a.connect.Stores[0].Form, a.connect.Transports[0].Form) +
			"  evtoutbox relay --config relay.yaml --listen 127.0.0.1:9464",
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			settings, err := a.daemonSettings(cmd)
			if err != nil {
				return err
			}
			var level slog.Level
			if err := level.UnmarshalText([]byte(settings.LogLevel)); err != nil {
				return err
			}
			a.connect.Log, a.logsJSON = a.newLog(settings.LogFormat, level), settings.LogFormat == "json"
			return daemon.Run(cmd.Context(), a.daemonConfig(settings))
		},
	}
	config.AddRelayFlags(flagsOf(cmd), a.connect.Drivers)
	return cmd
}

func (a *app) daemonSettings(cmd *cobra.Command) (*config.Daemon, error) {
	loader, err := config.NewLoader(cmd.Flags(), a.connect.Drivers, a.getenv)
	if err != nil {
		return nil, err
	}
	return loader.Daemon()
}

func (a *app) daemonConfig(settings *config.Daemon) daemon.Config {
	return daemon.Config{Settings: settings, Connector: a.connect, Getenv: a.getenv, Version: version()}
}
