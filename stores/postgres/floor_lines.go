package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// The floor that all lines share can rise only after a read of the whole line index, so it lags by
// seconds. A busy key leaves thousands of dead rows in that time, so each survey raises its own floor.

const (
	// busyFrom is how many messages of a key, claimed between two surveys, make it busy.
	busyFrom    = 4
	maxBusyKeys = 64
)

const (
	// oldHeadsSQL looks again at the keys $1 with their heads $2, below $3.
	oldHeadsSQL = `
SELECT head.* FROM unnest($1::text[], $2::bigint[]) AS known (key, head), LATERAL (
    SELECT ordering_key, seq FROM {outbox} WHERE {is in line} AND ordering_key = known.key AND seq >= known.head AND seq < $3::bigint ORDER BY seq LIMIT 1
) AS head`

	// The line index is by key, so its rows are best fetched in the table's order.
	inTableOrderSQL = "SELECT set_config('enable_bitmapscan', 'on', true), set_config('enable_indexscan', 'off', true)"

	newHeadsSQL = `
SELECT ordering_key, min(seq) FROM {outbox} WHERE {is in line} AND seq >= $1::bigint AND seq < $2::bigint GROUP BY 1 LIMIT $3::integer + 1`
)

// raiseLineFloor leaves the shared floor where it is, if it cannot list the keys below a higher one.
func (s *table) raiseLineFloor(ctx context.Context, f floor) floor {
	v, heads, began := &s.surveyor, map[string]int64{}, time.Now()
	if v.tooManyKeys || began.Before(v.nextListing) {
		return f
	}
	noteHeads := func(rows pgx.Rows) error {
		var (
			key string
			seq int64
		)
		_, err := pgx.ForEachRow(rows, []any{&key, &seq}, func() error {
			if head, known := heads[key]; !known || seq < head {
				heads[key] = seq
			}
			return nil
		})
		return err
	}
	err := s.transact(ctx, func(t *trip) {
		t.queue(oldHeadsSQL, f.keys, f.heads, f.line).Query(noteHeads)
		t.Queue(inTableOrderSQL)
		t.queue(newHeadsSQL, f.line, v.settled, maxBelowFloor).Query(noteHeads)
	})
	v.nextListing = time.Now().Add(pauseAfter(time.Since(began)))
	if v.tooManyKeys = err != nil || len(heads) > maxBelowFloor; v.tooManyKeys {
		return f
	}
	f.line, f.keys, f.heads = v.settled, make([]string, 0, len(heads)), make([]int64, 0, len(heads))
	for key, head := range heads {
		f.keys, f.heads = append(f.keys, key), append(f.heads, head)
	}
	return f
}

// busyHeadsSQL gives each of the keys $1 its first seq in line from $2 on, or $3 if that is lower.
const busyHeadsSQL = `
SELECT ARRAY(
    SELECT coalesce((
        SELECT seq FROM {outbox} WHERE {is in line} AND ordering_key = busy.key AND seq >= busy.head AND seq < $3::bigint ORDER BY seq LIMIT 1
    ), $3::bigint)
    FROM unnest($1::text[], $2::bigint[]) WITH ORDINALITY AS busy (key, head, place)
    ORDER BY place
)`

// raiseBusyKeys takes the number of messages that were claimed on each key since the last survey.
func (s *table) raiseBusyKeys(ctx context.Context, f floor, claimed map[string]int) floor {
	raised := f
	raised.keys, raised.heads = slices.Clone(f.keys), slices.Clone(f.heads)
	var places []int
	for key, count := range claimed {
		if count < busyFrom || key == "" || len(places) == maxBusyKeys {
			continue
		}
		if at := slices.Index(raised.keys, key); at >= 0 {
			places = append(places, at)
		} else if len(raised.keys) < maxBelowFloor+maxBusyKeys {
			places = append(places, len(raised.keys))
			raised.keys, raised.heads = append(raised.keys, key), append(raised.heads, f.line)
		}
	}
	if len(places) == 0 {
		return f
	}
	keys, heads := column(places, func(at int) string { return raised.keys[at] }), column(places, func(at int) int64 { return raised.heads[at] })
	var found []int64
	if err := s.transact(ctx, func(t *trip) { t.queue(busyHeadsSQL, keys, heads, s.surveyor.settled).Query(into(&found)) }); err != nil {
		return f
	}
	for i, at := range places {
		raised.heads[at] = found[i]
	}
	return raised
}
