package cli

import (
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// shownPayload is how many bytes of a payload are shown beside the other fields.
const shownPayload = 4 << 10

func (a *app) showCommand() *cobra.Command {
	var asJSON, raw bool
	cmd := &cobra.Command{
		Use:   "show --store URL ID",
		Short: "Show one message, its last error and what it waits behind",
		RunE: func(cmd *cobra.Command, ids []string) error {
			switch {
			case len(ids) != 1:
				return connect.Misuse("show takes one ID; `evtoutbox list` finds it")
			case asJSON && raw:
				return connect.Misuse("give --json or --raw, not both")
			}
			return a.withSession(cmd, func(s session) error {
				details, err := s.admin.Show(cmd.Context(), ids[0])
				switch {
				case err != nil:
				case asJSON:
					err = display.WriteJSON(a.stdout, detailsJSON(details))
				case raw && a.process.StdoutIsTerminal:
					_, err = fmt.Fprint(a.stdout, payloadText(details.Payload))
				case raw:
					_, err = a.stdout.Write(details.Payload)
				default:
					_, err = fmt.Fprint(a.stdout, detailsText(details))
				}
				return err
			})
		},
	}
	flags := a.storeFlagsOf(cmd)
	flags.BoolVar(&asJSON, "json", false, "print one JSON object, with the whole payload")
	flags.BoolVar(&raw, "raw", false, "print only the payload, byte for byte unless to a terminal")
	return cmd
}

func detailsJSON(d evtoutbox.Details) *recordJSON {
	object := jsonOf(d.Record)
	object.Payload, object.Paused = display.PayloadOf(d.Payload), d.Paused
	if d.WaitsBehind != nil {
		object.WaitsBehind = jsonOf(*d.WaitsBehind)
	}
	return object
}

func detailsText(d evtoutbox.Details) string {
	var table display.Table
	row := func(name string, value any) {
		if value != "" && value != 0 {
			table.Row(name, value)
		}
	}
	row("id", d.ID)
	row("topic", d.Topic)
	row("key", d.Key)
	row("status", statusText(d.Record))
	if d.Paused {
		row("paused", "its topic is paused; `evtoutbox resume` lets it go")
	}
	if head := d.WaitsBehind; head != nil {
		row("waits behind", fmt.Sprintf("%s, which is %s", head.ID, statusText(*head)))
		row("  its error", head.LastError)
		row("  its next attempt", nextAttemptText(*head))
	}
	row("last error", d.LastError)
	row("attempts", fmt.Sprintf("%d started, %d finished, %d failed", d.Attempts.Started, d.Attempts.Finished, d.Attempts.Failed))
	row("replays", d.Replays)
	row("priority", d.Priority)
	row("created", timeText(d.CreatedAt))
	row("deliver after", timeText(d.DeliverAfter))
	row("next attempt", nextAttemptText(d.Record))
	row("published", timeText(d.PublishedAt))
	row("expires", timeText(d.ExpiresAt))
	for _, name := range slices.Sorted(maps.Keys(d.Headers)) {
		row("header", name+": "+d.Headers[name])
	}
	size, shown := display.Count(len(d.Payload), "byte"), d.Payload
	if len(shown) > shownPayload {
		size += "; the start is below, and --raw prints it all"
		if shown = shown[:shownPayload]; utf8.Valid(d.Payload) {
			shown = []byte(strings.ToValidUTF8(string(shown), "")) // The cut may split a character.
		}
	}
	row("payload", size)
	return table.String() + "\n" + payloadText(shown)
}

func nextAttemptText(r evtoutbox.Record) string {
	if time.Until(r.RetryAt) <= 0 {
		return timeText(r.RetryAt)
	}
	return fmt.Sprintf("%s, %s; `evtoutbox retry` ends the wait", timeText(r.RetryAt), dueText(r.RetryAt))
}

func statusText(r evtoutbox.Record) string {
	switch {
	case r.Status != evtoutbox.StatusAbandoned:
		return string(r.Status)
	case r.HoldsKey:
		return fmt.Sprintf("abandoned (%s) and holds its key", r.Reason)
	}
	return fmt.Sprintf("abandoned (%s)", r.Reason)
}

// payloadText is indented, so that no line of a payload can pass for one of ours.
func payloadText(payload []byte) string {
	text := string(payload)
	if !utf8.Valid(payload) {
		text = hex.Dump(payload)
	}
	var shown strings.Builder
	for line := range strings.Lines(text) {
		shown.WriteString("  " + display.Text(strings.TrimSuffix(line, "\n")) + "\n")
	}
	return shown.String()
}
