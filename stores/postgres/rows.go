package postgres

import (
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

const messageColumns = `id, topic, coalesce(ordering_key, ''), payload, headers, priority, deliver_after,
       seq, created_at, started, finished, failed, replays`

// clearedSQL caps the column cleared at started - finished. So resetting the counters also resets it,
// even when a release that knows only format 1 does so. The next claim stores the capped value.
const clearedSQL = "greatest(least(cleared, started::bigint - finished), 0)"

// messageRow receives messageColumns, followed by the column cleared.
type messageRow struct {
	evtoutbox.ClaimedMessage

	seq                     int64
	headers                 []byte
	createdAt, deliverAfter pgtype.Timestamptz
}

func (r *messageRow) targets() []any {
	return []any{
		&r.ID, &r.Topic, &r.Key, &r.Payload, &r.headers, &r.Priority, &r.deliverAfter,
		&r.seq, &r.createdAt, &r.Attempts.Started, &r.Attempts.Finished, &r.Attempts.Failed, &r.Replays, &r.Cleared,
	}
}

func (r *messageRow) decode() evtoutbox.ClaimedMessage {
	msg := r.ClaimedMessage
	msg.DeliverAfter = r.deliverAfter.Time
	msg.Headers, msg.Invalid = storekit.DecodeHeaders(r.headers)
	if msg.CreatedAt = r.createdAt.Time; !hasFourDigitYear(r.createdAt) {
		msg.CreatedAt, msg.Invalid = time.Time{}, fmt.Errorf("%w: created_at must lie in the years 1 to 9999", evtoutbox.ErrInvalidMessage)
	}
	if r.deliverAfter.Valid && !hasFourDigitYear(r.deliverAfter) {
		msg.DeliverAfter, msg.Invalid = time.Time{}, fmt.Errorf("%w: deliver_after must lie in the years 1 to 9999", evtoutbox.ErrInvalidMessage)
	}
	return msg
}

// counterCeilingSQL is the most that a counter may be before it is raised. One that
// was set to the largest integer by hand would overflow, and fail its whole batch.
const counterCeilingSQL = "2147483646"

// hasFourDigitYear reports whether RFC 3339 can write the time.
func hasFourDigitYear(t pgtype.Timestamptz) bool {
	year := t.Time.UTC().Year()
	return t.InfinityModifier == pgtype.Finite && year >= 1 && year <= 9999
}

// collect reads the claimed rows, and sorts them into a batch's order if they are not in it already.
// It skips a row with no ID, and scans any further columns into more.
func (r *claimRound) collect(rows pgx.Rows, more ...any) error {
	var row messageRow
	msgs, places := make([]evtoutbox.ClaimedMessage, 0, r.chosen), make([]storekit.Candidate, 0, r.chosen)
	inOrder, targets := true, append(row.targets(), more...)
	defer rows.Close()
	for rows.Next() {
		// After an error, Next is false and Err has it.
		if rows.RawValues()[0] == nil {
			_ = rows.Scan(append(make([]any, len(targets)-len(more)), more...)...)
			continue
		}
		_ = rows.Scan(targets...)
		msg, place := row.decode(), storekit.Candidate{Seq: row.seq, Priority: row.Priority}
		if msg.Ordered() {
			place.Line = msg.Key
		}
		if last := len(places) - 1; last >= 0 && (places[last].Seq > place.Seq || places[last].Priority != place.Priority) {
			inOrder = false
		}
		msgs, places = append(msgs, msg), append(places, place)
	}
	r.messages, r.last = msgs, place{priority: int32(row.Priority), seq: row.seq} //nolint:gosec // The column is a smallint.
	if !inOrder {
		r.messages = column(storekit.Choose(evtoutbox.ClaimRequest{Limit: len(msgs)}, places), func(i int) evtoutbox.ClaimedMessage { return msgs[i] })
	}
	return rows.Err()
}

// storable drops the text that no row can hold and that PostgreSQL would refuse
// as a parameter. The result is never nil, which would be sent as NULL.
func storable(texts []string) []string {
	return slices.DeleteFunc(append([]string{}, texts...), func(text string) bool { return !storekit.Storable(text) })
}

// column turns rows into one array parameter, for unnest or ANY.
func column[Row, Value any](rows []Row, value func(Row) Value) []Value {
	values := make([]Value, len(rows))
	for i, row := range rows {
		values[i] = value(row)
	}
	return values
}
