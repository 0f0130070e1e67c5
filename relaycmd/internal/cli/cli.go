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
	"syscall"

	"github.com/mattn/go-isatty"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/redact"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

const (
	exitSuccess = 0
	exitFailure = 1
	exitMisuse  = 2
)

// Process is what a command sees of its surroundings.
type Process struct {
	Drivers        []driverkit.Driver
	Args           []string // Without the program's name.
	Getenv         func(name string) string
	Environ        []string // As from os.Environ. Only for finding variables that are misspelled.
	Stdin          io.Reader
	Stdout, Stderr io.Writer

	// These say which of the streams is a terminal.
	StdinIsTerminal, StdoutIsTerminal bool
}

// Main runs the program and returns its exit code. One SIGINT or SIGTERM stops
// it gracefully, and a second stops it at once.
func Main(drivers ...driverkit.Driver) int {
	// A closed pipe should fail the write, and not kill the process while it holds messages.
	signal.Ignore(syscall.SIGPIPE)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		<-signals
		stop()
		<-signals
		os.Exit(exitFailure) // Print nothing, since stderr may be what hangs.
	}()
	return Run(ctx, Process{
		Drivers: drivers, Args: os.Args[1:], Getenv: os.Getenv, Environ: os.Environ(), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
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

	unknownVariables []unknownVariable
}

func newApp(process Process) *app {
	secrets := new(redact.Filter)
	a := &app{
		process: process, getenv: process.Getenv, stdout: process.Stdout, stderr: secrets.Writer(process.Stderr),
		connect: connect.Connector{Drivers: connect.NewDrivers(process.Stdout, process.Drivers...), Secrets: secrets, Pools: new(connect.Pools)},
	}
	config.RefuseClashes(a.connect.Drivers)
	a.refuseClashes()
	a.connect.Log = a.newLog("text", slog.LevelInfo)
	return a
}

// Run runs one command until it is done or the context ends, and returns the
// exit code.
func Run(ctx context.Context, process Process) int {
	a := newApp(process)
	cmd, err := a.rootCommand().ExecuteContextC(ctx)
	if err == nil {
		return exitSuccess
	}
	code, cause := exitFailure, evtoutbox.CleanErrorText(a.connect.Secrets.Text(err.Error()))
	if errors.Is(err, connect.ErrMisuse) || errors.Is(err, evtoutbox.ErrInvalidRequest) {
		code = exitMisuse
	}
	if a.logsJSON {
		a.connect.Log.ErrorContext(ctx, "relay failed", "error", cause)
		return code
	}
	fmt.Fprintf(a.stderr, "evtoutbox: %s\n", cause)
	if cmd.Name() == "help" {
		cmd = cmd.Root()
	}
	if code == exitMisuse {
		fmt.Fprintf(a.stderr, "Run `%s --help` for usage.\n", cmd.CommandPath())
	}
	return code
}
