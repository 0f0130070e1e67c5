package postgres

import (
	"cmp"
	"context"
	"time"

	"github.com/evtoutbox/outbox/storekit"
)

// place is a position in the ready index, or in a topic's part of the shelf.
type place struct {
	priority int32
	seq      int64
}

func (p place) compare(other place) int {
	return cmp.Or(cmp.Compare(other.priority, p.priority), cmp.Compare(p.seq, other.seq))
}

// bookmark is a place in the ready index at which claims begin for a moment. It decides
// nothing about what is delivered. There are two reasons for one:
//
//   - On a backlog, the front of the index holds what is in flight, and under an old
//     snapshot every row that has been deleted since. So a claim begins where the last
//     one ended, if that one is open and the order among keys is thus best effort. It
//     starts from the front again before it comes back empty.
//   - Setting a large crowd aside takes many seconds, and each new message would wait
//     while its claim read past the rest. So claims like one that has done so begin at the
//     crowd's end, and may come back empty from there.
//
// What this store does that could make a message ready ahead of a crowd's end drops the
// bookmark. A race with another process costs a message longestBookmark at most.
type bookmark struct {
	place

	expires    time.Time
	afterCrowd bool
	// These are of the claim that left it.
	token      string
	filter     topicFilter
	suspectGap int
}

const (
	shortestBookmark = 250 * time.Millisecond
	longestBookmark  = 2 * time.Second

	// largeCrowd is how many messages are worth a mark behind them.
	largeCrowd = 4096
	// crowdMargin keeps the last skipped messages in view, with any that commit late among them.
	crowdMargin = 256
	// slowClaim is how long a claim takes before it asks whether a crowd was the cause.
	slowClaim = 10 * time.Millisecond
)

// backToTheFront is for when messages may have become ready anywhere.
func (s *table) backToTheFront() { s.bookmark.Store(nil) }

// forgetCrowd is for when they may have become ready inside a crowd. A backlog's bookmark can stay.
func (s *table) forgetCrowd() {
	if mark := s.bookmark.Load(); mark != nil && mark.afterCrowd {
		s.bookmark.CompareAndSwap(mark, nil)
	}
}

// newBookmark puts the next walk from the front off for longer, the slower this one was.
func (c *claim) newBookmark(at place, afterCrowd bool) *bookmark {
	expires := time.Now().Add(min(max(8*time.Since(c.began), shortestBookmark), longestBookmark))
	return &bookmark{place: at, expires: expires, afterCrowd: afterCrowd, token: c.token, filter: c.filter, suspectGap: c.req.SuspectGap}
}

func (c *claim) markCrowd(end place) {
	c.bookmark.Store(c.newBookmark(end, true))
	c.behindCrowd = true
}

// takeBookmark returns a backlog's bookmark, which serves one claim, if it is still good.
func (c *claim) takeBookmark() *bookmark {
	if mark := c.bookmark.Load(); mark != nil && !mark.afterCrowd && c.bookmark.CompareAndSwap(mark, nil) && time.Now().Before(mark.expires) {
		return mark
	}
	return nil
}

// crowdEndSQL returns the place of the skipped message that is $1 before the last, if there are $2.
const crowdEndSQL = `
SELECT priority, seq FROM {outbox}
WHERE {is ready} AND {above the ready floor} AND NOT {topic is allowed}
  AND (SELECT true FROM {outbox} WHERE {is ready} AND {above the ready floor} AND NOT {topic is allowed} ORDER BY priority, seq DESC OFFSET $2::integer LIMIT 1)
ORDER BY priority, seq DESC OFFSET $1::integer LIMIT 1`

// leaveBookmark follows a look at the front, or from a backlog's bookmark.
func (c *claim) leaveBookmark(ctx context.Context, round claimRound, from *bookmark) {
	switch {
	case round.woken > 0 || c.outdated:
	case c.found() && round.full && round.onePriority:
		next := c.newBookmark(round.next, false)
		next.expires = cmp.Or(from, next).expires
		c.bookmark.Store(next)
	case from == nil && !round.full && round.tookAll && time.Since(c.began) >= slowClaim && c.passesOver(c.filter):
		var end place
		err := c.transact(ctx, func(t *trip) {
			t.queueFiltered(crowdEndSQL, c.filter, crowdMargin, largeCrowd).Query(into(&end.priority, &end.seq))
		})
		if err == nil && end.seq > 0 { // Without a bookmark, claims are only slower.
			c.markCrowd(end)
		}
	}
}

// reviewBookmark drops the bookmark if a settlement may have left messages ahead of it.
func (c *claim) reviewBookmark(s storekit.Settlement, unparked bool) {
	switch mark := c.bookmark.Load(); {
	case mark == nil:
	case s.Outcome == storekit.Released, mark.afterCrowd && (unparked || !c.behindCrowd):
		c.backToTheFront()
	case !mark.afterCrowd && s.EndsClaim && mark.token == c.token:
		c.bookmark.CompareAndSwap(mark, nil)
	}
}

// otherPrioritiesSQL says whether anything is ready that a claim from a bookmark cannot see.
const otherPrioritiesSQL = `
SELECT (SELECT true FROM {outbox} WHERE {is ready} AND priority > $1::smallint AND claim IS NULL ORDER BY priority DESC, seq LIMIT 1) IS TRUE
    OR (SELECT true FROM {outbox} WHERE {is ready} AND priority < $1::smallint AND claim IS NULL ORDER BY priority DESC, seq LIMIT 1) IS TRUE`

// takeBehindCrowd claims from a crowd's end, if one is marked, and reports whether that is enough.
func (c *claim) takeBehindCrowd(ctx context.Context) (done bool, _ error) {
	mark := c.bookmark.Load()
	if mark == nil || !mark.afterCrowd || time.Now().After(mark.expires) || mark.suspectGap != c.req.SuspectGap || !mark.filter.sameSkips(c.filter) {
		return false, nil
	}
	window, unseen := c.front(mark), false
	window.afterwards = func(t *trip) { t.queue(otherPrioritiesSQL, mark.priority).Query(into(&unseen)) }
	round, err := c.take(ctx, window)
	if err != nil || round.woken > 0 || c.outdated || len(round.crowding.keys) > 0 || unseen && !c.found() {
		c.backToTheFront()
		return c.found(), err
	}
	c.behindCrowd, c.crowded = true, false
	return true, nil
}
