package sqlite

import (
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

var listColumns = strings.Replace(messageColumns, "CAST(payload AS BLOB)", "NULL", 1) + "," + stateColumns

// List implements [evtoutbox.AdminStore].
func (s *table) List(ctx context.Context, req evtoutbox.ListRequest) (evtoutbox.Page, error) {
	after, err := storekit.SeqAfter(req)
	if err != nil {
		return evtoutbox.Page{}, err
	}
	position := "seq > ?"
	if req.After == "" {
		position, after = "seq >= ?", math.MinInt64 // Format 1 let an insert choose any seq.
	}
	condition, args := where(req.Filter)
	template := "SELECT " + listColumns + " FROM {outbox} AS message WHERE " + condition + " AND " + position + " ORDER BY seq LIMIT ?"
	return ask(ctx, s, "list messages", func(db *session) evtoutbox.Page {
		records, seqs := db.records(template, append(args, after, req.Limit+1)...)
		for i := range records {
			records[i].Payload = nil
		}
		return storekit.PageBySeq(records, seqs, req.Limit)
	})
}

// where returns the filter as a condition and its arguments. It names only the
// fields that are set, so that the planner can see which indexes serve.
func where(f evtoutbox.Filter) (condition string, args []any) {
	conditions := []string{"1"}
	add := func(set bool, condition string, values ...any) {
		if set {
			conditions, args = append(conditions, condition), append(args, values...)
		}
	}
	add(len(f.IDs) > 0, "id IN (SELECT value FROM json_each(?))", jsonList(f.IDs))
	add(len(f.Statuses) > 0, statusSQL+" IN (SELECT value FROM json_each(?))", jsonList(f.Statuses))
	add(slices.Equal(f.Statuses, []evtoutbox.Status{evtoutbox.StatusAbandoned}), "state = 'abandoned'")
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
