package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// flagsOf returns the command's flags, which its help lists as they are added.
func flagsOf(cmd *cobra.Command) *pflag.FlagSet {
	cmd.Flags().SortFlags = false
	return cmd.Flags()
}

// storeFlagsOf is flagsOf for a command that works on an outbox.
func (a *app) storeFlagsOf(cmd *cobra.Command) *pflag.FlagSet {
	config.AddStoreFlags(flagsOf(cmd), a.connect.Drivers)
	return cmd.Flags()
}

// tableFlagsOf is storeFlagsOf for a command that takes --subscription.
func (a *app) tableFlagsOf(cmd *cobra.Command) *pflag.FlagSet {
	a.storeFlagsOf(cmd).String("subscription", "", "work only on the queue of the subscription with this `NAME`")
	return cmd.Flags()
}

// refuseClashes panics, with the remedy, if a driver's flag has the name of one of a command
// that it would be added to. Otherwise pflag would panic, with none.
func (a *app) refuseClashes() {
	every := func(driverkit.Flag) bool { return true }
	bare := *a
	bare.connect.Stores, bare.connect.Transports = a.connect.Stores.Without(every), a.connect.Transports.Without(every)
	for _, cmd := range bare.rootCommand().Commands() {
		for url, family := range map[string]connect.Family{"store": a.connect.Stores, "transport": a.connect.Transports} {
			if cmd.Flags().Lookup(url) == nil {
				continue
			}
			for _, flag := range family.Flags() {
				names := []string{flag.Name}
				if flag.Kind != driverkit.Text && flag.Kind != driverkit.File {
					names = append(names, flag.Name+connect.FileSuffix)
				}
				for _, name := range names {
					if cmd.Flags().Lookup(name) != nil {
						panic(fmt.Sprintf("relaycmd: the driver %q has the flag %q, but the command %s has its own --%s; put the driver's name before it", family.Taking(flag.Name)[0].Name, flag.Name, cmd.Name(), name))
					}
				}
			}
		}
	}
}
