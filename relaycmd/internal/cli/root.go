package cli

import (
	"io"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/relaycmd/internal/conform"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// Commands returns the commands, to be described and not run.
func Commands(drivers ...driverkit.Driver) []*cobra.Command {
	return newApp(Process{Drivers: drivers, Stdout: io.Discard, Stderr: io.Discard}).rootCommand().Commands()
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "evtoutbox",
		Short: "A transactional outbox for " + a.connect.Stores.Names("and"),
		Long: `A service commits its change and a message together, and evtoutbox delivers the
message: at least once, and in order for each key. To see it work, run

  evtoutbox demo

Each flag can also be set by a variable: --store by EVTOUTBOX_STORE, and so on.`,
		Args:              noArguments,
		RunE:              func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return applyVariables(cmd.Flags(), a.getenv) },
		SilenceErrors:     true,
		SilenceUsage:      true,

		SuggestionsMinimumDistance: 2,
	}
	addGroup(root, "Set up and run:", a.demoCommand(), a.migrateCommand(), a.adoptCommand(), a.unsubscribeCommand(), a.checkCommand(), a.relayCommand(), a.enqueueCommand(), a.purgeCommand())
	addGroup(root, "Inspect:", a.statusCommand(), a.listCommand(), a.showCommand())
	addGroup(root, "Repair:", append(a.repairCommands(), a.pauseCommand(), a.resumeCommand(), a.eraseCommand())...)
	root.AddCommand(conform.Command(a.connect), a.versionCommand())
	a.completeFlags(root)
	root.SetHelpCommand(helpCommand())
	root.SetFlagErrorFunc(explainFlagError)
	root.SetArgs(append([]string{}, a.process.Args...)) // Given nil, cobra would read os.Args.
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	addCompletionCommand(root)
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
	}
	root.AddCommand(commands...)
}

// plainWord matches what may be repeated in an error. Anything else could be a
// secret that has lost its flag.
var plainWord = regexp.MustCompile(`^[a-z][a-z-]{0,23}$`)

func noArguments(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) == 0:
		return nil
	case cmd.HasParent():
		return connect.Misuse("%s takes only flags; check that each value follows its flag, and that a switch is written as --name or --name=false", cmd.Name())
	case !plainWord.MatchString(args[0]):
		return connect.Misuse("the first argument must be a command")
	}
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return connect.Misuse("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return connect.Misuse("unknown command %q", args[0])
}

// helpCommand stands in for cobra's, which answers an unknown command with success.
func helpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "help [COMMAND]",
		Short: "Show the help of a command",
		RunE: func(cmd *cobra.Command, args []string) error {
			topic, rest, err := cmd.Root().Find(args)
			if err != nil || len(rest) > 0 {
				return noArguments(cmd.Root(), args)
			}
			topic.InitDefaultHelpFlag()
			return topic.Help()
		},
	}
}
