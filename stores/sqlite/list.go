package sqlite

import (
	"context"
	"math"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

var listColumns = strings.Replace(messageColumns, "CAST(payload AS BLOB)", "NULL", 1) + "," + stateColumns

var highestID = strings.Repeat("\xff", 255)

// asGlob leaves only * special. LIKE would ignore case.
var asGlob = strings.NewReplacer("?", "[?]", "[", "[[]")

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
	where, args := whereSQL(req.Filter)
	return askByScan(ctx, s, "list messages", func(db *session) evtoutbox.Page {
		template := "SELECT " + listColumns + " FROM " + tableFor(req.Filter) + where + db.listCondition(req.Filter) + " AND " + position + " ORDER BY seq LIMIT ?"
		records, seqs := db.records(template, append(args, after, req.Limit+1)...)
		for i := range records {
			records[i].Payload = nil
		}
		return storekit.PageBySeq(records, seqs, req.Limit)
	})
}

// tableFor returns the table to read, with the index that the filter needs.
func tableFor(f evtoutbox.Filter) string {
	if f.IDPrefix != "" { // The planner would rather read every row in order of seq.
		return "{outbox} AS message INDEXED BY {id index}"
	}
	return "{outbox} AS message"
}

// whereSQL returns the filter as a WHERE clause, and its arguments. It names only the fields
// that are set, so that the planner can see which indexes serve.
func whereSQL(f evtoutbox.Filter) (where string, args []any) {
	conditions := []string{"1"}
	add := func(set bool, condition string, values ...any) {
		if set {
			conditions, args = append(conditions, condition), append(args, values...)
		}
	}
	add(len(f.IDs) > 0, "id IN (SELECT value FROM json_each(?))", jsonList(f.IDs))
	add(f.IDPrefix != "", "id BETWEEN ? AND ?", f.IDPrefix, f.IDPrefix+highestID)
	add(len(f.Statuses) > 0, statusSQL+" IN (SELECT value FROM json_each(?))", jsonList(f.Statuses))
	add(isOnlyAbandoned(f), "state = 'abandoned'")
	add(f.Topic != "", "topic = ?", f.Topic)
	add(f.TopicPattern != "", "topic GLOB ?", asGlob.Replace(f.TopicPattern))
	add(!storekit.Storable(f.TopicPattern), "0") // GLOB would stop at a NUL.
	add(f.Key != "", "ordering_key = ?", f.Key)
	add(!f.Since.IsZero(), "created_at >= ?", unixMilliUp(f.Since))
	add(!f.Before.IsZero(), "created_at < ?", unixMilliUp(f.Before))
	add(f.ErrorContains != "", "instr(last_error, ?)", f.ErrorContains)
	add(f.ErrorEquals != "", "last_error = ?", f.ErrorEquals)
	add(f.InLine, "{is in line}")
	return " WHERE " + strings.Join(conditions, " AND "), args
}

func unixMilliUp(t time.Time) int64 {
	return t.Add(time.Millisecond - 1).UnixMilli()
}
