package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

const (
	// namedOutboxes is how many an error names.
	namedOutboxes = 3

	// outboxTimeout keeps a server that has gone silent from hiding the other outboxes.
	outboxTimeout = time.Minute
)

// outboxSurvey is one of several outboxes.
type outboxSurvey struct {
	*config.Outbox
	survey

	// failure says why it could not be read.
	failure error
}

// outboxSurveys has the worst first.
type outboxSurveys []outboxSurvey

// surveyAll searches for the outboxes again. Even with an error, it reports those that it could read.
func (s *status) surveyAll(cmd *cobra.Command, entries []*config.Outbox) (_ report, trouble error) {
	all, notFound := config.Expand(cmd.Context(), s.connect, entries)
	if len(all) == 0 && notFound != nil {
		return nil, notFound
	}
	found, command := make(outboxSurveys, len(all)), s.commandLineOf(cmd, sameShell)
	eachOutbox(cmd.Context(), all, func(i int, o *config.Outbox) (store *connect.Store) {
		found[i], store = s.surveyOne(cmd.Context(), o, command.with("--outbox", o.Name))
		return store
	})
	if err := cmd.Context().Err(); err != nil {
		return nil, err
	}
	unread := func(o outboxSurvey) int {
		if o.failure != nil {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(found, func(a, b outboxSurvey) int {
		return cmp.Or(unread(a)-unread(b), inspect.CompareDiagnoses(a.diagnosis, b.diagnosis), worstFirst(a.total, b.total))
	})

	var troubles []string
	for _, o := range found {
		if err := cmp.Or(o.failure, s.checkLimits(o.survey)); err != nil {
			troubles = append(troubles, fmt.Sprintf("outbox %s: %s", o.Name, display.Clip(err.Error(), 4*errorWidth)))
		}
	}
	if more := len(troubles) - namedOutboxes; more > 0 {
		troubles = append(troubles[:namedOutboxes], fmt.Sprint("and ", more, " more"))
	}
	if len(troubles) > 0 {
		trouble = errors.New(strings.Join(troubles, "; "))
	}
	return found, joined(trouble, notFound)
}

func (s *status) surveyOne(ctx context.Context, o *config.Outbox, command commandLine) (outboxSurvey, *connect.Store) {
	found := outboxSurvey{Outbox: o, survey: survey{command: command}}
	if o.Missing {
		return found, nil
	}
	if !s.exact {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, outboxTimeout)
		defer cancel()
	}
	open, err := s.openSession(ctx, o, command)
	if err == nil {
		found.survey, err = s.takeSurvey(ctx, open, s.surveyRequest)
	}
	if err != nil { // It goes to standard output, which nothing else masks.
		found.survey, found.failure = survey{command: command}, errors.New(evtoutbox.CleanErrorText(s.connect.Secrets.Text(err.Error())))
	}
	return found, open.Store
}

func (f outboxSurveys) object(details bool) object {
	var total evtoutbox.Counts
	outboxes := []object{}
	for _, o := range f {
		inspect.Add(&total, o.total)
		entry := o.object(details)
		if o.failure != nil {
			entry = object{"error": o.failure.Error()}
		} else if o.Missing {
			entry = object{"missing": true}
		}
		entry["name"] = o.Name
		outboxes = append(outboxes, entry)
	}
	whole := countsObject(total)
	whole["outboxes"] = outboxes
	return whole
}

func (f outboxSurveys) text() string {
	if len(f) == 0 {
		return "The pattern finds no tenant.\n"
	}
	var (
		table     display.Table
		estimated bool
	)
	table.Row(append(countHeadings("OUTBOX"), "RELAYS", "CAUSE")...)
	for _, o := range f {
		estimated = estimated || o.total.Estimated
		row := append(countCells(o.Name, o.total), len(o.diagnosis.Fleet.Live))
		if o.diagnosis.FleetUnknown != "" {
			row[len(row)-1] = "?"
		}
		if o.failure != nil || o.Missing {
			row = append(row[:1], slices.Repeat([]any{"-"}, len(row)-1)...)
		}
		table.Row(append(row, o.note())...)
	}
	text := table.String()
	if estimated {
		text += estimateNote
	}
	return text + "\n" + f.worstText()
}

// worstText comes last, since the head of a long table is off the screen.
func (f outboxSurveys) worstText() string {
	troubled := slices.DeleteFunc(slices.Clone(f), func(o outboxSurvey) bool { return o.diagnosis.Worst().Level < inspect.Warning })
	if len(troubled) == 0 {
		return "For more about one, run " + f[0].command.of("status") + ".\n"
	}
	worst := troubled[0]
	return fmt.Sprintf("There is trouble in %d of %d. The worst is %s:\n\n%s\nFor more about it, run %s.\n",
		len(troubled), len(f), display.Text(worst.Name), findingText(worst.diagnosis.Worst(), worst.command), worst.command.of("status"))
}

func (o outboxSurvey) note() string {
	switch {
	case o.failure != nil:
		return display.Clip(o.failure.Error(), 2*errorWidth)
	case o.Missing:
		return "not set up; migrate makes it"
	}
	worst := o.diagnosis.Worst()
	if worst.Cause == "" {
		return ""
	}
	note := fmt.Sprint(worst.Cause, ": ", display.Clip(worst.Summary, errorWidth))
	if more := len(o.diagnosis.Findings) + o.diagnosis.More - 1; more > 0 {
		note += fmt.Sprintf(" (and %d more)", more)
	}
	return note
}
