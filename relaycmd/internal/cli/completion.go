package cli

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

// addCompletionCommand adds cobra's, and has it treat misuse as the others do.
func addCompletionCommand(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Args, completion.DisableFlagParsing = cobra.ArbitraryArgs, true
	completion.RunE = func(_ *cobra.Command, args []string) error {
		typed, shells := strings.Join(args, " "), commandNames(completion)
		if typed == "--help" || typed == "-h" {
			return completion.Help()
		}
		typed, _, _ = strings.Cut(typed, " ")
		return connect.Misuse("completion needs a shell: %s%s", oneOf(shells), spelling.Hint(typed, shells))
	}
	for _, shell := range completion.Commands() {
		shell.Args = noArguments
	}
}

// completeFlags offers the values of each flag that has only a few.
func (a *app) completeFlags(root *cobra.Command) {
	var statusNames []string
	for _, status := range statuses {
		statusNames = append(statusNames, string(status))
	}
	for _, cmd := range root.Commands() {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			var complete cobra.CompletionFunc
			switch choices := config.Choices(flag); {
			case choices != nil:
				complete = cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
			case flag.Name == "status":
				complete = cobra.FixedCompletions(statusNames, cobra.ShellCompDirectiveNoFileComp)
			case flag.Name == "outbox":
				complete = a.completeOutbox
			default:
				return
			}
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete) // The flag exists, and has no other.
		})
	}
}

func (a *app) completeOutbox(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if applyVariables(cmd.Flags(), a.getenv) == nil {
		if loader, err := config.NewLoader(cmd.Flags(), a.connect.Drivers, a.getenv); err == nil {
			names = loader.Names()
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
