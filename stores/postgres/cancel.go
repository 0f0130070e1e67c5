package postgres

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

var _ evtoutbox.Canceller[pgx.Tx] = (*Producer)(nil)

// cancellableSQL uses clock_timestamp, since the caller's transaction may have begun long ago.
const cancellableSQL = "(deliver_after > clock_timestamp() AND state = ANY ('{new,waiting}'::text[]) AND claim IS NULL AND started = 0 AND retry_at IS NULL)"

// cancelSQL returns each ID, with its outcome where a queryFunc reads the topic.
const cancelSQL = `
SELECT encode(id, 'hex'), encode(convert_to({cancel}(convert_from(id, {encoding})), 'UTF8'), 'hex'), ''
FROM unnest($1::bytea[]) AS given (id)`

// Cancel takes scheduled messages back in a pgx transaction, as [evtoutbox.Canceller]
// describes. It costs one round trip, and needs only EXECUTE on outbox_cancel.
//
// Above READ COMMITTED it reports on the transaction's snapshot, and a message that has
// changed since then causes a serialization failure.
func (p *Producer) Cancel(ctx context.Context, tx pgx.Tx, ids ...string) ([]evtoutbox.Cancellation, error) {
	return p.cancel(ids, queryPgx(ctx, tx))
}

// CancelSQL is [Producer.Cancel] for a database/sql transaction.
func (p *Producer) CancelSQL(ctx context.Context, tx SQLTx, ids ...string) ([]evtoutbox.Cancellation, error) {
	return p.cancel(ids, querySQL(ctx, tx))
}

func (p *Producer) cancel(ids []string, query queryFunc) ([]evtoutbox.Cancellation, error) {
	// Two calls that take rows in the same order cannot deadlock.
	sorted := slices.Compact(slices.Sorted(slices.Values(storable(ids))))
	rows, err := query(p.names.sql(cancelSQL), column(sorted, func(id string) []byte { return []byte(id) }))
	byOutcome := map[evtoutbox.CancelOutcome][]string{}
	for _, row := range rows {
		outcome := evtoutbox.CancelOutcome(row.Topic)
		byOutcome[outcome] = append(byOutcome[outcome], row.ID)
	}
	return outcomeOf("cancel", storekit.Cancellations(ids, byOutcome[evtoutbox.Cancelled], byOutcome[evtoutbox.CancelTooLate]), p.names.explain(err))
}
