package memory

import (
	"container/heap"
	"context"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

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
	candidates *queue
	lenders    map[*entry]*queue // The lane that a candidate was the best of.
}

func (s *table) newSearch(req evtoutbox.ClaimRequest, now time.Time) *search {
	c := &search{
		store: s, req: req, now: now,
		ids:        map[string]bool{},
		candidates: &queue{before: goesFirst},
		lenders:    map[*entry]*queue{},
	}
	if len(req.IDs) > 0 {
		for _, id := range req.IDs {
			c.ids[id] = true
		}
		for id := range c.ids {
			if e := s.entries[id]; e != nil && e.first() && c.allows(e) {
				c.borrow(e)
			}
		}
		return c
	}
	for key, entries := range s.lanes {
		if entries.Len() == 0 {
			delete(s.lanes, key)
		} else if c.allows(entries.entries[0]) {
			c.borrowBest(entries)
		}
	}
	return c
}

// allows holds every condition for being ready, except the order of a key.
func (c *search) allows(e *entry) bool {
	suspect := e.attempts.Gap() >= c.req.SuspectGap
	return e.free() &&
		!e.dueAt.After(c.now) &&
		suspect == c.req.Suspect &&
		(len(c.ids) == 0 || c.ids[e.ID]) &&
		!c.store.paused[e.Topic] &&
		!slices.Contains(c.req.SkipTopics, e.Topic)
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
