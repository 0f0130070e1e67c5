package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
)

// storedTopics returns the topics of what the filter picks, sorted. It has at most the 1,000 commonest of each table.
func storedTopics(ctx context.Context, tables []inspect.Table, filter evtoutbox.Filter) (topics []string, _ error) {
	for _, table := range tables {
		groups, err := table.Admin.Summarize(ctx, evtoutbox.SummarizeRequest{Filter: filter, By: evtoutbox.GroupByTopic, Limit: largestPage, Estimate: true})
		if err != nil {
			return nil, inTable(table, err)
		}
		for _, group := range groups {
			topics = append(topics, group.Value)
		}
	}
	return union(topics), nil
}

func anyStored(ctx context.Context, tables []inspect.Table, filter evtoutbox.Filter) (bool, error) {
	found, _, err := listTables(ctx, tables, evtoutbox.ListRequest{Filter: filter, Limit: 1}, func(inspect.Table, []evtoutbox.Record) error { return nil })
	return found > 0, err
}

// someOf shortens a list of topics for a sentence.
func someOf(topics []string) (shown []string) {
	const most = 10
	for _, topic := range topics[:min(len(topics), most)] {
		shown = append(shown, display.Text(topic))
	}
	if len(topics) > most {
		shown = append(shown, "and more")
	}
	return shown
}

// explainNoMatch follows a filter that picked nothing, and says so if its topic is the cause.
func (a *app) explainNoMatch(ctx context.Context, tables []inspect.Table, filter evtoutbox.Filter) error {
	if strings.Contains(filter.Key+filter.ErrorContains, "*") {
		fmt.Fprintln(a.stderr, "In a key or an error's text, a * is not a wildcard.")
	}
	typed := cmp.Or(filter.Topic, filter.TopicPattern)
	if typed == "" {
		return nil
	}
	if found, err := anyStored(ctx, tables, evtoutbox.Filter{Topic: filter.Topic, TopicPattern: filter.TopicPattern}); found || err != nil {
		return err
	}
	known, err := storedTopics(ctx, tables, evtoutbox.Filter{})
	if err != nil {
		return err
	}
	what := "the topic "
	if filter.TopicPattern != "" {
		what = "a topic that matches "
	}
	_, err = fmt.Fprintln(a.stderr, display.Text("No stored message has "+what+typed+topicHint(typed, known)))
	return err
}

// topicHint ends a sentence about a topic or pattern that is none of the known ones.
func topicHint(typed string, known []string) string {
	if hint := inspect.WildcardHint(typed); hint != "" {
		return ". " + hint
	}
	if prefix, rest, starred := strings.Cut(typed, "*"); starred && rest == "" && prefix != "" {
		// A pattern such as oders.* is nearest to another pattern.
		end := prefix[len(prefix)-1:]
		for _, topic := range known {
			if parts := strings.SplitAfter(topic, end); len(parts) > strings.Count(prefix, end) {
				known = append(slices.Clip(known), strings.Join(parts[:strings.Count(prefix, end)], "")+"*")
			}
		}
	}
	return cmp.Or(spelling.Hint(typed, slices.DeleteFunc(union(known), func(topic string) bool { return topic == typed })), ".")
}

// refuseUnclearStar refuses a * in --topic that may not be meant as a wildcard. In the first release it
// was not one, so an old script must not start to change other topics, above all with --yes.
func (r *repair) refuseUnclearStar(ctx context.Context, typed string) error {
	if !strings.Contains(typed, "*") {
		return nil
	}
	literal := r.filter
	literal.Topic, literal.TopicPattern = typed, ""
	found, err := anyStored(ctx, r.scope, literal)
	word := inspect.ShellWord(display.Text(typed))
	choice := fmt.Sprintf("in place of --topic, give --topic-pattern %s for every topic that matches, or --exact-topic %[1]s for that one alone", word)
	switch {
	case err != nil:
		return err
	case found:
		return connect.Misuse("some messages have exactly the topic %s, so nothing was changed; %s", word, choice)
	case r.deletes && r.approved && !r.dryRun:
		return connect.Misuse("--yes deletes without showing which topics %s covers, so nothing was deleted; %s", word, choice)
	}
	return nil
}
