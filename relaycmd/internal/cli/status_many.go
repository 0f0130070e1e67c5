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

// fleet is several outboxes, worst first.
type fleet struct {
	outboxes []outboxSurvey
	command  commandLine
}

// surveyAll finds the outboxes afresh. It reports those that it could read, whatever the trouble.
func (s *status) surveyAll(cmd *cobra.Command, entries []*config.Outbox) (_ report, trouble error) {
	all, notFound := config.Expand(cmd.Context(), s.connect, entries)
	if len(all) == 0 && notFound != nil {
		return nil, notFound
	}
	found := fleet{outboxes: make([]outboxSurvey, len(all)), command: s.commandLineOf(cmd)}
	eachOutbox(cmd.Context(), all, func(i int, o *config.Outbox) (store *connect.Store) {
		found.outboxes[i], store = s.surveyOne(cmd.Context(), o)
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
	slices.SortStableFunc(found.outboxes, func(a, b outboxSurvey) int { return cmp.Or(unread(a)-unread(b), worstFirst(a.total, b.total)) })

	var troubles []string
	for _, o := range found.outboxes {
		if err := cmp.Or(o.failure, s.breach(o.survey)); err != nil {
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

func (s *status) surveyOne(ctx context.Context, o *config.Outbox) (outboxSurvey, *connect.Store) {
	found := outboxSurvey{Outbox: o}
	if o.Missing {
		return found, nil
	}
	if !s.exact {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, outboxTimeout)
		defer cancel()
	}
	open, err := s.openSession(ctx, o, commandLine{})
	if err == nil {
		found.survey, err = takeSurvey(ctx, open, s.surveyRequest)
	}
	if err != nil { // It goes to standard output, which nothing else masks.
		found.survey, found.failure = survey{}, errors.New(evtoutbox.CleanErrorText(s.connect.Secrets.Text(err.Error())))
	}
	return found, open.Store
}

func (f fleet) object(details bool) object {
	var total evtoutbox.Counts
	outboxes := []object{}
	for _, o := range f.outboxes {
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

func (f fleet) text() string {
	if len(f.outboxes) == 0 {
		return "The pattern finds no tenant.\n"
	}
	var (
		table     display.Table
		estimated bool
	)
	table.Row(append(countHeadings("OUTBOX"), "NOTE")...)
	for _, o := range f.outboxes {
		estimated = estimated || o.total.Estimated
		row := countCells(o.Name, o.total)
		if o.failure != nil || o.Missing {
			row = append(row[:1], slices.Repeat([]any{"-"}, len(row)-1)...)
		}
		table.Row(append(row, o.note())...)
	}
	text := table.String() + "\nFor more about one, run " + f.command.with("--outbox", f.outboxes[0].Name).of("status") + ".\n"
	if estimated {
		text += estimateNote
	}
	return text
}

func (o outboxSurvey) note() string {
	switch {
	case o.failure != nil:
		return display.Clip(o.failure.Error(), 2*errorWidth)
	case o.Missing:
		return "not set up; migrate makes it"
	}
	var notes []string
	if len(o.tables) > 0 && o.tables[0].Name != "" && worstFirst(o.tables[0].total, evtoutbox.Counts{}) < 0 {
		notes = append(notes, "worst subscription: "+o.tables[0].Name)
	}
	if paused := o.paused(); len(paused) > 0 {
		notes = append(notes, display.Count(len(paused), "topic")+" paused")
	}
	return strings.Join(notes, "; ")
}
