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

// bookmark is a place in the ready index at which claims begin for a short time. It affects only their
// speed. A bookmark is set in two cases:
//
//   - On a backlog, the front of the index holds the messages in flight, and under an old
//     snapshot every row that has been deleted since. So while a claim is open, the next claim
//     begins where it ended; the order among keys is best effort then anyway. A claim that
//     finds nothing there tries again from the front.
//   - Setting many skipped messages aside takes seconds, during which every claim would read
//     past those that remain. So claims with the same filter begin behind the skipped messages,
//     and may return nothing without trying the front.
//
// The store drops the second kind whenever it may have made a message ready ahead of the
// bookmark. If another process does that, the message waits for longestBookmark at most.
type bookmark struct {
	place

	expires      time.Time
	afterSkipped bool
	// These come from the claim that set the bookmark.
	token      string
	filter     topicFilter
	suspectGap int
}

const (
	shortestBookmark = 250 * time.Millisecond
	longestBookmark  = 2 * time.Second

	// manySkipped is how many skipped messages justify a bookmark behind them.
	manySkipped = 4096
	// skippedMargin puts the bookmark that many messages early, so that claims still see a message that
	// commits late among them.
	skippedMargin = 256
	// slowClaim is the duration from which a claim checks whether skipped messages slowed it.
	slowClaim = 10 * time.Millisecond
)

// dropBookmark makes claims start from the front, because messages may have become ready anywhere.
func (s *table) dropBookmark() { s.bookmark.Store(nil) }

// dropSkippedBookmark drops a bookmark behind skipped messages, because some of them may have become ready. A
// backlog's bookmark stays.
func (s *table) dropSkippedBookmark() {
	if mark := s.bookmark.Load(); mark != nil && mark.afterSkipped {
		s.bookmark.CompareAndSwap(mark, nil)
	}
}

// newBookmark returns a bookmark that lasts longer the slower this claim was.
func (c *claim) newBookmark(at place, afterSkipped bool) *bookmark {
	expires := time.Now().Add(min(max(8*time.Since(c.began), shortestBookmark), longestBookmark))
	return &bookmark{place: at, expires: expires, afterSkipped: afterSkipped, token: c.token, filter: c.filter, suspectGap: c.req.SuspectGap}
}

func (c *claim) bookmarkSkipped(end place) {
	c.bookmark.Store(c.newBookmark(end, true))
	c.behindSkipped = true
}

// takeBookmark removes a backlog's bookmark and returns it, unless it has expired.
func (c *claim) takeBookmark() *bookmark {
	if mark := c.bookmark.Load(); mark != nil && !mark.afterSkipped && c.bookmark.CompareAndSwap(mark, nil) && time.Now().Before(mark.expires) {
		return mark
	}
	return nil
}

// crowdEndSQL returns the place of the skipped message that is $1 before the last, if more than $2 are
// skipped.
const crowdEndSQL = `
SELECT priority, seq FROM {outbox}
WHERE {is ready} AND {above the ready floor} AND NOT {topic is allowed}
  AND (SELECT true FROM {outbox} WHERE {is ready} AND {above the ready floor} AND NOT {topic is allowed} ORDER BY priority, seq DESC OFFSET $2::integer LIMIT 1)
ORDER BY priority, seq DESC OFFSET $1::integer LIMIT 1`

// leaveBookmark sets the bookmark for the next claim, after a read from the front or from a backlog's
// bookmark.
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
			t.queueFiltered(crowdEndSQL, c.filter, skippedMargin, manySkipped).Query(into(&end.priority, &end.seq))
		})
		if err == nil && end.seq > 0 { // Without a bookmark, claims are only slower.
			c.bookmarkSkipped(end)
		}
	}
}

// reviewBookmark drops the bookmark if a settlement may have left messages ahead of it.
func (c *claim) reviewBookmark(s storekit.Settlement, unparked bool) {
	switch mark := c.bookmark.Load(); {
	case mark == nil:
	case s.Outcome == storekit.Released, mark.afterSkipped && (unparked || !c.behindSkipped):
		c.dropBookmark()
	case !mark.afterSkipped && s.EndsClaim && mark.token == c.token:
		c.bookmark.CompareAndSwap(mark, nil)
	}
}

// otherPrioritiesSQL says whether anything is ready that a claim from a bookmark cannot see.
const otherPrioritiesSQL = `
SELECT (SELECT true FROM {outbox} WHERE {is ready} AND priority > $1::smallint AND claim IS NULL ORDER BY priority DESC, seq LIMIT 1) IS TRUE
    OR (SELECT true FROM {outbox} WHERE {is ready} AND priority < $1::smallint AND claim IS NULL ORDER BY priority DESC, seq LIMIT 1) IS TRUE`

// takeBehindSkipped claims from a bookmark behind skipped messages, if there is one. It reports whether
// the claim is done.
func (c *claim) takeBehindSkipped(ctx context.Context) (done bool, _ error) {
	mark := c.bookmark.Load()
	if mark == nil || !mark.afterSkipped || time.Now().After(mark.expires) || mark.suspectGap != c.req.SuspectGap || !mark.filter.sameSkips(c.filter) {
		return false, nil
	}
	window, unseen := c.front(mark), false
	window.afterwards = func(t *trip) { t.queue(otherPrioritiesSQL, mark.priority).Query(into(&unseen)) }
	round, err := c.take(ctx, window)
	if err != nil || round.woken > 0 || c.outdated || len(round.blocked.keys) > 0 || unseen && !c.found() {
		c.dropBookmark()
		return c.found(), err
	}
	c.behindSkipped, c.worthSettingAside = true, false
	return true, nil
}
