package postgres

import (
	"fmt"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// maxIDBytes is above the length of any ID.
const maxIDBytes = 512

// query gathers the arguments of a statement that is put together piece by piece.
type query struct{ args []any }

// arg returns the placeholder for a value.
func (q *query) arg(value any, sqlType string) string {
	q.args = append(q.args, value)
	return fmt.Sprintf("$%d::%s", len(q.args), sqlType)
}

// where returns the filter as a condition. It names only the fields that are set,
// so that the planner can see which indexes serve.
func (q *query) where(f evtoutbox.Filter) string {
	conditions := []string{"true"}
	add := func(set bool, condition string, value any, sqlType string) {
		if set {
			conditions = append(conditions, fmt.Sprintf(condition, q.arg(value, sqlType)))
		}
	}
	if !storekit.Storable(f.Topic) || !storekit.Storable(f.Key) || !storekit.Storable(f.ErrorContains) ||
		!storekit.Storable(f.TopicPattern) || !storekit.Storable(f.ErrorEquals) {
		return "false"
	}
	add(len(f.IDs) > 0, "id = ANY (%s)", storable(f.IDs), "text[]")
	add(len(f.Statuses) > 0, statusSQL+" = ANY (%s)", storable(column(f.Statuses, func(s evtoutbox.Status) string { return string(s) })), "text[]")
	if f.IDPrefix != "" {
		// The primary key is searched by as much of the prefix as is text.
		whole := f.IDPrefix
		for !storekit.Storable(whole) {
			whole = whole[:min(len(whole)-1, maxIDBytes)]
		}
		add(true, "starts_with(id, %s)", whole, "text")
		add(whole != f.IDPrefix, "position(%s IN convert_to(id, {encoding})) = 1", []byte(f.IDPrefix), "bytea")
	}
	add(f.Topic != "", "topic = %s", f.Topic, "text")
	add(f.TopicPattern != "", "topic LIKE %s", asLikePattern.Replace(f.TopicPattern), "text")
	add(f.Key != "", "ordering_key = %s", f.Key, "text")
	// PostgreSQL keeps microseconds, and would round a bound down.
	add(!f.Since.IsZero(), "created_at > %s", f.Since.Add(-1), "timestamptz")
	add(!f.Before.IsZero(), "created_at <= %s", f.Before.Add(-1), "timestamptz")
	add(f.ErrorContains != "", "strpos(last_error, %s) > 0", f.ErrorContains, "text")
	add(f.ErrorEquals != "", "last_error = %s", f.ErrorEquals, "text")
	if f.InLine {
		conditions = append(conditions, "{is in line}")
	}
	return strings.Join(conditions, " AND ")
}

// A part is a set of rows that indexes lead to. The parts do not overlap, and
// together they are the whole table.
const (
	abandonedPart = "{has outcome} AND {outcome} = 'abandoned'"
	publishedPart = "{has outcome} AND {outcome} = 'published'"
	failedPart    = "{has outcome} AND {outcome} = 'retrying'"
	freshPart     = "({is ready} OR {is timed} OR state = 'parked' OR state = 'shelved') AND retry_at IS NULL"
)

// partsFor returns the parts that the filter may find rows in.
func partsFor(f evtoutbox.Filter) (parts []string) {
	add := func(part string, statuses ...evtoutbox.Status) {
		if len(f.Statuses) == 0 || slices.ContainsFunc(statuses, func(s evtoutbox.Status) bool { return slices.Contains(f.Statuses, s) }) {
			parts = append(parts, part)
		}
	}
	add(abandonedPart, evtoutbox.StatusAbandoned)
	add(publishedPart, evtoutbox.StatusPublished)
	add(failedPart, evtoutbox.StatusRetrying, evtoutbox.StatusProcessing)
	add(freshPart, evtoutbox.StatusPending, evtoutbox.StatusScheduled, evtoutbox.StatusProcessing)
	return parts
}
