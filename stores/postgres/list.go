package postgres

import (
	"context"
	"fmt"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

var listColumns = strings.Replace(messageColumns, "payload", "NULL::bytea", 1) + "," + stateColumns

// freshFrontSQL reads one page without reading the whole backlog: within each priority, the ready
// index is in the order of writing. Its format arguments are a condition and a limit.
const freshFrontSQL = `(
    WITH RECURSIVE ` + levelSQL + `
    SELECT id, seq FROM level,
    LATERAL (SELECT id, seq FROM {outbox} WHERE {is ready} AND priority = level.priority AND %[1]s %[2]s) AS front
) UNION ALL (
    SELECT id, seq FROM {outbox} WHERE ({is timed} OR state = 'parked' OR state = 'shelved') AND %[1]s %[2]s
)`

// List implements [evtoutbox.AdminStore].
func (s *table) List(ctx context.Context, req evtoutbox.ListRequest) (evtoutbox.Page, error) {
	after, err := storekit.SeqAfter(req)
	if err != nil {
		return evtoutbox.Page{}, err
	}
	var q query
	where := q.where(req.Filter) + " AND seq > " + q.arg(after, "bigint")
	first := " ORDER BY seq LIMIT " + q.arg(req.Limit+1, "integer")
	parts := partsFor(req.Filter)
	if len(parts) == 0 || len(req.Filter.IDs) > 0 || req.Filter.IDPrefix != "" || req.Filter.InLine && len(req.Filter.Statuses) == 0 {
		parts = []string{"true"} // Another index is better.
	}
	fronts := column(parts, func(part string) string {
		if part == freshPart && req.Filter.Key == "" {
			return fmt.Sprintf(freshFrontSQL, where+" AND retry_at IS NULL", first)
		}
		return "(SELECT id, seq FROM {outbox} WHERE " + where + " AND " + part + first + ")"
	})
	sql := "SELECT " + listColumns + " FROM {outbox} AS message WHERE id = ANY (ARRAY(" +
		"SELECT id FROM (" + strings.Join(fronts, " UNION ALL ") + ") AS front" + first + ")) ORDER BY seq"
	var found recordRows
	err = s.ask(ctx, found.read, sql, q.args...)
	return outcomeOf("list messages", storekit.PageBySeq(found.records, found.seqs, req.Limit), err)
}
