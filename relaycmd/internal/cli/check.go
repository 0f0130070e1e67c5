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
		Short: "Try a relay's settings, connections, format and wake-ups",
		Long: `Try a relay's settings, connections, stored format and wake-ups, and say how to
mend what fails. It takes the flags of relay, and migrates and delivers nothing.
A server that is set up so that it could lose messages gets a warning, and passes.
So does an outbox on which no relay runs yet, or whose relays report trouble, and a
route whose stored messages are failing.

It says which subscriptions are not yet stored, and which are stored and not in the
file. Of a pattern's tenants, it lists only those that have something to mend.`,
		Args: noArguments,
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
