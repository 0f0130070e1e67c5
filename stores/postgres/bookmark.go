package postgres

import (
	"cmp"
	"sync/atomic"
	"time"
)

// place is a position in the ready index, or in a topic's part of the shelf.
type place struct {
	priority int32
	seq      int64
}

func (p place) compare(other place) int {
	return cmp.Or(cmp.Compare(other.priority, p.priority), cmp.Compare(p.seq, other.seq))
}

// bookmark lets a claim on a backlog begin where the last one ended. The front of
// the index holds what is in flight, and under an old snapshot every row that has
// been deleted since.
//
// It decides nothing about what is delivered. It serves only beside an open claim,
// where the order among keys is best effort, and claims start from the front again
// at short intervals and before they come back empty.
type bookmark struct {
	place

	// leftBy is the token of the claim that it serves beside.
	leftBy  string
	expires time.Time
}

const (
	shortestBookmark = 250 * time.Millisecond
	longestBookmark  = 2 * time.Second
)

// bookmarkSlot holds a table's bookmark, if it has one.
type bookmarkSlot struct{ current atomic.Pointer[bookmark] }

// take empties the slot, and returns the bookmark if it is still good.
func (s *bookmarkSlot) take() *bookmark {
	if mark := s.current.Swap(nil); mark != nil && time.Now().Before(mark.expires) {
		return mark
	}
	return nil
}

// leave is for a claim that began at that time, from a bookmark or else the front.
func (s *bookmarkSlot) leave(by *batch, next place, from *bookmark, began time.Time) {
	mark := &bookmark{place: next, leftBy: by.token}
	if from != nil {
		mark.expires = from.expires
	} else {
		mark.expires = bookmarkExpiry(began)
	}
	s.current.Store(mark)
}

// bookmarkExpiry puts the next walk from the front off for longer, the slower this one was.
func bookmarkExpiry(began time.Time) time.Time {
	return time.Now().Add(min(max(8*time.Since(began), shortestBookmark), longestBookmark))
}

// claimEnded drops the bookmark that the claim left.
func (s *bookmarkSlot) claimEnded(ended *batch) {
	if mark := s.current.Load(); mark != nil && mark.leftBy == ended.token {
		s.current.CompareAndSwap(mark, nil)
	}
}

// drop is for when messages may have come back to the front.
func (s *bookmarkSlot) drop() { s.current.Store(nil) }
