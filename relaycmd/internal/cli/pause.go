package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evtoutbox/outbox/evtoutbox"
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

	// Paused has every topic that is paused afterwards, or would be.
	Paused []string `json:"paused_topics"`
}

func (a *app) pauseCommand() *cobra.Command {
	return a.pausingCommand(&pausing{pause: true}, &cobra.Command{
		Use:   "pause --store URL TOPIC…",
		Short: "Stop every relay from delivering a topic",
		Long: `Stop every relay from delivering a topic, until it is resumed. Messages in flight
finish, and producers go on enqueueing. A topic is matched exactly.`,
	})
}

func (a *app) resumeCommand() *cobra.Command {
	p := new(pausing)
	cmd := a.pausingCommand(p, &cobra.Command{Use: "resume --store URL (TOPIC… | --all)", Short: "Let a paused topic be delivered again"})
	cmd.Flags().BoolVar(&p.everything, "all", false, "every paused topic")
	return cmd
}

func (a *app) pausingCommand(p *pausing, cmd *cobra.Command) *cobra.Command {
	flags := a.storeFlagsOf(cmd)
	flags.StringArrayVar(&p.topics, "topic", nil, "a `TOPIC`, as other commands take it")
	flags.BoolVar(&p.dryRun, "dry-run", false, "say what would change, and change nothing")
	flags.BoolVar(&p.asJSON, "json", false, "print one JSON object")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch p.topics = slices.Compact(slices.Sorted(slices.Values(append(p.topics, args...)))); {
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
		return a.withSession(cmd, func(s session) error {
			result, err := p.apply(cmd.Context(), s.admin)
			switch {
			case err != nil:
				return err
			case p.asJSON:
				return display.WriteJSON(a.stdout, result)
			}
			if _, err = fmt.Fprint(a.stdout, p.text(result)); err == nil && p.pause {
				err = a.warnOfUnknownTopics(cmd.Context(), s.admin, p.topics)
			}
			return err
		})
	}
	return cmd
}

func (p *pausing) apply(ctx context.Context, admin *evtoutbox.Admin) (pauseResult, error) {
	result := pauseResult{DryRun: p.dryRun, Changed: []string{}, Unchanged: []string{}}
	paused, err := admin.PausedTopics(ctx)
	if err != nil {
		return result, err
	}
	if result.Paused = append([]string{}, paused...); p.everything {
		p.topics = paused
	}
	for _, topic := range p.topics {
		if slices.Contains(paused, topic) == p.pause {
			result.Unchanged = append(result.Unchanged, topic)
			continue
		}
		change := admin.Resume
		if result.Paused = slices.DeleteFunc(result.Paused, func(t string) bool { return t == topic }); p.pause {
			change, result.Paused = admin.Pause, append(result.Paused, topic)
		}
		if !p.dryRun {
			if err := change(ctx, topic); err != nil {
				return result, err
			}
		}
		result.Changed = append(result.Changed, topic)
	}
	slices.Sort(result.Paused)
	return result, nil
}

func (p *pausing) text(result pauseResult) string {
	done, would, already := "Resumed", "Would resume", "was not paused"
	if p.pause {
		done, would, already = "Paused", "Would pause", "was already paused"
	}
	if p.dryRun {
		done = would
	}
	var text strings.Builder
	for _, topic := range result.Changed {
		fmt.Fprintf(&text, "%s %s.\n", done, display.Text(topic))
	}
	for _, topic := range result.Unchanged {
		fmt.Fprintf(&text, "%s %s.\n", display.Text(topic), already)
	}
	switch {
	case p.pause || p.dryRun:
	case len(result.Paused) > 0:
		fmt.Fprintf(&text, "Still paused: %s.\n", display.Text(strings.Join(result.Paused, ", ")))
	default:
		text.WriteString("No topic is paused.\n")
	}
	return text.String()
}

// warnOfUnknownTopics catches a misspelling, which would otherwise look like a pause.
func (a *app) warnOfUnknownTopics(ctx context.Context, admin *evtoutbox.Admin, topics []string) error {
	for _, topic := range topics {
		page, err := admin.List(ctx, evtoutbox.ListRequest{Filter: evtoutbox.Filter{Topic: topic}, Limit: 1})
		if err != nil {
			return err
		}
		if len(page.Records) == 0 {
			fmt.Fprintf(a.stderr, "No stored message has the topic %s. Check its spelling: it is matched exactly, not as a pattern.\n", display.Text(topic))
		}
	}
	return nil
}
