package sqlite

import (
	"context"
	"database/sql"
	"fmt"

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
	var found []evtoutbox.Record
	err := s.read(ctx, func(db *session) (err error) {
		found, _, err = queryRecords(db, lookupSQL, jsonList(ids))
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("look up messages: %w", err)
	}
	return storekit.InOrderOf(ids, found), nil
}

// queryRecords runs a query that returns messageColumns and stateColumns.
func queryRecords(db *session, template string, args ...any) (records []evtoutbox.Record, seqs []int64, err error) {
	var (
		row                             messageRow
		record                          evtoutbox.Record
		retryAt, publishedAt, expiresAt sql.NullInt64
	)
	targets := append(row.targets(), &record.Status, &retryAt, &record.LastError, &record.Reason, &record.HoldsKey, &publishedAt, &expiresAt)
	err = db.query(template, args, targets, func() error {
		msg := row.decode()
		record.Message, record.CreatedAt, record.Attempts, record.Replays = msg.Message, msg.CreatedAt, msg.Attempts, msg.Replays
		record.Cleared = msg.Cleared
		record.RetryAt, record.PublishedAt, record.ExpiresAt = timeOf(retryAt), timeOf(publishedAt), timeOf(expiresAt)
		records, seqs = append(records, record), append(seqs, row.seq)
		return nil
	})
	return records, seqs, err
}
