package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

const statusSQL = `
       CASE WHEN state IN ('published', 'abandoned') THEN state
            WHEN claim IS NOT NULL THEN 'processing'
            WHEN retry_at IS NOT NULL THEN 'retrying'
            WHEN deliver_after > now() THEN 'scheduled'
            ELSE 'pending'
       END`

// stateColumns follow messageColumns in a row of recordRows. Operators also read format 1, which has
// no column called cleared. There the name resolves to the zero of the outer query.
const stateColumns = `
       (SELECT (SELECT {cleared} FROM (SELECT message.*) AS stored) FROM (SELECT 0 AS cleared) AS format_1),` + statusSQL + `,
       CASE WHEN claim IS NULL THEN retry_at END, coalesce(last_error, ''), coalesce(reason, ''),
       state = 'abandoned' AND {is in line} IS TRUE, published_at, expires_at`

const lookupSQL = "SELECT " + messageColumns + "," + stateColumns + " FROM {outbox} AS message WHERE id = ANY ($1::text[])"

// Lookup implements [evtoutbox.Store].
func (s *table) Lookup(ctx context.Context, ids ...string) ([]evtoutbox.Record, error) {
	return storekit.Lookup(ctx, ids, func(ids []string) ([]evtoutbox.Record, error) {
		var found recordRows
		err := s.transact(ctx, func(t *trip) { t.queue(lookupSQL, ids).Query(found.read) })
		return found.records, err
	})
}

// recordRows is records, and the place of each in the order of writing.
type recordRows struct {
	records []evtoutbox.Record
	seqs    []int64
}

func (found *recordRows) read(rows pgx.Rows) error {
	var (
		row                             messageRow
		record                          evtoutbox.Record
		retryAt, publishedAt, expiresAt pgtype.Timestamptz
	)
	targets := append(row.targets(), &record.Status, &retryAt, &record.LastError, &record.Reason, &record.HoldsKey, &publishedAt, &expiresAt)
	_, err := pgx.ForEachRow(rows, targets, func() error {
		msg := row.decode()
		record.Message, record.CreatedAt, record.Attempts, record.Cleared, record.Replays = msg.Message, msg.CreatedAt, msg.Attempts, msg.Cleared, msg.Replays
		record.RetryAt, record.PublishedAt, record.ExpiresAt = retryAt.Time, publishedAt.Time, expiresAt.Time
		found.records, found.seqs = append(found.records, record), append(found.seqs, row.seq)
		return nil
	})
	return err
}
