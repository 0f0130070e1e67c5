package sqlite

import (
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// where returns the filter as a condition and its arguments. It names only the
// fields that are set, so that the planner can see which indexes serve.
func where(f evtoutbox.Filter) (condition string, args []any) {
	conditions := []string{"1"}
	add := func(set bool, condition string, values ...any) {
		if set {
			conditions, args = append(conditions, condition), append(args, values...)
		}
	}
	statuses := make([]string, len(f.Statuses))
	for i, status := range f.Statuses {
		statuses[i] = string(status)
	}
	add(len(f.IDs) > 0, "id IN (SELECT value FROM json_each(?))", jsonList(f.IDs))
	add(len(statuses) > 0, statusSQL+" IN (SELECT value FROM json_each(?))", jsonList(statuses))
	add(slices.Equal(statuses, []string{"abandoned"}), "state = 'abandoned'")
	add(f.Topic != "", "topic = ?", f.Topic)
	add(f.Key != "", "ordering_key = ?", f.Key)
	add(!f.Since.IsZero(), "created_at >= ?", unixMilliUp(f.Since))
	add(!f.Before.IsZero(), "created_at < ?", unixMilliUp(f.Before))
	add(f.ErrorContains != "", "instr(last_error, ?)", f.ErrorContains)
	add(f.InLine, "{is in line}")
	return strings.Join(conditions, " AND "), args
}

func unixMilliUp(t time.Time) int64 {
	return t.Add(time.Millisecond - 1).UnixMilli()
}
