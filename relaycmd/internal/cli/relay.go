package cli

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/daemon"
)

func (a *app) relayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "relay (--store URL --transport URL | --config FILE)",
		Short: "Deliver messages until stopped",
		Args:  noArguments,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := a.readVariables(cmd)
			if err != nil {
				cfg, _ := a.daemonConfig(cmd, false) // It has what can be read of the settings.
				daemon.RecordFailure(cmd.Context(), cfg, err)
			}
			return err
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return a.runDaemon(cmd, false) },
	}
	config.AddRelayFlags(flagsOf(cmd), a.connect.Drivers)
	return cmd
}

func (a *app) runDaemon(cmd *cobra.Command, viewOnly bool) error {
	// Whether or not there is a file, the signal must not end the process.
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	defer signal.Stop(reload)
	cfg, err := a.daemonConfig(cmd, viewOnly)
	if err != nil {
		daemon.RecordFailure(cmd.Context(), cfg, err)
		return err
	}
	var (
		level  slog.LevelVar
		asJSON atomic.Bool
	)
	cfg.Reload, cfg.SetLog = reload, func(settings *config.Daemon) {
		_ = level.UnmarshalText([]byte(settings.LogLevel)) // It is one of the flag's choices.
		a.logsJSON = settings.LogFormat == "json"
		asJSON.Store(a.logsJSON)
	}
	cfg.SetLog(cfg.Settings)
	a.connect.Log = slog.New(eitherFormat{a.newLog("text", &level).Handler(), a.newLog("json", &level).Handler(), &asJSON})
	cfg.Connector = a.connect
	a.warnOfVariables(cmd)
	return daemon.Run(cmd.Context(), cfg)
}

func (a *app) daemonConfig(cmd *cobra.Command, viewOnly bool) (cfg daemon.Config, err error) {
	place := a.commandLineOf(cmd, anyShell).with("--outbox", "").place // Each page adds its own outbox.
	cfg = daemon.Config{Connector: a.connect, Getenv: a.getenv, Version: version(), CommandFlags: strings.Join(place, " "), ViewOnly: viewOnly}
	if cfg.Loader, err = config.NewLoader(cmd.Flags(), a.connect.Drivers, a.getenv); err != nil {
		return cfg, err
	}
	if viewOnly {
		cfg.Settings, err = cfg.Loader.Dashboard()
	} else {
		cfg.Settings, err = cfg.Loader.Daemon()
	}
	return cfg, err
}

// eitherFormat is a log whose format can change while it is in use.
type eitherFormat struct {
	text, json slog.Handler
	asJSON     *atomic.Bool
}

func (h eitherFormat) Enabled(ctx context.Context, level slog.Level) bool {
	return h.text.Enabled(ctx, level)
}

func (h eitherFormat) Handle(ctx context.Context, record slog.Record) error {
	if h.asJSON.Load() {
		return h.json.Handle(ctx, record)
	}
	return h.text.Handle(ctx, record)
}

func (h eitherFormat) WithAttrs(attrs []slog.Attr) slog.Handler {
	return eitherFormat{h.text.WithAttrs(attrs), h.json.WithAttrs(attrs), h.asJSON}
}

func (h eitherFormat) WithGroup(name string) slog.Handler {
	return eitherFormat{h.text.WithGroup(name), h.json.WithGroup(name), h.asJSON}
}
