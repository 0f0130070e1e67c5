package mysql

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Lookup implements [evtoutbox.Store].
func (t *table) Lookup(ctx context.Context, ids ...string) ([]evtoutbox.Record, error) {
	return read(ctx, t, "look up", func(s *session) []evtoutbox.Record {
		return storekit.InOrderOf(ids, each(s.fetch(withPayload, ids, ""), row.record))
	})
}

const statusSQL = `CASE WHEN lane = ` + lanePublished + ` THEN 'published' WHEN lane = ` + laneAbandoned + ` THEN 'abandoned'
WHEN claim <> 0 THEN 'processing' WHEN retry_at IS NOT NULL THEN 'retrying' WHEN deliver_after > ` + nowSQL + ` THEN 'scheduled' ELSE 'pending' END`

// statusLanes lets the server use the index to find a rare status.
var statusLanes = map[evtoutbox.Status]string{
	evtoutbox.StatusPublished: "= " + lanePublished, evtoutbox.StatusAbandoned: "= " + laneAbandoned, evtoutbox.StatusScheduled: "= " + laneWaiting,
}

// filterSQL is the condition for all of a filter but its IDs.
func filterSQL(f evtoutbox.Filter) string {
	conditions := []string{"TRUE"}
	add := func(applies bool, condition string) {
		if applies {
			conditions = append(conditions, condition)
		}
	}
	// The column has whole microseconds, and only the years from 1 to 9999.
	createdBefore := func(t time.Time) string {
		if t = t.Add(time.Microsecond - 1).Truncate(time.Microsecond).UTC(); t.Year() < 1000 || t.Year() > 9999 {
			return fmt.Sprint(t.Year() > 9999)
		}
		return "(created_at < " + timeLiteral(t) + ")"
	}
	add(len(f.Statuses) > 0, "("+strings.Join(each(f.Statuses, func(status evtoutbox.Status) string {
		if status == evtoutbox.StatusPublished || status == evtoutbox.StatusAbandoned { // The index alone can tell.
			return "lane " + statusLanes[status]
		}
		return "lane " + cmp.Or(statusLanes[status], "< "+laneAbandoned) + " AND " + statusSQL + " = BINARY " + literal(string(status))
	}), " OR ")+")")
	add(f.IDPrefix != "", prefixSQL("id", f.IDPrefix))
	add(f.Topic != "", "topic = "+literal(f.Topic))
	add(f.TopicPattern != "", patternSQL("topic", evtoutbox.TopicPattern{Pattern: f.TopicPattern}))
	add(f.Key != "", "ordering_key = "+literal(f.Key))
	add(f.Key != "" && f.InLine, "line = "+literal(f.Key))
	add(f.InLine, "line IS NOT NULL")
	add(!f.Since.IsZero(), "NOT "+createdBefore(f.Since))
	add(!f.Before.IsZero(), createdBefore(f.Before))
	add(f.ErrorContains != "", "LOCATE("+literal(f.ErrorContains)+", last_error) > 0")
	add(f.ErrorEquals != "", "last_error = "+literal(f.ErrorEquals))
	return strings.Join(conditions, " AND ")
}

// named returns the messages that a filter with IDs picks, in the order of writing.
func (s *session) named(f evtoutbox.Filter, after int64) []row {
	rows := s.fetch(noPayload, f.IDs, "")
	f.IDs = nil
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.Seq, b.Seq) })
	return slices.DeleteFunc(rows, func(r row) bool { return r.Seq <= after || !f.Matches(r.record()) })
}

// List implements [evtoutbox.AdminStore].
func (t *table) List(ctx context.Context, req evtoutbox.ListRequest) (evtoutbox.Page, error) {
	after, err := storekit.SeqAfter(req)
	if err != nil {
		return evtoutbox.Page{}, err
	}
	return read(ctx, t, "list", func(s *session) evtoutbox.Page {
		rows, from := s.named(req.Filter, after), s.rows
		if req.Filter.IDPrefix != "" {
			from = s.by("PRIMARY")
		}
		where, limit := fmt.Sprintf(" WHERE seq > %d AND %s", after, filterSQL(req.Filter)), fmt.Sprint(" ORDER BY seq LIMIT ", max(req.Limit, 0)+1)
		switch f := req.Filter; {
		case len(f.IDs) > 0:
		case f.IDPrefix == "" && f.Key == "" && slices.Equal(f.Statuses, []evtoutbox.Status{evtoutbox.StatusAbandoned}):
			// Sorting the lane's entries is quicker than reading past all the retained messages.
			rows = s.rowsFrom(noPayload, "(SELECT id AS listed FROM "+s.by("lanes")+where+limit+") AS page STRAIGHT_JOIN "+s.by("PRIMARY")+" ON id = listed ORDER BY seq")
		default:
			rows = s.rowsFrom(noPayload, from+where+limit)
		}
		return storekit.PageBySeq(each(rows, row.record), each(rows, func(r row) int64 { return r.Seq }), req.Limit)
	})
}
