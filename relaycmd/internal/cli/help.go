package cli

import (
	"embed"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/demo"
)

// helpTexts has each command's description and examples, and the topics of `evtoutbox help`.
// They name no driver, since a binary may be built without it.
//
//go:embed help
var helpTexts embed.FS

const helpWidth = 100

// repairHelp is true of retry, discard, cancel and replay alike.
const repairHelp = `The command counts the messages first, and then changes only those that are still as they were.
It works in small steps beside running relays, and skips messages in flight. If an ID could not
be changed, it prints the reason and exits 1. It covers the outbox and all its subscriptions,
unless you give --subscription.`

// addHelp gives each command its text from helpTexts, if it has one there.
func (a *app) addHelp(root *cobra.Command) {
	fill := strings.NewReplacer("{store}", a.connect.Stores[0].Form, "{transport}", a.connect.Transports[0].Form,
		"{repair}", repairHelp, "{defaults}", demo.Defaults(a.connect.Drivers))
	for _, cmd := range root.Commands() {
		if text, err := helpTexts.ReadFile("help/" + cmd.Name() + ".txt"); err == nil {
			cmd.Long, cmd.Example, _ = strings.Cut(fill.Replace(strings.TrimSpace(string(text))), "\n\nExamples:\n")
		}
		cmd.SetUsageFunc(printUsage)
	}
	root.SetHelpCommand(helpCommand())
}

// printUsage lists the command's own flags first, and then each section of shared ones.
func printUsage(cmd *cobra.Command) error {
	titles, sections := []string{""}, map[string]*pflag.FlagSet{"": config.NewFlagSet()}
	var noVariable []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		title := config.SectionOf(flag)
		if sections[title] == nil {
			titles, sections[title] = append(titles, title), config.NewFlagSet()
		}
		if sections[title].AddFlag(flag); !config.HasVariable(flag) {
			noVariable = append(noVariable, "--"+flag.Name)
		}
	})
	var text strings.Builder
	fmt.Fprintf(&text, "Usage:\n  %s\n\nExamples:\n%s\n", cmd.UseLine(), cmd.Example)
	for _, title := range titles {
		heading := "Flags"
		if title != "" {
			heading = title
		}
		fmt.Fprintf(&text, "\n%s:\n%s", heading, sections[title].FlagUsagesWrapped(helpWidth))
	}
	if cmd.Flags().Lookup("store") != nil {
		text.WriteString("\nEach flag can also be set by an environment variable, such as EVTOUTBOX_STORE for --store.\n")
	}
	if len(noVariable) > 3 {
		text.WriteString("The flags in the first list have no variable.\n")
	} else if len(noVariable) > 0 {
		fmt.Fprintf(&text, "There is no variable for %s.\n", oneOf(noVariable))
	}
	_, err := fmt.Fprint(cmd.OutOrStderr(), text.String())
	return err
}

// helpTopics returns the names of the topics that are not commands.
func helpTopics() (names []string) {
	files, _ := fs.ReadDir(helpTexts, "help/topics") // It is embedded.
	for _, file := range files {
		names = append(names, strings.TrimSuffix(file.Name(), ".txt"))
	}
	return names
}

// helpCommand replaces cobra's, which exits 0 for an unknown command.
func helpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "help [COMMAND | TOPIC]",
		Short: "Show the help of a command, or of the topic " + oneOf(helpTopics()),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 && slices.Contains(helpTopics(), args[0]) {
				text, err := helpTexts.ReadFile("help/topics/" + args[0] + ".txt")
				if err == nil {
					_, err = cmd.OutOrStdout().Write(text)
				}
				return err
			}
			about, rest, err := cmd.Root().Find(args)
			if err != nil {
				return err
			}
			if len(rest) > 0 && about.HasSubCommands() {
				return unknownCommand(about, rest[0])
			}
			about.InitDefaultHelpFlag()
			return about.Help()
		},
	}
}
