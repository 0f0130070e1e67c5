package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

func (a *app) dashboardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dashboard (--store URL | --config FILE)",
		Short: "Serve the dashboard, without relaying",
		Long: `Serve the dashboard until stopped, for outboxes and inboxes whose relays run elsewhere.
Without --dashboard-actions it only reads, and only while someone looks.

It takes a relay's own file, and follows that and its patterns as a relay does. It
opens no destination, and needs none of their secrets. /livez and /readyz answer
200 while it runs, since a store that is down is something for it to show.`,
		Example: fmt.Sprintf("  evtoutbox dashboard --store %s\n", a.connect.Stores[0].Form) +
			"  evtoutbox dashboard --config relay.yaml --listen :9465 --dashboard-token-file token",
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.runDaemon(cmd, true) },
	}
	config.AddDashboardFlags(flagsOf(cmd), a.connect.Drivers)
	return cmd
}

// dashboardFlags returns the flags that lead to the command's stores, as text for a shell. That
// shell may be in another directory and have other variables, so paths are absolute, and what
// variables gave is repeated. A value that may be secret is asked of its variable.
func (a *app) dashboardFlags(cmd *cobra.Command) string {
	known := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.AddStoreFlags(known, a.connect.Drivers)
	var words []string
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if known.Lookup(flag.Name) == nil || flag.Name == "outbox" {
			return
		}
		name, value, shown := flag.Name, connect.Trim(flag.Value.String()), true
		switch placeholder, _ := pflag.UnquoteUsage(flag); {
		case name == "store":
			value, shown = a.connect.Stores.FromAnyDirectory(value), !a.connect.Stores.MayHoldSecret(value)
		case known.Lookup(name+connect.FileSuffix) != nil:
			shown = false
		case placeholder == "FILE":
			if info, err := os.Stat(value); err != nil || !info.Mode().IsRegular() {
				shown = false // It is a pipe, or a secret that was given in place of its file.
			}
			value, _ = filepath.Abs(value)
		}
		if value = inspect.ShellWord(value); !shown {
			value = `"${` + config.Variable(name) + `:?}"` // If it is unset, the shell says so and runs nothing.
		}
		words = append(words, "--"+name, value)
	})
	return strings.Join(words, " ")
}
