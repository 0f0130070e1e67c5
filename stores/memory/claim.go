package memory

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// recentEntries is how far back a claim looks for the newest message.
const recentEntries = 10_000

// Claim takes ownership of ready messages, as [evtoutbox.Store] describes.
func (s *table) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	return locked(ctx, s, func(now time.Time) evtoutbox.Batch { return s.newSearch(req, now).claim(nil) })
}

// claim makes a batch of what the search finds. beforeAck may be nil.
func (c *search) claim(beforeAck func([]*entry, time.Time) error) evtoutbox.Batch {
	switch {
	case len(c.best) == 0:
		return storekit.Unowned()
	case c.req.Suspect && c.req.Peek:
		return storekit.Unowned(c.best[0].ID)
	}
	s := c.store
	s.lastClaim++
	owner := &claim{store: s, token: strconv.Itoa(s.lastClaim), lease: c.req.Lease, expiresAt: c.now.Add(c.req.Lease), beforeAck: beforeAck}
	s.claims[owner] = true
	return storekit.NewBatch(owner, c.take(owner), storekit.MessageID)
}

// search holds the entries that one claim may take next: the best of each allowed
// lane, and the next on each key that the claim has reached.
type search struct {
	store   *table
	req     evtoutbox.ClaimRequest
	now     time.Time
	allowed func(id, topic string, suspicion int) bool
	best    []*entry  // In order, and no more than the limit.
	spare   [2]*entry // Saves an allocation for each message while best is short.
}

func (s *table) newSearch(req evtoutbox.ClaimRequest, now time.Time) *search {
	for e := s.notDue.best(); e != nil && e.Due(now); e = s.notDue.best() {
		s.reindex(e, now)
	}
	req = req.WithDefaults()
	c := &search{store: s, req: req, now: now, allowed: storekit.Allowed(req, nil)}
	switch {
	case req.Limit <= 0:
	case len(req.IDs) > 0:
		for _, id := range req.IDs {
			if e := s.entries[id]; e != nil && e.first() {
				c.offer(e)
			}
		}
	case req.Newest && req.Limit == 1 && c.offerNewest():
	default:
		for key, entries := range s.lanesFor(req) {
			if c.offer(entries.best()); entries.Len() == 0 {
				s.removeLane(key)
			}
		}
	}
	return c
}

// allows holds every condition for being ready, except the order of a key.
func (c *search) allows(e *entry) bool {
	return e.Due(c.now) && e.cancelledBy == nil && !c.store.isPaused(e.Topic) && c.allowed(e.ID, e.Topic, e.suspicion())
}

// offer keeps the entry if it is allowed and among the best. It may be nil.
func (c *search) offer(e *entry) {
	if e == nil || len(c.best) == c.req.Limit && byRank(c.best[len(c.best)-1], e) < 0 || !c.allows(e) {
		return
	}
	if at, known := slices.BinarySearchFunc(c.best, e, byRank); !known {
		c.best = slices.Insert(c.best, at, e)
		c.best = c.best[:min(len(c.best), c.req.Limit)]
	}
}

// offerNewest offers the least tried, and then the last written, of the recent entries
// that are ready, and reports whether there is one.
func (c *search) offerNewest() bool {
	var best *entry
	written := c.store.written
	for _, e := range slices.Backward(written[max(0, len(written)-recentEntries):]) {
		if (best == nil || e.Attempts.Finished < best.Attempts.Finished) && !e.deleted && e.first() && c.allows(e) {
			best = e
		}
	}
	c.offer(best)
	return best != nil
}

// take gives the best entries to the claim, until its batch is full.
func (c *search) take(owner *claim) []evtoutbox.ClaimedMessage {
	msgs := make([]evtoutbox.ClaimedMessage, 0, min(c.req.Limit, len(c.store.entries), evtoutbox.MaxPerRequest))
	for bytes := 0; len(msgs) < c.req.Limit && len(c.best) > 0; {
		e, lane := c.best[0], c.best[0].queue
		if bytes += e.Size(); bytes > c.req.MaxBytes && len(msgs) > 0 {
			break
		}
		msg := e.Take(owner.token, owner.expiresAt)
		msg.Message, msg.Handle = clone(msg.Message), owner
		msgs, owner.taken, c.best = append(msgs, msg), append(owner.taken, e), c.best[1:]
		if len(c.best) == 0 {
			c.best = c.spare[:0]
		}
		c.store.reindex(e, c.now)
		if lane != nil {
			c.offer(lane.best())
		}
		// This is the only way in for a follower, so it is never claimed without those before it.
		c.offer(e.follower())
	}
	return msgs
}
