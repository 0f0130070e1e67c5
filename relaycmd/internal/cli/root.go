package cli

import (
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/relaycmd/internal/conform"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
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

Flags can also be set by environment variables, such as EVTOUTBOX_STORE for --store.
The examples in each command's help assume that this variable is set.

Exit codes: 0 for success, 1 for a failure, and 2 for a wrong flag or value.`,
		Args:               cobra.ArbitraryArgs,
		DisableFlagParsing: true, // Otherwise a misspelled command would get an error about its flags, or exit 0 for --help.
		RunE:               a.runWithoutCommand,
		PersistentPreRunE:  func(cmd *cobra.Command, _ []string) error { return a.readVariables(cmd) },
		SilenceErrors:      true,
		SilenceUsage:       true,
	}
	root.InitDefaultHelpFlag()
	root.Flags().BoolP("version", "v", false, "print the version")
	addGroup(root, "Set up and run:", a.demoCommand(), a.migrateCommand(), a.adoptCommand(), a.unsubscribeCommand(), a.checkCommand(), a.relayCommand(), a.enqueueCommand(), a.purgeCommand())
	addGroup(root, "Inspect:", a.statusCommand(), a.listCommand(), a.showCommand(), a.dashboardCommand())
	addGroup(root, "Repair:", append(a.repairCommands(), a.pauseCommand(), a.resumeCommand(), a.eraseCommand())...)
	root.AddCommand(conform.Command(a.connect), a.versionCommand())
	a.completeFlags(root)
	a.addHelp(root)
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
	if len(args) > 0 {
		return connect.Misuse("%s takes only flags; check that each value follows its flag, and that a switch is written as --name or --name=false", cmd.Name())
	}
	return nil
}

// runWithoutCommand handles a command line whose first argument is not a command.
func (a *app) runWithoutCommand(root *cobra.Command, args []string) error {
	isHelp := func(arg string) bool { return slices.Contains([]string{"--help", "-help", "-h"}, arg) }
	args = slices.DeleteFunc(slices.Clone(args), isHelp)
	switch {
	case len(args) == 0:
		return root.Help()
	case len(args) == 1 && slices.Contains([]string{"--version", "-version", "-v", "-V"}, args[0]):
		return a.printVersion()
	case !strings.HasPrefix(args[0], "-"):
		return unknownCommand(root, args[0])
	}
	for _, arg := range args {
		if _, isTypo := spelling.Typo(arg, commandNames(root)); isTypo && plainWord.MatchString(arg) {
			return unknownCommand(root, arg)
		}
	}
	if meant, isTypo := spelling.Typo(args[0], append(commandNames(root), "--help", "--version")); isTypo && meant != args[0] {
		return connect.Misuse("the first argument must be a command; did you mean %s?", meant)
	}
	return connect.Misuse("the first argument must be a command, and its flags follow it")
}

func commandNames(parent *cobra.Command) (names []string) {
	for _, cmd := range parent.Commands() {
		if !cmd.Hidden {
			names = append(names, cmd.Name())
		}
	}
	return names
}

func unknownCommand(parent *cobra.Command, typed string) error {
	hint := spelling.Hint(typed, commandNames(parent))
	if !plainWord.MatchString(typed) {
		return connect.Misuse("the first argument must be a command%s", hint)
	}
	if begun := parent.SuggestionsFor(typed); hint == "" && len(begun) > 0 {
		hint = "; did you mean " + oneOf(begun) + "?"
	}
	return connect.Misuse("unknown command %q%s", typed, hint)
}
