package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

const shownTopics = 20

type object = map[string]any

// object holds only numbers, unless they are estimates or details are asked for.
func (s survey) object(details bool) object {
	whole := countsObject(s.total)
	if !details {
		return whole
	}
	topics, blocked, errors := []object{}, []object{}, []object{}
	for _, group := range s.topics {
		topic := countsObject(group.Counts)
		topic["topic"] = group.Value
		topics = append(topics, topic)
	}
	for _, b := range s.Blocked {
		blocked = append(blocked, object{"key": b.Head.Key, "blocked_by": jsonOf(b.Head), "waiting": b.Waiting, "more_waiting": b.More})
	}
	for _, group := range s.errors {
		errors = append(errors, object{"error": group.Value, "count": sum(group.Counts)})
	}
	retries := []object{}
	for _, group := range s.retries {
		entry := object{"error": group.Value, "count": sum(group.Counts)}
		if group.oldest != nil {
			entry["oldest_id"], entry["oldest_retry_at"] = group.oldest.ID, jsonTime(group.oldest.RetryAt)
		}
		retries = append(retries, entry)
	}
	whole["retrying_by_error"] = retries
	whole["topics"], whole["paused_topics"] = topics, append([]string{}, s.paused...)
	whole["blocked_keys"], whole["more_blocked_keys"], whole["abandoned_by_error"] = blocked, s.MoreBlocked, errors
	return whole
}

func countsObject(counts evtoutbox.Counts) object {
	o := object{"oldest_undelivered_seconds": float64(counts.OldestUndelivered.Milliseconds()) / 1000}
	for _, status := range statuses {
		o[string(status)] = counts.ByStatus[status]
	}
	if counts.Estimated {
		o["estimated"] = true
	}
	return o
}

func (s survey) text() string {
	var totals strings.Builder
	for _, status := range statuses {
		fmt.Fprintf(&totals, "%-18s %10s\n", status, countText(s.total, status))
	}
	fmt.Fprintf(&totals, "\n%-18s %10s\n", "oldest undelivered", display.Age(s.total.OldestUndelivered))

	sections := []string{totals.String(), s.topicsText(), "", s.blockedText(), s.retriesText(), s.errorsText(), ""}
	if len(s.paused) > 0 {
		sections[2] = "Paused topics: " + display.Text(strings.Join(s.paused, ", ")) + "\n"
	}
	if s.total.Estimated {
		sections[6] = "~ marks an estimate from a sample; --exact counts every message.\n"
	}
	return strings.Join(slices.DeleteFunc(sections, func(section string) bool { return section == "" }), "\n")
}

func countText(counts evtoutbox.Counts, status evtoutbox.Status) string {
	text := strconv.Itoa(counts.ByStatus[status])
	if inspect.IsEstimate(counts, status) {
		return "~" + text
	}
	return text
}

// topicsText puts the topics in trouble first, so that a small one is not cut off.
func (s survey) topicsText() string {
	if len(s.topics) == 0 {
		return ""
	}
	topics := slices.SortedStableFunc(slices.Values(s.topics), func(a, b evtoutbox.Group) int {
		return cmp.Or(
			cmp.Compare(b.ByStatus[evtoutbox.StatusAbandoned], a.ByStatus[evtoutbox.StatusAbandoned]),
			cmp.Compare(b.OldestUndelivered, a.OldestUndelivered))
	})
	var table display.Table
	heading := []any{"TOPIC"}
	for _, status := range statuses {
		heading = append(heading, strings.ToUpper(string(status)))
	}
	table.Row(append(heading, "OLDEST")...)
	for _, topic := range topics[:min(len(topics), shownTopics)] {
		row := []any{topic.Value}
		for _, status := range statuses {
			row = append(row, countText(topic.Counts, status))
		}
		table.Row(append(row, display.Age(topic.OldestUndelivered))...)
	}
	if len(topics) > shownTopics {
		return table.String() + "There are more topics; pick one with --topic, or see --json --details.\n"
	}
	return table.String()
}

func (s survey) blockedText() string {
	if len(s.Blocked) == 0 {
		return ""
	}
	var table display.Table
	table.Row("BLOCKED KEY", "WAITING", "BEHIND", "STATUS", "LAST ERROR")
	for _, b := range s.Blocked {
		waiting := strconv.Itoa(b.Waiting)
		if b.More {
			waiting += "+"
		}
		state := string(b.Head.Status)
		if !b.Head.RetryAt.IsZero() {
			state += ", due " + dueText(b.Head.RetryAt)
		}
		table.Row(b.Head.Key, waiting, b.Head.ID, state, display.Clip(b.Head.LastError, errorWidth))
	}
	if s.MoreBlocked {
		return table.String() + "There are more; see `evtoutbox list --status abandoned,retrying`.\n"
	}
	return table.String()
}

func (s survey) retriesText() string {
	if len(s.retries) == 0 {
		return ""
	}
	var table display.Table
	table.Row("RETRYING", "OLDEST", "DUE", "ERROR")
	for _, group := range s.retries {
		id, due := "-", "-"
		if group.oldest != nil {
			id, due = group.oldest.ID, dueText(group.oldest.RetryAt)
		}
		table.Row(countText(group.Counts, evtoutbox.StatusRetrying), id, due, display.Clip(group.Value, 4*errorWidth))
	}
	return table.String() + "`evtoutbox retry ID` ends a message's wait.\n"
}

func (s survey) errorsText() string {
	if len(s.errors) == 0 {
		return ""
	}
	var table display.Table
	table.Row("ABANDONED", "ERROR")
	rest := s.total.ByStatus[evtoutbox.StatusAbandoned]
	for _, group := range s.errors {
		table.Row(sum(group.Counts), display.Clip(group.Value, 2*errorWidth))
		rest -= sum(group.Counts)
	}
	if len(s.errors) == shownErrors && rest > 0 {
		table.Row(rest, "(other errors; count those that share some text with --error)")
	}
	return table.String()
}
