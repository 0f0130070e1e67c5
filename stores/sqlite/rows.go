package sqlite

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// byIDsSQL is a FROM clause for the messages whose IDs are in the JSON list ?1.
// CROSS JOIN fixes the order of the loops, whatever the statistics say.
const byIDsSQL = `(SELECT value AS wanted FROM json_each(?1))
CROSS JOIN {outbox} AS message INDEXED BY {id index} ON id = wanted`

// After an update by hand, or with triggers off, a column holds any type. The
// casts keep such a row from failing the claim that reads it.
const messageColumns = `seq, id, topic, coalesce(ordering_key, ''), CAST(payload AS BLOB), headers,
       CAST(priority AS INTEGER), CAST(deliver_after AS INTEGER), CAST(created_at AS INTEGER),
       CAST(started AS INTEGER), CAST(finished AS INTEGER), CAST(failed AS INTEGER), CAST(replays AS INTEGER),
       CASE WHEN typeof(payload) NOT IN ('blob', 'text') THEN 'payload is not a blob or text'
            WHEN typeof(deliver_after) NOT IN ('null', 'integer') THEN 'deliver_after is not whole Unix milliseconds'
            WHEN deliver_after NOT BETWEEN -62135596799999 AND 253402300799999 THEN 'deliver_after is not in the years 1 to 9999'
            ELSE ''
       END`

// clearedColumn is read only when there is a gap, since it is stored after the payload.
const clearedColumn = "iif(started > finished, coalesce(CAST(max(min(cleared, started - finished), 0) AS INTEGER), 0), 0)"

// messageRow receives messageColumns and clearedColumn.
type messageRow struct {
	evtoutbox.ClaimedMessage

	seq     int64
	headers []byte
	fault   string
}

func (r *messageRow) targets() []any {
	return []any{
		&r.seq, &r.ID, &r.Topic, &r.Key, &r.Payload, &r.headers, &r.Priority, (*unixMilli)(&r.DeliverAfter), (*unixMilli)(&r.CreatedAt),
		&r.Attempts.Started, &r.Attempts.Finished, &r.Attempts.Failed, &r.Replays, &r.fault, &r.Cleared,
	}
}

func (r *messageRow) decode() evtoutbox.ClaimedMessage {
	msg := r.ClaimedMessage
	if msg.Payload == nil {
		msg.Payload = []byte{}
	}
	msg.Headers, msg.Invalid = storekit.DecodeHeaders(r.headers)
	if r.fault != "" {
		msg.Invalid = fmt.Errorf("%w: %s", evtoutbox.ErrInvalidMessage, r.fault)
	}
	return msg
}

// The years 1 to 9999, in Unix milliseconds. JSON has no form for other times.
const earliestTime, latestTime = -62135596799999, 253402300799999

// unixMilli scans an integer as a time, and a null as the zero time.
type unixMilli time.Time

func (t *unixMilli) Scan(value any) error {
	*t = unixMilli{}
	if ms, ok := value.(int64); ok {
		*t = unixMilli(time.UnixMilli(min(max(ms, earliestTime), latestTime)).UTC())
	}
	return nil
}

func nullableTime(t time.Time) sql.NullInt64 {
	return sql.NullInt64{Int64: t.UnixMilli(), Valid: !t.IsZero()}
}

// milliseconds rounds up, so that a short wait does not become none.
func milliseconds(d time.Duration) int64 {
	if d%time.Millisecond > 0 {
		return d.Milliseconds() + 1
	}
	return d.Milliseconds()
}

// jsonList makes one parameter of a set of texts, for json_each. It leaves out
// those that no row can have.
func jsonList[T ~string](texts []T) string {
	kept := slices.DeleteFunc(append([]T{}, texts...), func(text T) bool { return !storekit.Storable(string(text)) })
	slices.Sort(kept)
	encoded, _ := json.Marshal(slices.Compact(kept))
	return string(encoded)
}
