package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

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

func (t tally) group(estimated bool) evtoutbox.Group {
	counts := evtoutbox.Counts{ByStatus: map[evtoutbox.Status]int{}, OldestUndelivered: time.Duration(max(t.waited, 0)) * time.Microsecond, Estimated: estimated}
	for i, count := range t.counts {
		if count > 0 {
			counts.ByStatus[statuses[i]] = count
		}
	}
	return evtoutbox.Group{Value: t.value, Counts: counts}
}

const (
	unowned = "claim = 0 AND retry_at IS "

	// undeliveredSQL has the longest wait, and counts the first four statuses in their order.
	undeliveredSQL = `TIMESTAMPDIFF(MICROSECOND, MIN(IF(deliver_after > created_at, deliver_after, created_at)), ` + nowSQL + `) AS waited,
SUM(` + unowned + `NULL AND (deliver_after > ` + nowSQL + `) IS NOT TRUE) AS pending, SUM(` + unowned + `NULL AND (deliver_after > ` + nowSQL + `) IS TRUE) AS scheduled,
SUM(claim <> 0) AS processing, SUM(` + unowned + `NOT NULL) AS retrying, 0 AS abandoned, 0 AS published`

	summarySQL = `SELECT value, MAX(waited), SUM(pending), SUM(scheduled), SUM(processing), SUM(retrying), SUM(abandoned), SUM(published) FROM (
SELECT %[1]s AS value, ` + undeliveredSQL + ` FROM %[2]s WHERE lane < ` + laneAbandoned + ` AND %[3]s GROUP BY value
UNION ALL SELECT %[1]s AS value, 0, 0, 0, 0, 0, COUNT(*), 0 FROM %[2]s WHERE lane = ` + laneAbandoned + ` AND %[3]s GROUP BY value
UNION ALL SELECT %[1]s AS value, 0, 0, 0, 0, 0, 0, COUNT(*) * %[4]d FROM %[5]s AND %[3]s GROUP BY value
) AS parts GROUP BY value ORDER BY SUM(pending + scheduled + processing + retrying + abandoned + published) DESC, value LIMIT %[6]d`
)

// Summarize implements [evtoutbox.AdminStore]. Only the number of published messages is ever estimated.
func (t *table) Summarize(ctx context.Context, req evtoutbox.SummarizeRequest) ([]evtoutbox.Group, error) {
	groups, err := read(ctx, t, "summarize", func(s *session) []evtoutbox.Group {
		if value, known := groupColumns[req.By]; known && len(req.Filter.IDs) == 0 {
			return s.summarize(req, value)
		}
		records := each(s.named(req.Filter, 0), row.record)
		groups, err := storekit.Summarize(evtoutbox.SummarizeRequest{By: req.By, Limit: req.Limit}, s.now(), slices.Values(records))
		s.fail(err)
		return groups
	})
	return storekit.Narrowed(req, groups), err
}

// summarize counts lane by lane, so that abandoned and published messages are counted by topic
// from the index alone, and the others without reading those.
func (s *session) summarize(req evtoutbox.SummarizeRequest, value string) []evtoutbox.Group {
	from, where := s.by("lanes"), filterSQL(req.Filter)
	if req.Filter.IDPrefix != "" {
		from = s.by("PRIMARY")
	} else if req.Filter.Key != "" && req.Filter.InLine {
		from = s.by("line")
	}
	published, weight := from+" WHERE lane = "+lanePublished, int64(1)
	if req.Estimate && (len(req.Filter.Statuses) == 0 || slices.Contains(req.Filter.Statuses, evtoutbox.StatusPublished)) {
		if sample, step := s.samplePublished(where); step > 0 {
			published, weight = sample, step
		}
	}
	tallies := collect(s, (*tally).fields, fmt.Sprintf(summarySQL, value, from, where, weight, published, max(req.Limit, 0)))
	return each(tallies, func(t tally) evtoutbox.Group { return t.group(weight > 1) })
}

// samplePublished picks one seq from each of many equal steps through the published messages. It returns
// the table and condition for that sample, and the step, which is zero if they should be counted instead.
func (s *session) samplePublished(where string) (sample string, step int64) {
	const (
		probes = 990 // From 1,000, MariaDB makes a join of a list.
		// exactUpTo is above what the contract asks, as it is judged from the sample too.
		exactUpTo  = 130_000
		fewestHits = 200
	)
	var first, last sql.NullInt64
	s.scan("SELECT MIN(seq) FROM (SELECT seq FROM "+s.by("lanes")+" WHERE lane = "+lanePublished+" ORDER BY lane, shelf, turn LIMIT 1000) AS oldest", &first)
	if !first.Valid || !s.scan("SELECT MAX(seq) FROM "+s.rows, &last) || last.Int64-first.Int64 <= exactUpTo {
		return "", 0
	}
	step = (last.Int64-first.Int64)/probes + 1
	seqs, random := make([]string, probes), rand.New(rand.NewPCG(1, 1)) // An unchanged outbox reads the same.
	for i := range seqs {
		seqs[i] = fmt.Sprint(first.Int64 + int64(i)*step + random.Int64N(step))
	}
	sample = s.by("seq") + " WHERE seq IN (" + strings.Join(seqs, ",") + ") AND lane = " + lanePublished
	var hits int64
	if s.scan("SELECT COUNT(*) FROM "+sample+" AND "+where, &hits); hits < fewestHits || hits*step <= exactUpTo {
		return "", 0
	}
	return sample, step
}

// Count implements [evtoutbox.Counter].
func (t *table) Count(ctx context.Context) (evtoutbox.Counts, error) {
	return storekit.CountAll(ctx, t)
}
