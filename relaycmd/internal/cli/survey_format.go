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

const estimateNote = "~ marks an estimate from a sample; --exact counts every message.\n"

// object holds only numbers, unless they are estimates, there are subscriptions, or details are asked for.
func (s survey) object(details bool) object {
	whole, subscriptions := countsObject(s.total), []object{}
	for _, table := range s.tables {
		own := countsObject(table.total)
		if details {
			own["paused_topics"] = union(table.paused)
		}
		if table.Name != "" {
			own["name"], own["topic"] = table.Name, table.Topic
			subscriptions = append(subscriptions, own)
			whole["subscriptions"] = subscriptions
		} else if s.named {
			whole["outbox"] = own
		}
	}
	if details {
		s.addDetails(whole)
		s.addDiagnosis(whole)
	}
	return whole
}

func (s survey) addDetails(whole object) {
	topics, blocked, errors, retries, moreBlocked := []object{}, []object{}, []object{}, []object{}, false
	for _, group := range s.topics() {
		topic := countsObject(group.Counts)
		topic["topic"] = group.Value
		topics = append(topics, topic)
	}
	for _, table := range s.tables {
		named := func(entry object) object {
			if table.Name != "" {
				entry["subscription"] = table.Name
			}
			return entry
		}
		moreBlocked = moreBlocked || table.MoreBlocked
		for _, b := range table.Blocked {
			blocked = append(blocked, named(object{"key": b.Head.Key, "blocked_by": jsonOf(table.Name, b.Head), "waiting": b.Waiting, "more_waiting": b.More}))
		}
		for _, group := range table.errors {
			errors = append(errors, named(errorObject(group)))
		}
		for _, group := range table.retries {
			entry := named(errorObject(group.Group))
			if group.oldest != nil {
				entry["oldest_id"], entry["oldest_retry_at"] = group.oldest.ID, jsonTime(group.oldest.RetryAt)
			}
			retries = append(retries, entry)
		}
	}
	whole["topics"], whole["paused_topics"], whole["retrying_by_error"] = topics, s.paused(), retries
	whole["blocked_keys"], whole["more_blocked_keys"], whole["abandoned_by_error"] = blocked, moreBlocked, errors
}

// errorObject has the digest that --error-digest takes.
func errorObject(group evtoutbox.Group) object {
	return object{"error": group.Value, "error_digest": evtoutbox.ErrorDigest(group.Value), "count": sum(group.Counts)}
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

	sections := []string{
		s.findingsText(), s.relaysText(), totals.String(),
		s.subscriptionsText(), s.topicsText(), s.pausedText(), s.blockedText(), s.retriesText(), s.errorsText(),
	}
	if s.total.Estimated {
		sections = append(sections, estimateNote)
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

func countHeadings(first string) []any {
	cells := []any{first}
	for _, status := range statuses {
		cells = append(cells, strings.ToUpper(string(status)))
	}
	return append(cells, "OLDEST")
}

func countCells(first string, counts evtoutbox.Counts) []any {
	cells := []any{first}
	for _, status := range statuses {
		cells = append(cells, countText(counts, status))
	}
	return append(cells, display.Age(counts.OldestUndelivered))
}

func (s survey) subscriptionsText() string {
	if !s.named {
		return ""
	}
	var table display.Table
	table.Row(append(countHeadings("SUBSCRIPTION"), "GETS")...)
	for _, t := range s.tables {
		table.Row(append(countCells(cmp.Or(t.Name, outboxCell), t.total), t.Topic)...)
	}
	return table.String()
}

// topicsText puts the topics in trouble first, so that a small one is not cut off.
func (s survey) topicsText() string {
	topics := s.topics()
	if len(topics) == 0 {
		return ""
	}
	slices.SortStableFunc(topics, func(a, b evtoutbox.Group) int { return worstFirst(a.Counts, b.Counts) })
	var table display.Table
	table.Row(countHeadings("TOPIC")...)
	for _, topic := range topics[:min(len(topics), shownTopics)] {
		table.Row(countCells(topic.Value, topic.Counts)...)
	}
	if len(topics) > shownTopics {
		return table.String() + "There are more topics; pick one with --topic, or see --json --details.\n"
	}
	return table.String()
}

func (s survey) pausedText() string {
	var text strings.Builder
	for _, t := range s.tables {
		where := ""
		if s.named {
			where = " " + whereText(t.Name)
		}
		if len(t.paused) > 0 {
			fmt.Fprintf(&text, "Paused topics%s: %s\n", where, display.Text(strings.Join(t.paused, ", ")))
		}
	}
	return text.String()
}

// rowsText is one table with the rows that each part of the survey adds. Without any it is empty.
func (s survey) rowsText(headings []any, add func(t tableSurvey, row func(...any))) string {
	table, empty := subscriptionTable{named: s.named}, true
	table.headings(headings...)
	for _, t := range s.tables {
		add(t, func(cells ...any) {
			table.row(t.Name, cells...)
			empty = false
		})
	}
	if empty {
		return ""
	}
	return table.String()
}

func (s survey) blockedText() string {
	text := s.rowsText([]any{"BLOCKED KEY", "WAITING", "BEHIND", "STATUS", "LAST ERROR"}, func(t tableSurvey, row func(...any)) {
		for _, b := range t.Blocked {
			waiting := strconv.Itoa(b.Waiting)
			if b.More {
				waiting += "+"
			}
			state := string(b.Head.Status)
			if !b.Head.RetryAt.IsZero() {
				state += ", due " + dueText(b.Head.RetryAt)
			}
			row(b.Head.Key, waiting, b.Head.ID, state, display.Clip(b.Head.LastError, errorWidth))
		}
	})
	if text != "" && slices.ContainsFunc(s.tables, func(t tableSurvey) bool { return t.MoreBlocked }) {
		text += "There are more; see " + s.command.of("list --status abandoned,retrying") + ".\n"
	}
	return text
}

func (s survey) retriesText() string {
	text := s.rowsText([]any{"RETRYING", "OLDEST", "DUE", "ERROR"}, func(t tableSurvey, row func(...any)) {
		for _, group := range t.retries {
			id, due := "-", "-"
			if group.oldest != nil {
				id, due = group.oldest.ID, dueText(group.oldest.RetryAt)
			}
			row(countText(group.Counts, evtoutbox.StatusRetrying), id, due, display.Clip(group.Value, 4*errorWidth))
		}
	})
	if text != "" {
		text += s.command.of("retry --status retrying") + " ends their wait.\n"
	}
	return text
}

func (s survey) errorsText() string {
	return s.rowsText([]any{"ABANDONED", "ERROR"}, func(t tableSurvey, row func(...any)) {
		rest := t.total.ByStatus[evtoutbox.StatusAbandoned]
		for _, group := range t.errors {
			row(sum(group.Counts), display.Clip(group.Value, 2*errorWidth))
			rest -= sum(group.Counts)
		}
		if len(t.errors) == shownErrors && rest > 0 {
			row(rest, "(other errors; count those that share some text with --error)")
		}
	})
}
