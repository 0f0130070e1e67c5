package sqlite

import (
	"context"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

const statusSQL = `
       CASE WHEN state IN ('published', 'abandoned') THEN state
            WHEN state = 'claimed' THEN 'processing'
            WHEN retry_at IS NOT NULL THEN 'retrying'
            WHEN deliver_after > {now} THEN 'scheduled'
            ELSE 'pending'
       END`

// anyFormatsClearedSQL works on format 1 too, where the name finds the outer query's zero.
const anyFormatsClearedSQL = `iif(started > finished, (
    SELECT (SELECT ` + clearedColumn + ` FROM {outbox} WHERE seq = message.seq) FROM (SELECT 0 AS cleared)
), 0)`

const stateColumns = anyFormatsClearedSQL + "," + statusSQL + `,
       CASE WHEN state <> 'claimed' THEN CAST(retry_at AS INTEGER) END, coalesce(last_error, ''), coalesce(reason, ''),
       state = 'abandoned' AND {is in line} IS 1, CAST(published_at AS INTEGER), CAST(expires_at AS INTEGER)`

const lookupSQL = "SELECT " + messageColumns + "," + stateColumns + " FROM " + byIDsSQL

// Lookup implements [evtoutbox.Store].
func (s *table) Lookup(ctx context.Context, ids ...string) ([]evtoutbox.Record, error) {
	return storekit.Lookup(ctx, ids, func(some []string) (found []evtoutbox.Record, err error) {
		err = s.read(ctx, func(db *session) { found, _ = db.records(lookupSQL, jsonList(some)) })
		return found, err
	})
}

// records runs a query that returns messageColumns and stateColumns.
func (db *session) records(template string, args ...any) (records []evtoutbox.Record, seqs []int64) {
	var (
		row messageRow
		r   evtoutbox.Record
	)
	targets := append(row.targets(), &r.Status, (*unixMilli)(&r.RetryAt), &r.LastError, &r.Reason, &r.HoldsKey, (*unixMilli)(&r.PublishedAt), (*unixMilli)(&r.ExpiresAt))
	for range db.rows(template, args, targets...) {
		msg := row.decode()
		r.Message, r.CreatedAt, r.Attempts, r.Replays, r.Cleared = msg.Message, msg.CreatedAt, msg.Attempts, msg.Replays, msg.Cleared
		records, seqs = append(records, r), append(seqs, row.seq)
	}
	return records, seqs
}
