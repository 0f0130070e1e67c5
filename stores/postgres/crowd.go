package postgres

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

// Setting a large backlog aside takes many seconds. Were every claim to read past it
// meanwhile, each new message would wait for that. So a claim that has read past a crowd
// marks its end, and for a moment others begin there, and may come back empty from there.
//
// What this store does that could make a message ready ahead of the mark drops it, and so
// does RecoverStuck. A race with another process costs a message longestBookmark at most.

const (
	// largeCrowd is how many messages are worth a mark behind them.
	largeCrowd = 4096
	// crowdMargin keeps the last skipped messages in view, with any that commit late among them.
	crowdMargin = 256
	// slowClaim is how long a claim takes before it asks whether a crowd was the cause.
	slowClaim = 10 * time.Millisecond
)

// crowdMark is a place ahead of which claims like one that was made find nothing.
type crowdMark struct {
	place

	filter     topicFilter
	suspectGap int
	expires    time.Time
}

type crowdMarkSlot struct{ atomic.Pointer[crowdMark] }

func (s *crowdMarkSlot) drop() { s.Store(nil) }

// backToTheFront is for when messages may have become ready anywhere.
func (s *table) backToTheFront() {
	s.bookmark.drop()
	s.crowdMark.drop()
}

func (c *claimer) markCrowd(end place) {
	c.crowdMark.Store(&crowdMark{place: end, filter: c.filter, suspectGap: c.req.SuspectGap, expires: bookmarkExpiry(c.began)})
	c.claimed.behindCrowd = true
}

// otherPrioritiesSQL says whether anything is ready that a claim from a mark cannot see.
const otherPrioritiesSQL = `
SELECT (SELECT true FROM {outbox} WHERE {is ready} AND priority > $1::smallint AND claim IS NULL ORDER BY priority DESC, seq LIMIT 1) IS TRUE
    OR (SELECT true FROM {outbox} WHERE {is ready} AND priority < $1::smallint AND claim IS NULL ORDER BY priority DESC, seq LIMIT 1) IS TRUE`

// takeBehindCrowd claims from the mark, if there is one, and reports whether that is enough.
func (c *claimer) takeBehindCrowd(ctx context.Context) (done bool, err error) {
	mark := c.crowdMark.Load()
	if mark == nil || time.Now().After(mark.expires) || mark.suspectGap != c.req.SuspectGap || !mark.filter.sameSkips(c.filter) {
		return false, nil
	}
	var unseen bool
	round, err := c.take(ctx, source{
		sql: fromBookmarkSQL, args: []any{mark.priority, mark.seq}, window: max(c.req.Limit, minWindow), front: true,
		afterwards: func(batch *pgx.Batch) {
			batch.Queue(c.names.sql(otherPrioritiesSQL), mark.priority).QueryRow(func(row pgx.Row) error { return row.Scan(&unseen) })
		},
	})
	if err != nil {
		return false, err
	}
	if round.woken > 0 || c.outdated || len(round.crowding.keys) > 0 || unseen && !c.found() {
		c.crowdMark.drop()
		return c.found(), nil
	}
	c.claimed.behindCrowd, c.crowded = true, false
	return true, nil
}

// crowdEndSQL returns the place of the skipped message that is $1 before the last, if there are $2.
const crowdEndSQL = `
SELECT priority, seq FROM {outbox}
WHERE {is ready} AND NOT {topic is allowed}
  AND (SELECT true FROM {outbox} WHERE {is ready} AND NOT {topic is allowed} ORDER BY priority, seq DESC OFFSET $2::integer LIMIT 1)
ORDER BY priority, seq DESC OFFSET $1::integer LIMIT 1`

// markSkippedCrowd follows a claim from the front that left nothing which it could take.
func (c *claimer) markSkippedCrowd(ctx context.Context) {
	if time.Since(c.began) < slowClaim || !c.filter.skipsAny() && !c.shelf.anyPaused() {
		return
	}
	var end place
	q := query{args: []any{crowdMargin, largeCrowd}}
	sql := c.names.sql(q.filtered(crowdEndSQL, c.filter))
	err := c.transact(ctx, func(batch *pgx.Batch) {
		batch.Queue(sql, q.args...).Query(func(rows pgx.Rows) error {
			_, err := pgx.ForEachRow(rows, []any{&end.priority, &end.seq}, func() error { return nil })
			return err
		})
	})
	if err == nil && end.seq > 0 { // Without a mark, claims are only slower.
		c.markCrowd(end)
	}
}
