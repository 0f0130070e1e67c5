package postgres

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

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

// summarizeSQL's sources each give rows of a value, a status, a weight and a time.
const summarizeSQL = `
SELECT value, array_agg(status), array_agg(messages), bool_or(sampled), now(),
       coalesce(min(since) FILTER (WHERE status IN ('pending', 'processing', 'retrying')), now())
FROM (
    SELECT value COLLATE "C" AS value, status, greatest(round(sum(weight)), 1)::bigint AS messages,
           bool_or(weight <> 1) AS sampled, least(min(since), now()) AS since
    FROM (%s) AS source (value, status, weight, since)
    GROUP BY 1, 2
) AS tally
GROUP BY value
ORDER BY sum(messages) DESC, value
LIMIT %s`

// Summarize implements [evtoutbox.AdminStore].
func (s *table) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	value, known := groupValues[req.By]
	if !known {
		return nil, fmt.Errorf("%w: cannot group by %.64q", evtoutbox.ErrInvalidRequest, req.By)
	}
	var groups []evtoutbox.Group
	sample, err := s.planSample(ctx, req)
	if err == nil {
		var q query
		sql := fmt.Sprintf(summarizeSQL, sample.sources(value, q.where(req.Filter), partsFor(req.Filter)), q.arg(req.Limit, "integer"))
		err = s.ask(ctx, allInto(&groups, scanGroup), sql, q.args...)
	}
	return outcomeOf("count messages", storekit.Narrowed(req, groups), err)
}

func scanGroup(row pgx.CollectableRow) (evtoutbox.Group, error) {
	var (
		group       evtoutbox.Group
		statuses    []string
		counts      []int
		now, oldest time.Time
	)
	err := row.Scan(&group.Value, &statuses, &counts, &group.Estimated, &now, &oldest)
	group.ByStatus, group.OldestUndelivered = map[evtoutbox.Status]int{}, now.Sub(oldest)
	for i, count := range counts {
		group.ByStatus[evtoutbox.Status(statuses[i])] = count
	}
	return group, err
}

const (
	samplePages = 2000
	// exactUpTo is the size up to which a part is counted exactly. It is above what the contract asks,
	// because the size itself is estimated.
	exactUpTo = 130_000
)

// sample says which parts of the table are large enough to be estimated. Small
// parts are counted, so that a few stuck messages show beside a million retained.
type sample struct {
	percent float64
	parts   map[string]bool
}

func (s *table) planSample(ctx context.Context, req evtoutbox.SummarizeRequest) (sample, error) {
	if !req.Estimate {
		return sample{}, nil
	}
	var pages int64
	err := s.ask(ctx, into(&pages), "SELECT pg_relation_size({outbox text}) / current_setting('block_size')::bigint")
	if err != nil || pages <= samplePages {
		return sample{}, err
	}

	plan := sample{percent: 100 * samplePages / float64(pages), parts: map[string]bool{}}
	parts := []string{publishedPart, failedPart, freshPart}
	tallies := column(parts, func(part string) string { return "count(*) FILTER (WHERE " + part + ")" })
	var q query
	var counts []int64
	sql := "SELECT ARRAY[" + strings.Join(tallies, ", ") + "] FROM " + plan.table() + " WHERE " + q.where(req.Filter)
	err = s.ask(ctx, into(&counts), sql, q.args...)
	for i, count := range counts {
		plan.parts[parts[i]] = float64(count)*100/plan.percent > exactUpTo
	}
	return plan, err
}

// table takes the same pages each time, so that an unchanged outbox reads the same.
func (s sample) table() string {
	return fmt.Sprintf("{outbox} TABLESAMPLE SYSTEM (%g) REPEATABLE (0)", s.percent)
}

func (s sample) sources(value, where string, parts []string) string {
	source := func(table string, weight float64, rest string) string {
		return fmt.Sprintf("(SELECT %s, %s, %g::float8, greatest(created_at, deliver_after, 'epoch') FROM %s WHERE %s AND %s)",
			value, statusSQL, weight, table, where, rest)
	}
	if len(parts) == 0 || len(parts) == 4 && s.parts == nil {
		return source("{outbox}", 1, "true")
	}
	var sources []string
	for _, part := range parts {
		if !s.parts[part] {
			sources = append(sources, source("{outbox}", 1, part))
			continue
		}
		sources = append(sources, source(s.table(), 100/s.percent, part))
		// A sample would miss the one message that has been stuck for a day.
		for _, front := range oldestRows[part] {
			sources = append(sources, source("{outbox}", 0, front+" LIMIT 1000"))
		}
	}
	return strings.Join(sources, " UNION ALL ")
}

// oldestRows has, for each part, the conditions that read its indexes from the oldest row.
var oldestRows = map[string][]string{
	failedPart: {failedPart + " ORDER BY seq"},
	freshPart: {
		"{is ready} ORDER BY priority DESC, seq",
		"state = 'parked' ORDER BY ordering_key, seq",
		"state = 'shelved' ORDER BY topic, priority DESC, seq",
	},
}
