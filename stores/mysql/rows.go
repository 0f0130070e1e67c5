package mysql

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Times are kept in UTC, written as text and read as numbers, so that neither the
// session's time zone nor the driver's parseTime and loc have a say.
const nowSQL = "UTC_TIMESTAMP(6)"

func micros(time string) string { return "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', " + time + ")" }

func fromNow(d time.Duration) string {
	return fmt.Sprintf("%s + INTERVAL %d MICROSECOND", nowSQL, d.Microseconds())
}

const timeLayout = "2006-01-02 15:04:05.000000"

func timeLiteral(t time.Time) string {
	if t.IsZero() {
		return "NULL"
	}
	return "'" + t.UTC().Format(timeLayout) + "'"
}

// instant scans what micros selects. NULL is the zero time.
type instant struct{ *time.Time }

func (i instant) Scan(value any) error {
	var number sql.NullInt64
	err := number.Scan(value)
	if *i.Time = (time.Time{}); number.Valid {
		*i.Time = time.UnixMicro(number.Int64).UTC()
	}
	return err
}

// text scans NULL as the empty string.
type text struct{ *string }

func (t text) Scan(value any) error {
	bytes, _ := value.([]byte)
	*t.string = string(bytes)
	return nil
}

func (s *session) now() (now time.Time) {
	s.scan("SELECT "+micros(nowSQL), instant{&now})
	return now
}

// row is a whole message, as it was at the time now.
type row struct {
	storekit.Row

	now             time.Time
	revision, claim int64
	headers         []byte
}

var rowColumns = strings.Join([]string{
	"id, topic, ordering_key, headers, priority, seq, revision, claim, started, finished, failed, cleared, replays, last_error, reason, frees_key",
	micros("deliver_after"), micros("created_at"), micros("retry_at"), micros("published_at"), micros("expires_at"), micros(nowSQL),
}, ", ")

func (r *row) fields() []any {
	return []any{
		&r.ID, &r.Topic, text{&r.Key}, &r.headers, &r.Priority, &r.Seq, &r.revision, &r.claim, &r.Attempts.Started, &r.Attempts.Finished, &r.Attempts.Failed,
		&r.Cleared, &r.Replays, text{&r.LastError}, text{(*string)(&r.Reason)}, &r.FreesKey,
		instant{&r.DeliverAfter}, instant{&r.CreatedAt}, instant{&r.RetryAt}, instant{&r.PublishedAt}, instant{&r.ExpiresAt}, instant{&r.now}, &r.Payload,
	}
}

func (r row) version() version { return version{r.ID, r.Key, r.Seq, r.revision, r.claim} }

func (r row) record() evtoutbox.Record { return r.Record(r.now) }

// What to select in the place of the payload.
const (
	withPayload = "payload"
	noPayload   = "NULL"
)

func (s *session) rowsFrom(payload, rest string) []row {
	rows := collect(s, (*row).fields, "SELECT "+rowColumns+", "+payload+" FROM "+rest)
	for i := range rows {
		r := &rows[i]
		if r.Headers, r.Invalid = storekit.DecodeHeaders(r.headers); r.claim != 0 {
			r.Owner = "a claim"
		}
	}
	return rows
}

// forIDs calls find for each part of the IDs, with the condition that picks it.
func forIDs[T any](ids []string, find func(where string) []T) (found []T) {
	possible := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return len(id) > longestID })
	slices.Sort(possible)
	for some := range slices.Chunk(slices.Compact(possible), listSize) {
		found = append(found, find("id IN ("+list(some)+")")...)
	}
	return found
}

// fetch reads rows by ID, in any order.
func (s *session) fetch(payload string, ids []string, locking string) []row {
	return forIDs(ids, func(where string) []row { return s.rowsFrom(payload, s.by("PRIMARY")+" WHERE "+where+locking) })
}

// update and remove are only for rows that the transaction has locked, and so never wait.
func (s *session) update(ids []string, changes string) {
	for some := range slices.Chunk(ids, listSize) {
		s.exec("UPDATE " + s.by("PRIMARY") + " SET " + changes + " WHERE id IN (" + list(some) + ")")
	}
}

func (s *session) remove(ids []string) {
	for some := range slices.Chunk(ids, listSize) {
		s.exec(s.deleteSQL("id IN (" + list(some) + ")"))
	}
}

// deleteSQL names a column that the index lacks. Otherwise the server takes the primary key for
// a covering index, and scans all of a small table in spite of the hint. MariaDB takes this
// form, the only one that it allows a hint in, for unsafe.
func (n names) deleteSQL(where string) string {
	return "/*M! SET STATEMENT sql_safe_updates = 0 FOR */ DELETE " + n.rows + " FROM " + n.by("PRIMARY") + " WHERE revision IS NOT NULL AND " + where
}

const stateColumns = "started, finished, failed, cleared, replays, retry_at, last_error, reason, frees_key, published_at, expires_at"

func (r row) stateLiterals() []string {
	orNull := func(value string) string {
		if value == "" {
			return "NULL"
		}
		return literal(value)
	}
	return each([]any{
		r.Attempts.Started, r.Attempts.Finished, r.Attempts.Failed, r.Cleared, r.Replays, timeLiteral(r.RetryAt),
		orNull(r.LastError), orNull(string(r.Reason)), r.FreesKey, timeLiteral(r.PublishedAt), timeLiteral(r.ExpiresAt),
	}, func(value any) string { return fmt.Sprint(value) })
}

// save writes the states of locked rows, and leaves them with no owner.
func (s *session) save(rows []row) {
	const rowsToAStatement = 64 // Each may have 4 KiB of error.
	for some := range slices.Chunk(rows, rowsToAStatement) {
		states := each(some, row.stateLiterals)
		changes := []string{"claim = 0, revision = revision + 1, placed = " + notPlaced}
		for c, name := range strings.Split(stateColumns, ", ") {
			var exceptions strings.Builder
			for i, state := range states {
				if state[c] != states[0][c] {
					fmt.Fprintf(&exceptions, " WHEN %s THEN %s", literal(some[i].ID), state[c])
				}
			}
			value := states[0][c]
			if exceptions.Len() > 0 {
				value = "CASE id" + exceptions.String() + " ELSE " + value + " END"
			}
			changes = append(changes, name+" = "+value)
		}
		s.update(each(some, func(r row) string { return r.ID }), strings.Join(changes, ", "))
	}
}

func index[T any](values []T, key func(T) string) map[string]T {
	indexed := make(map[string]T, len(values))
	for _, value := range values {
		indexed[key(value)] = value
	}
	return indexed
}

func rowsByID(rows []row) map[string]row { return index(rows, func(r row) string { return r.ID }) }
