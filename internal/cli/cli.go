// Package cli is the evtoutbox command line: a file for each command, over the
// flags that they share.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/connect"
	"github.com/evtoutbox/outbox/internal/secret"
)

const (
	exitSuccess = 0
	exitFailure = 1
	exitMisuse  = 2
)

// Process is what a command sees of its surroundings.
type Process struct {
	Args           []string // Without the program's name.
	Getenv         func(name string) string
	Stdout, Stderr io.Writer
}

// Main runs the program and returns its exit code. One SIGINT or SIGTERM stops
// it in good order, and a second at once.
func Main() int {
	// A closed pipe then fails the write, where it would have killed the process
	// with messages in hand.
	signal.Ignore(syscall.SIGPIPE)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		<-signals
		stop()
		<-signals
		os.Exit(exitFailure) // Without a word, since stderr may be what hangs.
	}()
	return Run(ctx, Process{Args: os.Args[1:], Getenv: os.Getenv, Stdout: os.Stdout, Stderr: os.Stderr})
}

// app is what the commands share.
type app struct {
	stdout  io.Writer
	log     *slog.Logger
	connect connect.Connector
}

// Run runs one command until it is done or the context ends, and returns the
// exit code.
func Run(ctx context.Context, process Process) int {
	secrets := new(secret.Filter)
	stderr := secrets.Writer(process.Stderr)
	log := slog.New(slog.NewTextHandler(stderr, nil))
	a := &app{stdout: process.Stdout, log: log, connect: connect.Connector{Secrets: secrets, Log: log, Stdout: process.Stdout}}

	root := &cobra.Command{
		Use:   "evtoutbox",
		Short: "A transactional outbox for PostgreSQL, MongoDB and SQLite",
		Long: `A service commits its change and a message together, and evtoutbox delivers the
message: at least once, and in order for each key. To see it work, run

  evtoutbox demo

Each flag can also be set by a variable: --store by EVTOUTBOX_STORE, and so on.`,
		Args:              noArguments,
		RunE:              func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return applyVariables(cmd.Flags(), process.Getenv) },
		SilenceErrors:     true,
		SilenceUsage:      true,

		SuggestionsMinimumDistance: 2,
	}
	root.AddCommand(a.demoCommand(), a.migrateCommand(), a.relayCommand(), a.statusCommand(), a.versionCommand())
	root.SetHelpCommand(helpCommand())
	root.SetFlagErrorFunc(explainFlagError)
	root.SetArgs(append([]string{}, process.Args...)) // Given nil, cobra would read os.Args.
	root.SetOut(process.Stdout)
	root.SetErr(stderr)
	addCompletionCommand(root)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitSuccess
	}
	fmt.Fprintf(stderr, "evtoutbox: %s\n", evtoutbox.CleanErrorText(secrets.Text(err.Error())))
	if errors.Is(err, connect.ErrMisuse) {
		fmt.Fprintf(stderr, "Run `%s --help` for usage.\n", cmd.CommandPath())
		return exitMisuse
	}
	return exitFailure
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

// addCompletionCommand adds cobra's, and has it treat misuse as the others do.
func addCompletionCommand(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Args = cobra.ArbitraryArgs
	completion.RunE = func(*cobra.Command, []string) error {
		return connect.Misuse("completion needs a shell: bash, fish, powershell or zsh")
	}
	for _, shell := range completion.Commands() {
		shell.Args = noArguments
	}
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
