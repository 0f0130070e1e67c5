package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/internal/connect"
	"github.com/evtoutbox/outbox/internal/demo"
)

func (a *app) demoCommand() *cobra.Command {
	config := demo.Config{Out: a.stdout, Connector: a.connect}
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch an outbox get through a rollback, an outage and a bad message",
		Long: `Watch an outbox get through a rollback, an outage and a bad message.

It needs no set-up: it uses a temporary SQLite file and an embedded NATS server.
On your own servers it makes tables and a stream under a name of its own, removes
them afterwards, and only simulates the outage.`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if file, ok := a.stdout.(*os.File); ok {
				info, err := file.Stat()
				config.Paced = err == nil && info.Mode()&os.ModeCharDevice != 0
			}
			return demo.Run(cmd.Context(), config)
		},
	}
	flags := flagsOf(cmd)
	addSecretFlags(flags, &config.Store, "store", "the `URL` of your database: "+connect.StoreForms)
	addTransportFlags(flags, &config.Transport, "the `URL` of your JetStream server: nats://HOST")
	return cmd
}
