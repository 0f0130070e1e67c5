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

// summarizeSQL takes the value to group by, and matchingSQL.
const summarizeSQL = `
SELECT value, json_group_object(status, messages),
       coalesce(max(waited) FILTER (WHERE status IN ('pending', 'processing', 'retrying')), 0)
FROM (
    SELECT %s AS value, ` + statusSQL + ` AS status, count(*) AS messages,
           max({now} - CAST(min(max(created_at, coalesce(deliver_after, created_at), 0)) AS INTEGER), 0) AS waited
    FROM %s
    GROUP BY 1, 2
)
GROUP BY value
ORDER BY sum(messages) DESC, value
LIMIT ?`

// Summarize implements [evtoutbox.AdminStore]. It never estimates.
func (s *table) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	value, known := groupValues[req.By]
	if !known {
		return nil, fmt.Errorf("%w: cannot group by %.64q", evtoutbox.ErrInvalidRequest, req.By)
	}
	matching, args := matchingSQL(req.Filter)
	return askAtLength(ctx, s, "count messages", func(db *session) (groups []evtoutbox.Group) {
		var (
			group    evtoutbox.Group
			byStatus []byte
			waited   int64
		)
		for range db.rows(fmt.Sprintf(summarizeSQL, value, matching), append(args, req.Limit), &group.Value, &byStatus, &waited) {
			group.Counts = evtoutbox.Counts{OldestUndelivered: time.Duration(waited) * time.Millisecond}
			db.fail(json.Unmarshal(byStatus, &group.ByStatus))
			groups = append(groups, group)
		}
		return storekit.Narrowed(req, groups)
	})
}
