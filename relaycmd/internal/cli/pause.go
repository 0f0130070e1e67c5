package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// pausing is one run of pause or resume.
type pausing struct {
	pause, everything, dryRun, asJSON bool
	topics                            []string
}

type pauseResult struct {
	DryRun    bool     `json:"dry_run"`
	Changed   []string `json:"changed"`
	Unchanged []string `json:"unchanged"`

	// Paused has every topic that is paused afterwards, or would be, and Subscriptions has each one's.
	Paused        []string            `json:"paused_topics"`
	Subscriptions map[string][]string `json:"subscriptions,omitempty"`
}

func (a *app) pauseCommand() *cobra.Command {
	return a.pausingCommand(&pausing{pause: true}, &cobra.Command{
		Use:   "pause --store URL TOPIC…",
		Short: "Stop every relay from delivering a topic",
		Long: `Stop every relay from delivering a topic, until it is resumed. Messages in flight
finish, and producers go on enqueueing. A topic is matched exactly. With
--subscription, the other subscriptions still get it.`,
	})
}

func (a *app) resumeCommand() *cobra.Command {
	p := new(pausing)
	cmd := a.pausingCommand(p, &cobra.Command{Use: "resume --store URL (TOPIC… | --all)", Short: "Let a paused topic be delivered again"})
	cmd.Flags().BoolVar(&p.everything, "all", false, "every paused topic")
	return cmd
}

func (a *app) pausingCommand(p *pausing, cmd *cobra.Command) *cobra.Command {
	flags := a.tableFlagsOf(cmd)
	flags.StringArrayVar(&p.topics, "topic", nil, "a `TOPIC`, as other commands take it")
	flags.BoolVar(&p.dryRun, "dry-run", false, "say what would change, and change nothing")
	flags.BoolVar(&p.asJSON, "json", false, "print one JSON object")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch p.topics = union(p.topics, args); {
		case len(p.topics) == 0 && !p.everything:
			return connect.Misuse("say which topic to %s; `evtoutbox status` lists them", cmd.Name())
		case len(p.topics) > 0 && p.everything:
			return connect.Misuse("give topics or --all, not both")
		}
		for _, topic := range p.topics {
			if err := (evtoutbox.Message{ID: "any", Topic: topic}).Validate(); err != nil {
				return connect.Misuse("no message can have the topic %.255q; give it exactly as it is stored", topic)
			}
		}
		return a.withTables(cmd, func(s session, tables []inspect.Table) error {
			result, err := p.apply(cmd.Context(), tables)
			switch {
			case err != nil:
				return err
			case p.asJSON:
				err = display.WriteJSON(a.stdout, result)
			default:
				_, err = fmt.Fprint(a.stdout, p.text(result, tables[0].Name))
			}
			switch {
			case err != nil:
			case p.pause && !p.asJSON:
				err = a.warnOfUnknownTopics(cmd.Context(), s, p.topics)
			case !p.pause && tables[0].Name != "":
				err = a.warnOfOutboxPauses(cmd.Context(), s, p.topics)
			}
			return err
		})
	}
	return cmd
}

// apply changes the first table. If that is the outbox, the change reaches the others.
func (p *pausing) apply(ctx context.Context, tables []inspect.Table) (pauseResult, error) {
	result := pauseResult{DryRun: p.dryRun, Changed: []string{}, Unchanged: []string{}, Paused: []string{}, Subscriptions: map[string][]string{}}
	before := make([][]string, len(tables))
	for i, table := range tables {
		var err error
		if before[i], err = table.Admin.PausedTopics(ctx); err != nil {
			return result, inTable(table, err)
		}
	}
	if p.everything {
		p.topics = union(before...)
	}
	change := tables[0].Admin.Resume
	if p.pause {
		change = tables[0].Admin.Pause
	}
	for _, topic := range p.topics {
		if !slices.ContainsFunc(before, func(paused []string) bool { return slices.Contains(paused, topic) != p.pause }) {
			result.Unchanged = append(result.Unchanged, topic)
			continue
		}
		if !p.dryRun {
			if err := change(ctx, topic); err != nil {
				return result, err
			}
		}
		result.Changed = append(result.Changed, topic)
	}
	for i, table := range tables {
		after := union(before[i], p.topics)
		if !p.pause {
			after = slices.DeleteFunc(after, func(topic string) bool { return slices.Contains(p.topics, topic) })
		}
		if result.Paused = union(result.Paused, after); table.Name != "" {
			result.Subscriptions[table.Name] = after
		}
	}
	return result, nil
}

// union returns the texts of all the lists, sorted and once each. It is never nil.
func union(lists ...[]string) []string {
	return append([]string{}, slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))...)
}

func (p *pausing) text(result pauseResult, subscription string) string {
	where := ""
	if subscription != "" {
		where = " " + whereText(subscription)
	}
	done, would, already := "Resumed", "Would resume", "was not paused"
	if p.pause {
		done, would, already = "Paused", "Would pause", "was already paused"
	}
	if p.dryRun {
		done = would
	}
	var text strings.Builder
	for _, topic := range result.Changed {
		fmt.Fprintf(&text, "%s %s%s.\n", done, display.Text(topic), where)
	}
	for _, topic := range result.Unchanged {
		fmt.Fprintf(&text, "%s %s%s.\n", display.Text(topic), already, where)
	}
	switch {
	case p.pause || p.dryRun:
	case len(result.Paused) > 0:
		fmt.Fprintf(&text, "Still paused%s: %s.\n", where, display.Text(strings.Join(result.Paused, ", ")))
	default:
		text.WriteString("No topic is paused" + where + ".\n")
	}
	return text.String()
}

// warnOfUnknownTopics catches a misspelling, which would otherwise look like a pause.
func (a *app) warnOfUnknownTopics(ctx context.Context, s session, topics []string) error {
	tables, err := s.tables(ctx, "")
	if err != nil {
		return err
	}
	for _, topic := range topics {
		req := evtoutbox.ListRequest{Filter: evtoutbox.Filter{Topic: topic}, Limit: 1}
		found, _, err := listTables(ctx, tables, req, func(inspect.Table, []evtoutbox.Record) error { return nil })
		if err != nil {
			return err
		}
		if found == 0 {
			fmt.Fprintf(a.stderr, "No stored message has the topic %s. Check its spelling: it is matched exactly, not as a pattern.\n", display.Text(topic))
		}
	}
	return nil
}

// warnOfOutboxPauses is for a subscription that was resumed alone, and so gets no new copies.
func (a *app) warnOfOutboxPauses(ctx context.Context, s session, topics []string) error {
	paused, err := s.admin.PausedTopics(ctx)
	for _, topic := range topics {
		if slices.Contains(paused, topic) {
			fmt.Fprintf(a.stderr, "%s is still paused in the outbox, so no new copies are made. %s resumes it for all.\n", display.Text(topic), s.command.of("resume", topic))
		}
	}
	return err
}
