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

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/conform"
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
	Stdin          io.Reader
	Stdout, Stderr io.Writer

	// These say which of the streams is a terminal.
	StdinIsTerminal, StdoutIsTerminal bool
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
	return Run(ctx, Process{
		Args: os.Args[1:], Getenv: os.Getenv, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		StdinIsTerminal: isTerminal(os.Stdin), StdoutIsTerminal: isTerminal(os.Stdout),
	})
}

func isTerminal(file *os.File) bool {
	return isatty.IsTerminal(file.Fd()) || isatty.IsCygwinTerminal(file.Fd())
}

// app is what the commands share.
type app struct {
	process Process
	getenv  func(string) string
	stdout  io.Writer
	stderr  io.Writer // It masks secrets.
	connect connect.Connector

	// logsJSON says that standard error must hold nothing else.
	logsJSON bool
}

// Run runs one command until it is done or the context ends, and returns the
// exit code.
func Run(ctx context.Context, process Process) int {
	secrets := new(secret.Filter)
	stderr := secrets.Writer(process.Stderr)
	a := &app{process: process, getenv: process.Getenv, stdout: process.Stdout, stderr: stderr, connect: connect.Connector{Secrets: secrets, Stdout: process.Stdout}}
	a.connect.Log = a.newLog("text", slog.LevelInfo)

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
	addGroup(root, "Set up and run:", a.demoCommand(), a.migrateCommand(), a.checkCommand(), a.relayCommand(), a.enqueueCommand())
	addGroup(root, "Inspect:", a.statusCommand(), a.listCommand(), a.showCommand())
	addGroup(root, "Repair:", append(a.repairCommands(), a.pauseCommand(), a.resumeCommand())...)
	root.AddCommand(conform.Command(), a.versionCommand())
	a.completeFlags(root)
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
	code, cause := exitFailure, evtoutbox.CleanErrorText(secrets.Text(err.Error()))
	if errors.Is(err, connect.ErrMisuse) || errors.Is(err, evtoutbox.ErrInvalidRequest) {
		code = exitMisuse
	}
	if a.logsJSON {
		a.connect.Log.ErrorContext(ctx, "relay failed", "error", cause)
		return code
	}
	fmt.Fprintf(stderr, "evtoutbox: %s\n", cause)
	if code == exitMisuse {
		fmt.Fprintf(stderr, "Run `%s --help` for usage.\n", cmd.CommandPath())
	}
	return code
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
