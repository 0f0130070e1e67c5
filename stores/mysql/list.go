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

// statusLanes lets the server find a rare status by the index.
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
		if len(req.Filter.IDs) == 0 {
			rows = s.rowsFrom(noPayload, fmt.Sprintf("%s WHERE seq > %d AND %s ORDER BY seq LIMIT %d", from, after, filterSQL(req.Filter), max(req.Limit, 0)+1))
		}
		return storekit.PageBySeq(each(rows, row.record), each(rows, func(r row) int64 { return r.Seq }), req.Limit)
	})
}

var (
	groupColumns = map[evtoutbox.Grouping]string{
		"": "x''", evtoutbox.GroupByTopic: "topic", evtoutbox.GroupByKey: "COALESCE(ordering_key, x'')", evtoutbox.GroupByError: "COALESCE(last_error, x'')",
	}
	statuses = [...]evtoutbox.Status{
		evtoutbox.StatusPending, evtoutbox.StatusScheduled, evtoutbox.StatusProcessing, evtoutbox.StatusRetrying, evtoutbox.StatusAbandoned, evtoutbox.StatusPublished,
	}
)

type tally struct {
	value  string
	waited int64
	counts [len(statuses)]int
}

func (t *tally) fields() []any {
	fields := []any{&t.value, &t.waited}
	for i := range t.counts {
		fields = append(fields, &t.counts[i])
	}
	return fields
}

func (t tally) group() evtoutbox.Group {
	counts := evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{}, OldestUndelivered: time.Duration(max(t.waited, 0)) * time.Microsecond}
	for i, count := range t.counts {
		if count > 0 {
			counts.ByStatus[statuses[i]] = count
		}
	}
	return evtoutbox.Group{Value: t.value, Counts: counts}
}

const (
	// These count the statuses in their order, and cost less than statusSQL for each.
	unowned  = "lane < " + laneAbandoned + " AND claim = 0 AND retry_at IS "
	tallySQL = `COALESCE(TIMESTAMPDIFF(MICROSECOND, MIN(IF(lane < ` + laneAbandoned + `, IF(deliver_after > created_at, deliver_after, created_at), NULL)), ` + nowSQL + `), 0),
SUM(` + unowned + `NULL AND (deliver_after > ` + nowSQL + `) IS NOT TRUE), SUM(` + unowned + `NULL AND (deliver_after > ` + nowSQL + `) IS TRUE),
SUM(lane < ` + laneAbandoned + ` AND claim <> 0), SUM(` + unowned + `NOT NULL), SUM(lane = ` + laneAbandoned + `), SUM(lane = ` + lanePublished + `)`
)

// Summarize implements [evtoutbox.AdminStore]. Its counts are always exact.
func (t *table) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	groups, err := read(ctx, t, "summarize", func(s *session) []evtoutbox.Group {
		if value, known := groupColumns[req.By]; known && len(req.Filter.IDs) == 0 {
			return each(collect(s, (*tally).fields, fmt.Sprintf("SELECT %s AS value, %s FROM %s WHERE %s GROUP BY value ORDER BY COUNT(*) DESC, value LIMIT %d",
				value, tallySQL, s.rows, filterSQL(req.Filter), max(req.Limit, 0))), tally.group)
		}
		records := each(s.named(req.Filter, 0), row.record)
		groups, err := storekit.Summarize(evtoutbox.SummarizeRequest{By: req.By, Limit: req.Limit}, s.now(), slices.Values(records))
		s.fail(err)
		return groups
	})
	return storekit.Narrowed(req, groups), err
}

// Count implements [evtoutbox.Counter].
func (t *table) Count(ctx context.Context) (evtoutbox.Counts, error) {
	return storekit.CountAll(ctx, t)
}
