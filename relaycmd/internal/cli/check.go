package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/daemon"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

func (a *app) checkCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "check (--store URL [--transport URL] | --config FILE)",
		Short: "Test a relay's settings and connections without starting it",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.daemonConfig(cmd, false)
			if err != nil {
				return err
			}
			findings, err := daemon.Check(cmd.Context(), cfg)
			if err != nil {
				return err
			}
			return a.writeFindings(findings, asJSON)
		},
	}
	flagsOf(cmd).BoolVar(&asJSON, "json", false, "print one JSON object")
	config.AddRelayFlags(cmd.Flags(), a.connect.Drivers)
	return cmd
}

func (a *app) writeFindings(findings []daemon.Finding, asJSON bool) (err error) {
	var (
		table  display.Table
		failed int
	)
	for _, f := range findings {
		table.Row(f.Verdict, f.Outbox, f.Part+": "+f.Detail)
		if f.Verdict == daemon.Failed {
			failed++
		}
	}
	if asJSON {
		err = display.WriteJSON(a.stdout, map[string]any{"ok": failed == 0, "checks": findings})
	} else {
		_, err = fmt.Fprint(a.stdout, &table)
	}
	if err == nil && failed > 0 {
		err = fmt.Errorf("%s of %d failed", display.Count(failed, "check"), len(findings))
	}
	return err
}
