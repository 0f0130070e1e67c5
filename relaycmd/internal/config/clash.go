package config

import (
	"fmt"
	"slices"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// RefuseClashes panics if a driver's flag, or its -file or alarm- variant, has the name of another of a
// relay's settings. Otherwise only the command that reads both would find out.
func RefuseClashes(drivers connect.Drivers) {
	every := func(driverkit.Flag) bool { return true }
	bare := connect.Drivers{Stores: drivers.Stores.Without(every), Transports: drivers.Transports.Without(every)}
	taken := slices.Concat(names(flagsOf(bare, AddRelayFlags)), names(flagsOf(bare, new(Route).flags)), []string{outboxesKey, routesKey, subscriptionsKey, "help", "json"})
	take := func(family connect.Family, prefix string) {
		for _, flag := range family.Flags() {
			wanted := []string{prefix + flag.Name}
			if isSecret(flag.Kind) {
				wanted = append(wanted, prefix+flag.Name+connect.FileSuffix)
			}
			for _, name := range wanted {
				if slices.Contains(taken, name) {
					panic(fmt.Sprintf("relaycmd: the driver %q has the flag %q, but %q is already a setting; put the driver's name before it", family.Taking(flag.Name)[0].Name, flag.Name, name))
				}
			}
			taken = append(taken, wanted...)
		}
	}
	take(drivers.Stores, "")
	take(drivers.Transports, "")
	take(drivers.Transports, AlarmPrefix)
}
