package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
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

// tableFlagsOf is storeFlagsOf for a command that can keep to one subscription.
func (a *app) tableFlagsOf(cmd *cobra.Command) *pflag.FlagSet {
	a.storeFlagsOf(cmd).String("subscription", "", "only the copies for the subscription of this `NAME`")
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

// commandLine writes commands that can be pasted, since they lead to the same outbox.
type commandLine struct {
	// place is the flags that say where the outbox is.
	place []string
}

// commandLineOf repeats the command's flags, but not what variables gave, nor any secret.
func (a *app) commandLineOf(cmd *cobra.Command) (c commandLine) {
	known := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.AddStoreFlags(known, a.connect.Drivers)
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		value := flag.Value.String()
		if known.Lookup(flag.Name) == nil || value == a.getenv(config.Variable(flag.Name)) {
			return
		}
		isSecret := known.Lookup(flag.Name+connect.FileSuffix) != nil
		if isSecret && (flag.Name != "store" || strings.ContainsAny(value, "@?") || a.connect.Secrets.Text(value) != value) {
			value = "…"
		}
		c.place = append(c.place, "--"+flag.Name, value)
	})
	return c
}

// with sets a flag, unless the value is empty.
func (c commandLine) with(flag, value string) commandLine {
	if i := slices.Index(c.place, flag); i >= 0 {
		c.place = slices.Concat(c.place[:i], c.place[i+2:])
	}
	if value != "" {
		c.place = slices.Concat(c.place, []string{flag, value})
	}
	return c
}

// of returns the command in backquotes. Its words are our own, and its arguments any text.
func (c commandLine) of(words string, args ...string) string {
	if slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-") }) {
		args = slices.Concat([]string{"--"}, args)
	}
	for _, word := range slices.Concat(c.place, args) {
		words += " " + inspect.ShellWord(display.Text(word))
	}
	return "`evtoutbox " + words + "`"
}
