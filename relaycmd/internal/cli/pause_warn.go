package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// ofTopics returns pause or resume for exactly these topics, or entries of the paused ones.
func (c commandLine) ofTopics(verb string, topics ...string) string {
	return "`" + inspect.Command{Name: verb, Flags: inspect.PauseArgs(topics...)}.Shell(c.place...) + "`"
}

// refuseEmptyPauses refuses a pattern that would seem to pause many topics, but would pause none.
func (p *pausing) refuseEmptyPauses(ctx context.Context, tables []inspect.Table, subscription string) error {
	pauser, ok := evtoutbox.As[evtoutbox.PatternPauser](p.Outbox)
	for _, entry := range p.entries(nil) {
		if pattern, isPattern := evtoutbox.PausedPattern(entry); isPattern && (!ok || !pauser.PausesPatterns()) {
			topics, err := storedTopics(ctx, tables, evtoutbox.Filter{TopicPattern: pattern})
			if err != nil {
				return err
			}
			if len(topics) > 0 {
				fmt.Fprintf(p.stderr, "This pauses the matching topics that were found among the stored messages, and no other: %s\n",
					p.command.with("--subscription", subscription).ofTopics("pause", topics...))
			}
			return connect.Misuse("this store cannot pause a pattern such as %s, so nothing was paused; name each topic", display.Text(pattern))
		}
	}
	for _, typed := range p.typed {
		if hint := inspect.WildcardHint(typed); hint != "" {
			if found, err := anyStored(ctx, tables, inspect.WithTopic(evtoutbox.Filter{}, typed)); err != nil {
				return err
			} else if !found {
				return connect.Misuse("nothing was paused. %s For a topic with exactly that name, give it as --exact-topic", display.Text(hint))
			}
		}
	}
	return nil
}

// warnOfPauses points out a topic that no stored message has, since it may be misspelled.
func (p *pausing) warnOfPauses(ctx context.Context, tables []inspect.Table) error {
	anyPattern := false
	for _, entry := range p.topics {
		filter := evtoutbox.Filter{Topic: entry}
		if pattern, ok := evtoutbox.PausedPattern(entry); ok {
			filter, anyPattern = evtoutbox.Filter{TopicPattern: pattern}, true
		}
		if p.asJSON {
			continue
		}
		if err := p.explainNoMatch(ctx, tables, filter); err != nil {
			return err
		}
	}
	if anyPattern { // Such a relay leaves no record, so there is no telling whether one runs.
		fmt.Fprintln(p.stderr, "A relay of the first release ignores a paused pattern. If one still runs, pause its topics by name too.")
	}
	return nil
}

// warnOfResumes says what is still held back, and fails if that is something that was asked for.
func (p *pausing) warnOfResumes(ctx context.Context, result pauseResult, subscription string) (err error) {
	var inOutbox, held, holders, known []string
	if subscription != "" { // A subscription that was resumed alone gets no new copies.
		if inOutbox, err = p.admin.PausedTopics(ctx); err != nil {
			return err
		}
	}
	for _, entry := range result.Paused {
		known = append(known, typedAs(entry))
	}
	for _, entry := range p.topics {
		topic := typedAs(entry)
		if by := evtoutbox.PausedBy(inOutbox, topic); len(by) > 0 {
			fmt.Fprintf(p.stderr, "%s is still paused in the outbox, so no new copies are made. %s resumes it for all.\n", display.Text(topic), p.command.ofTopics("resume", by...))
		}
		if by := evtoutbox.PausedBy(result.Paused, topic); len(by) > 0 {
			held, holders = append(held, topic), union(holders, by)
		} else if hint := topicHint(topic, known); slices.Contains(result.Unchanged, entry) && hint != "." {
			fmt.Fprintln(p.stderr, display.Text("Nothing that is paused matches "+topic+hint))
		}
	}
	if len(held) == 0 {
		return nil
	}
	return fmt.Errorf("%s is still held by %s; %s lifts that for all its topics", strings.Join(someOf(held), ", "),
		strings.Join(someOf(holders), ", "), p.command.with("--subscription", subscription).ofTopics("resume", holders...))
}
