package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/bridge"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// pausing is one run of pause or resume.
type pausing struct {
	*app
	session

	pause, everything, dryRun, asJSON bool

	// A * is a wildcard in typed, and not in exact. topics has the entries of the paused list that they select.
	typed, exact, topics []string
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
	})
}

func (a *app) resumeCommand() *cobra.Command {
	p := new(pausing)
	cmd := a.pausingCommand(p, &cobra.Command{
		Use:   "resume --store URL (TOPIC… | --all)",
		Short: "Let a paused topic be delivered again",
	})
	cmd.Flags().BoolVar(&p.everything, "all", false, "resume every paused topic")
	return cmd
}

func (a *app) pausingCommand(p *pausing, cmd *cobra.Command) *cobra.Command {
	flags := a.tableFlagsOf(cmd)
	flags.StringArrayVar(&p.typed, "topic", nil, "a `TOPIC`, as in the arguments; use this flag for a topic that begins with a dash")
	flags.StringArrayVar(&p.exact, "exact-topic", nil, "a `TOPIC` in which * is not a wildcard")
	flags.BoolVar(&p.dryRun, "dry-run", false, "say what would change, and change nothing")
	flags.BoolVar(&p.asJSON, "json", false, "print one JSON object")
	// Args runs before variables are applied. They must not add to the topics that the user named.
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if selectors := []string{"topic", "exact-topic", "all"}; len(args) > 0 || slices.ContainsFunc(selectors, flags.Changed) {
			for _, name := range selectors {
				config.OmitVariable(flags, name)
			}
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		p.typed, p.exact = union(p.typed, args), union(p.exact)
		switch given := union(p.typed, p.exact); {
		case len(given) == 0 && !p.everything:
			return connect.Misuse("say which topic to %s; `evtoutbox status` lists them", cmd.Name())
		case len(given) > 0 && p.everything:
			return connect.Misuse("give topics or --all, not both")
		}
		for _, topic := range union(p.typed, p.exact) {
			if err := (evtoutbox.Message{ID: "any", Topic: topic}).Validate(); err != nil {
				return connect.Misuse("no message can have the topic %.255q; give it exactly as it is stored", topic)
			}
		}
		return a.withTables(cmd, func(s session, tables []inspect.Table) error {
			p.app, p.session = a, s
			return p.run(cmd.Context(), tables)
		})
	}
	return cmd
}

func (p *pausing) run(ctx context.Context, tables []inspect.Table) error {
	// A subscription's topics are in the outbox too, until they are copied.
	everyTable, err := p.tables(ctx, "")
	if err == nil && p.pause {
		err = p.refuseEmptyPauses(ctx, everyTable, tables[0].Name)
	}
	if err != nil {
		return err
	}
	result, err := p.apply(ctx, tables)
	switch {
	case err != nil:
		return err
	case p.asJSON:
		err = display.WriteJSON(p.stdout, result)
	default:
		_, err = fmt.Fprint(p.stdout, p.text(result, tables[0].Name))
	}
	switch {
	case err != nil:
		return err
	case p.pause:
		return p.warnOfPauses(ctx, everyTable)
	}
	return p.warnOfResumes(ctx, result, tables[0].Name)
}

// entries returns what to add to the paused topics, or to take off them.
func (p *pausing) entries(paused []string) []string {
	if p.everything {
		return paused
	}
	entries := slices.Clone(p.exact)
	for _, typed := range p.typed {
		if _, isEntry := evtoutbox.PausedPattern(typed); isEntry || !strings.Contains(typed, "*") {
			entries = append(entries, typed)
			continue
		}
		// If a pattern matches the text of a paused pattern, it matches all of that pattern's topics.
		covered := slices.DeleteFunc(slices.Clone(paused), func(entry string) bool {
			return !evtoutbox.TopicPattern{Pattern: typed}.Matches(typedAs(entry))
		})
		if p.pause || len(covered) == 0 {
			covered = []string{bridge.PausedPatternPrefix + typed}
		}
		entries = append(entries, covered...)
	}
	return union(entries)
}

// typedAs returns the topic or pattern of one of the paused topics.
func typedAs(entry string) string {
	if pattern, ok := evtoutbox.PausedPattern(entry); ok {
		return pattern
	}
	return entry
}

func (p *pausing) change(ctx context.Context, admin *evtoutbox.Admin, entry string) error {
	switch pattern, isPattern := evtoutbox.PausedPattern(entry); {
	case p.dryRun:
		return nil
	case !p.pause:
		return admin.Resume(ctx, entry)
	case isPattern:
		return admin.PausePattern(ctx, pattern)
	}
	return admin.Pause(ctx, entry)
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
	p.topics = p.entries(union(before...))
	for _, topic := range p.topics {
		if !slices.ContainsFunc(before, func(paused []string) bool { return slices.Contains(paused, topic) != p.pause }) {
			result.Unchanged = append(result.Unchanged, topic)
			continue
		}
		if err := p.change(ctx, tables[0].Admin, topic); err != nil {
			return result, err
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
		if pattern, ok := evtoutbox.PausedPattern(topic); ok {
			topic = "every topic that matches " + pattern
		}
		fmt.Fprintf(&text, "%s %s%s.\n", done, display.Text(topic), where)
	}
	for _, topic := range result.Unchanged {
		if p.pause || len(evtoutbox.PausedBy(result.Paused, typedAs(topic))) == 0 {
			fmt.Fprintf(&text, "%s %s%s.\n", display.Text(typedAs(topic)), already, where)
		}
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
