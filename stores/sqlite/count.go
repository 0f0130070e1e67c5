package sqlite

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Count implements [evtoutbox.Counter]. It reads the whole table.
func (s *table) Count(ctx context.Context) (evtoutbox.Counts, error) {
	return storekit.CountAll(ctx, s)
}

var groupValues = map[evtoutbox.Grouping]string{
	"":                     "''",
	evtoutbox.GroupByTopic: "topic",
	evtoutbox.GroupByKey:   "coalesce(ordering_key, '')",
	evtoutbox.GroupByError: "coalesce(last_error, '')",
}

// summarizeSQL takes the value to group by, the number of messages that a row stands for, and the rows to read.
const summarizeSQL = `
SELECT value, json_group_object(status, messages), max(sampled),
       coalesce(max(waited) FILTER (WHERE status IN ('pending', 'processing', 'retrying')), 0)
FROM (
    SELECT %s AS value, ` + statusSQL + ` AS status, sum(%s) AS messages, sum(%[2]s) > count(*) AS sampled,
           max({now} - CAST(min(max(created_at, coalesce(deliver_after, created_at), 0)) AS INTEGER), 0) AS waited
    FROM %[3]s
    GROUP BY 1, 2
)
GROUP BY value
ORDER BY sum(messages) DESC, value
LIMIT ?`

// Summarize implements [evtoutbox.AdminStore]. An estimate samples only the retained
// messages, and only if the filter has nothing but statuses.
func (s *table) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	value, known := groupValues[req.By]
	if !known {
		return nil, fmt.Errorf("%w: cannot group by %.64q", evtoutbox.ErrInvalidRequest, req.By)
	}
	return askByScan(ctx, s, "count messages", func(db *session) (groups []evtoutbox.Group) {
		weight, from := "1", tableFor(req.Filter)
		where, args := whereSQL(req.Filter)
		if rows, rowsArgs := db.weightedRows(req); rows != "" {
			weight, from, args = "weight", "("+rows+")", append(rowsArgs, args...)
		}
		var (
			group    evtoutbox.Group
			byStatus []byte
			sampled  bool
			waited   int64
		)
		for range db.rows(fmt.Sprintf(summarizeSQL, value, weight, from+where), append(args, req.Limit), &group.Value, &byStatus, &sampled, &waited) {
			group.Counts = evtoutbox.Counts{Estimated: sampled, OldestUndelivered: time.Duration(waited) * time.Millisecond}
			db.fail(json.Unmarshal(byStatus, &group.ByStatus))
			groups = append(groups, group)
		}
		return storekit.Narrowed(req, groups)
	})
}
