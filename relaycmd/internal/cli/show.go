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
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// shownPayload is how many bytes of a payload are shown beside the other fields.
const shownPayload = 4 << 10

func (a *app) showCommand() *cobra.Command {
	var asJSON, raw bool
	cmd := &cobra.Command{
		Use:   "show --store URL ID",
		Short: "Show one message, why it waits, its last error, and its copies",
		RunE: func(cmd *cobra.Command, ids []string) error {
			switch {
			case len(ids) != 1:
				return connect.Misuse("show takes one ID; `evtoutbox list` finds it")
			case asJSON && raw:
				return connect.Misuse("give --json or --raw, not both")
			}
			return a.withSession(cmd, func(s session) error {
				id, err := s.originalOf(cmd.Context(), ids[0])
				if err != nil {
					return err
				}
				details, err := s.admin.Show(cmd.Context(), id)
				why := reasons{command: s.command, mask: a.connect.Secrets.Text}
				if err == nil && !raw {
					why.Reasons, err = inspect.Why(cmd.Context(), s.admin, details, inspect.Options{Inbox: s.isInbox()})
				}
				switch {
				case err != nil:
				case asJSON:
					err = display.WriteJSON(a.stdout, detailsJSON(details, why))
				case raw && a.process.StdoutIsTerminal:
					_, err = fmt.Fprint(a.stdout, payloadText(details.Payload))
				case raw:
					_, err = a.stdout.Write(details.Payload)
				default:
					_, err = fmt.Fprint(a.stdout, detailsText(details, why))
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

// reasons says why a message and its copies wait.
type reasons struct {
	inspect.Reasons

	command commandLine
	mask    func(string) string
}

// of returns nil for a message that does not wait.
func (r reasons) of(subscription, id string) *findingJSON {
	f := r.Of(subscription, id)
	if f == nil {
		return nil
	}
	f.Summary = r.mask(f.Summary)
	return findingObject(*f, r.command)
}

func addReason(row func(name string, value any), why *findingJSON) {
	if why == nil {
		return
	}
	row("why it waits", string(why.Cause)+": "+why.Summary)
	row("", why.Advice)
	for _, r := range why.Remedies {
		row("", r.Purpose+": `"+r.Command+"`")
	}
}

func detailsJSON(d evtoutbox.Details, why reasons) *recordJSON {
	object := stateJSON("", d, why)
	object.Payload, object.Copied = display.PayloadOf(d.Payload), d.Copied
	for _, copies := range d.Copies {
		for _, stored := range copies.Stored {
			object.Copies = append(object.Copies, stateJSON(copies.Subscription, stored, why))
		}
	}
	return object
}

func stateJSON(subscription string, d evtoutbox.Details, why reasons) *recordJSON {
	object := jsonOf(subscription, d.Record)
	object.Why = why.of(subscription, d.ID)
	if object.Paused = d.Paused; d.WaitsBehind != nil {
		object.WaitsBehind = jsonOf(subscription, *d.WaitsBehind)
	}
	return object
}

// addState adds the state of the original or of a copy. The command leads to its table.
func addState(row func(name string, value any), d evtoutbox.Details, why *findingJSON, command commandLine) {
	addReason(row, why)
	if d.Paused && (why == nil || why.Cause != inspect.Paused) {
		row("paused", "its topic is paused too; "+command.ofTopics("resume", d.PausedBy...)+" resumes it")
	}
	if head := d.WaitsBehind; head != nil {
		row("waits behind", fmt.Sprintf("%s, which is %s", head.ID, statusText(*head)))
		row("  its error", head.LastError)
		row("  its next attempt", nextAttemptText(*head, command))
	}
	row("last error", d.LastError)
	row("attempts", fmt.Sprintf("%d started, %d finished, %d failed", d.Attempts.Started, d.Attempts.Finished, d.Attempts.Failed))
}

func addCopies(row func(name string, value any), d evtoutbox.Details, why reasons) {
	indented := func(name string, value any) { row("  "+name, value) }
	for _, copies := range d.Copies {
		name, command := "copy for "+copies.Subscription, why.command.with("--subscription", copies.Subscription)
		if len(copies.Stored) == 0 {
			row(name, "not stored; it was delivered or discarded, or the subscription came later")
		}
		for _, stored := range copies.Stored {
			if row(name, statusText(stored.Record)); stored.ID != d.ID {
				indented("stored as", stored.ID)
			}
			if !stored.CreatedAt.Equal(d.CreatedAt) {
				indented("created", timeText(stored.CreatedAt)+", as another message with this ID")
			}
			addState(indented, stored, why.of(copies.Subscription, stored.ID), command)
			indented("replays", stored.Replays)
			indented("next attempt", nextAttemptText(stored.Record, command))
			indented("published", timeText(stored.PublishedAt))
		}
	}
}

func detailsText(d evtoutbox.Details, why reasons) string {
	var table display.Table
	row := func(name string, value any) {
		if value != "" && value != 0 {
			table.Row(name, value)
		}
	}
	row("id", d.ID)
	row("topic", d.Topic)
	row("key", d.Key)
	switch {
	case d.Copied:
		row("status", "copied; the outbox no longer has it")
	case len(d.Copies) > 0 && d.Status == evtoutbox.StatusPublished:
		row("status", "copied, and retained")
	default:
		row("status", statusText(d.Record))
		addState(row, d, why.of("", d.ID), why.command)
	}
	row("replays", d.Replays)
	row("priority", d.Priority)
	row("created", timeText(d.CreatedAt))
	row("deliver after", timeText(d.DeliverAfter))
	if !d.Copied {
		row("next attempt", nextAttemptText(d.Record, why.command))
		row("published", timeText(d.PublishedAt))
		row("expires", timeText(d.ExpiresAt))
	}
	addCopies(row, d, why)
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

func nextAttemptText(r evtoutbox.Record, command commandLine) string {
	if time.Until(r.RetryAt) <= 0 {
		return timeText(r.RetryAt)
	}
	return fmt.Sprintf("%s, %s; %s ends the wait", timeText(r.RetryAt), dueText(r.RetryAt), command.of("retry", r.ID))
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
