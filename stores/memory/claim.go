package memory

import (
	"container/heap"
	"context"
	"slices"
	"sort"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// recentEntries is how far back a claim looks for the newest message.
const recentEntries = 10_000

// Claim takes ownership of ready messages, as [evtoutbox.Store] describes.
func (s *table) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	req = req.WithDefaults()
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()

	now := time.Now()
	for s.notDue.Len() > 0 && !s.notDue.entries[0].dueAt.After(now) {
		s.reindex(s.notDue.entries[0], now)
	}

	b := &batch{store: s, lease: req.Lease, expiresAt: now.Add(req.Lease), owned: map[string]*entry{}}
	search := s.newSearch(req, now)
	if req.Suspect && req.Peek && search.candidates.Len() > 0 {
		b.messages = []evtoutbox.ClaimedMessage{{Message: evtoutbox.Message{ID: search.candidates.entries[0].ID}}}
	}
	for bytes := 0; len(b.messages) < req.Limit && search.candidates.Len() > 0; {
		e := search.candidates.entries[0]
		if bytes += e.Size(); bytes > req.MaxBytes && len(b.messages) > 0 {
			break
		}
		b.take(e, now)
		search.advancePast(e)
	}
	search.end()
	if len(b.owned) > 0 {
		s.claims[b] = struct{}{}
	}
	return b, nil
}

// search yields the entries that one claim may take, the best first. It borrows
// them from the index: at any time the best of each allowed lane, and the next
// on each key that the claim has reached.
type search struct {
	store      *table
	req        evtoutbox.ClaimRequest
	now        time.Time
	ids        map[string]bool
	skipped    map[string]bool
	routes     evtoutbox.ClaimRequest // The request's patterns alone.
	candidates *queue
	lenders    map[*entry]*queue // The lane that a candidate was the best of.
}

func (s *table) newSearch(req evtoutbox.ClaimRequest, now time.Time) *search {
	c := &search{
		store: s, req: req, now: now,
		ids:        setOf(req.IDs),
		skipped:    setOf(req.SkipTopics),
		routes:     evtoutbox.ClaimRequest{Only: req.Only, SkipPatterns: req.SkipPatterns},
		candidates: &queue{before: goesFirst},
		lenders:    map[*entry]*queue{},
	}
	switch {
	case req.Limit <= 0:
	case len(req.IDs) > 0:
		for id := range c.ids {
			if e := s.entries[id]; e != nil && e.first() && c.allows(e) {
				c.borrow(e)
			}
		}
	case req.Newest && req.Limit == 1 && c.borrowNewest():
	default:
		for _, entries := range c.bestLanes() {
			c.borrowBest(entries)
		}
	}
	return c
}

func setOf(values []string) map[string]bool {
	set := make(map[string]bool, len(values))
	for _, value := range values {
		set[value] = true
	}
	return set
}

// bestLanes returns the allowed lanes whose best entries go first. A claim cannot
// reach more lanes than its limit.
func (c *search) bestLanes() []*queue {
	var best []*queue
	for key, entries := range c.store.viewOf(c.routes).lanes {
		if entries.Len() == 0 {
			c.store.removeLane(key)
			continue
		}
		head := entries.entries[0]
		if len(best) == c.req.Limit && goesFirst(best[len(best)-1].entries[0], head) || !c.allowsLane(key) {
			continue
		}
		at := sort.Search(len(best), func(i int) bool { return goesFirst(head, best[i].entries[0]) })
		best = slices.Insert(best, at, entries)
		best = best[:min(len(best), c.req.Limit)]
	}
	return best
}

// borrowNewest offers the least tried, and then the last written, of the recent entries
// that are ready, and reports whether there is one.
func (c *search) borrowNewest() bool {
	var best *entry
	written := c.store.written
	for _, e := range slices.Backward(written[max(0, len(written)-recentEntries):]) {
		if (best == nil || e.attempts.Finished < best.attempts.Finished) && !e.deleted && e.first() && c.allows(e) {
			best = e
		}
	}
	if best != nil {
		c.borrow(best)
	}
	return best != nil
}

// allows holds every condition for being ready, except the order of a key.
func (c *search) allows(e *entry) bool {
	return e.free() &&
		!e.dueAt.After(c.now) &&
		(len(c.ids) == 0 || c.ids[e.ID]) &&
		c.allowsLane(lane{topic: e.Topic, suspicion: e.suspicion()}) &&
		c.routes.AllowsTopic(e.Topic)
}

func (c *search) allowsLane(key lane) bool {
	suspect := key.suspicion >= c.req.SuspectGap
	return suspect == c.req.Suspect && !c.store.paused[key.topic] && !c.skipped[key.topic]
}

// advancePast offers what comes after an entry that was taken. This is the only
// way in for a follower, so it is never claimed without those before it.
func (c *search) advancePast(e *entry) {
	if lender := c.lenders[e]; lender != nil && lender.Len() > 0 {
		c.borrowBest(lender)
	}
	if next := e.follower(); next != nil && c.allows(next) {
		c.borrow(next)
	}
}

func (c *search) borrowBest(from *queue) {
	best := from.entries[0]
	c.lenders[best] = from
	c.borrow(best)
}

func (c *search) borrow(e *entry) {
	if e.queue != nil {
		heap.Remove(e.queue, e.index)
	}
	heap.Push(c.candidates, e)
}

// end gives the candidates that were not taken back to the index.
func (c *search) end() {
	for c.candidates.Len() > 0 {
		c.store.reindex(c.candidates.entries[0], c.now)
	}
}
