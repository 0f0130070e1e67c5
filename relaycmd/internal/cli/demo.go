package cli

import (
	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/demo"
	"github.com/evtoutbox/outbox/relaycmd/internal/listen"
)

func (a *app) demoCommand() *cobra.Command {
	settings := demo.Config{Out: a.stdout, Connector: a.connect, Paced: a.process.StdoutIsTerminal}
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch an outbox get through a rollback, an outage and a bad message",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if settings.Serve {
				if _, isLoopback, err := listen.Host(settings.Listen, connect.Origin{}); err != nil || !isLoopback {
					return connect.Misuse("the demo's dashboard has no token, so --listen must be on loopback, such as 127.0.0.1:8080")
				}
			}
			return demo.Run(cmd.Context(), settings)
		},
	}
	flags := flagsOf(cmd)
	flags.BoolVar(&settings.Serve, "serve", false, "keep running, with the dashboard")
	flags.StringVar(&settings.Listen, "listen", "127.0.0.1:0", "the loopback `ADDRESS` for --serve; port 0 is any free one")
	config.AddURLFlags(flags, &settings.Store, "store", "the `URL` of your database", a.connect.Stores)
	config.AddDriverFlags(flags, &settings.Store, a.connect.Stores.Without(func(flag driverkit.Flag) bool { return flag.NoDemo }), false)
	if brokers := demo.Brokers(a.connect.Drivers); len(brokers) > 0 {
		config.AddTransportFlags(flags, &settings.Transport, "the `URL` of your broker", brokers)
	}
	return cmd
}
