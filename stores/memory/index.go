package memory

import (
	"cmp"
	"container/heap"
	"container/list"
	"time"
)

// The index lets a claim find ready messages without walking past the others.
// It holds only entries that are free and first on their key, or outside any
// order. A claim reaches the rest of a key through its line.

// first reports whether the entry has nothing to wait for on its key.
func (e *entry) first() bool {
	return e.place == nil || e.place.Prev() == nil
}

// follower returns the next entry on the key, or nil.
func (e *entry) follower() *entry {
	if e.place == nil || e.place.Next() == nil {
		return nil
	}
	return entryAt(e.place.Next())
}

func entryAt(place *list.Element) *entry {
	e, _ := place.Value.(*entry)
	return e
}

// reindex puts the entry where its state says that it belongs, which may be
// nowhere. Every change of state ends with it.
func (s *table) reindex(e *entry, now time.Time) {
	switch inLine := e.InLine() && !e.deleted; {
	case inLine && e.place == nil:
		s.joinLine(e, now)
	case !inLine && e.place != nil:
		s.leaveLine(e, now)
	}
	if e.queue != nil {
		heap.Remove(e.queue, e.index)
	}
	switch {
	case e.deleted || e.cancelledBy != nil:
	case !e.PublishedAt.IsZero():
		heap.Push(s.retained, e)
	case e.Owner != "" || e.Reason != "" || !e.first():
	case e.Due(now):
		heap.Push(s.laneOf(e), e)
	default:
		heap.Push(s.notDue, e)
	}
}

// joinLine gives an ordered entry its place on its key, which for a new one is
// the last.
func (s *table) joinLine(e *entry, now time.Time) {
	if s.lines[e.Key] == nil {
		s.lines[e.Key] = list.New()
	}
	line := s.lines[e.Key]
	if line.Len() == 0 || entryAt(line.Back()).Seq < e.Seq {
		e.place = line.PushBack(e)
		return
	}
	next := line.Front()
	// Repairs come oldest first, so starting from the last repaired entry saves walking the line
	// again.
	if last := s.rejoined; last != nil && last.place != nil && last.Key == e.Key && last.Seq < e.Seq {
		next = last.place
	}
	for entryAt(next).Seq < e.Seq {
		next = next.Next()
	}
	e.place, s.rejoined = line.InsertBefore(e, next), e
	s.reindex(entryAt(next), now)
}

// leaveLine lets the messages behind the entry stop waiting for it.
func (s *table) leaveLine(e *entry, now time.Time) {
	line, follower := s.lines[e.Key], e.follower()
	line.Remove(e.place)
	e.place = nil
	if line.Len() == 0 {
		delete(s.lines, e.Key)
	}
	if follower != nil {
		s.reindex(follower, now)
	}
}

func byRank(a, b *entry) int {
	if a.Priority != b.Priority {
		return cmp.Compare(b.Priority, a.Priority)
	}
	return cmp.Compare(a.Seq, b.Seq)
}

func (e *entry) dueAt() time.Time { return cmp.Or(e.RetryAt, e.DeliverAfter) }

func byDueTime(a, b *entry) int { return a.dueAt().Compare(b.dueAt()) }

func byExpiry(a, b *entry) int { return a.ExpiresAt.Compare(b.ExpiresAt) }

// queue is a heap whose entries know their places, so that any can be removed.
type queue struct {
	entries []*entry
	compare func(a, b *entry) int
}

// best returns nil if the queue is empty.
func (q *queue) best() *entry {
	if len(q.entries) == 0 {
		return nil
	}
	return q.entries[0]
}

func (q *queue) Len() int           { return len(q.entries) }
func (q *queue) Less(i, j int) bool { return q.compare(q.entries[i], q.entries[j]) < 0 }

func (q *queue) Swap(i, j int) {
	q.entries[i], q.entries[j] = q.entries[j], q.entries[i]
	q.entries[i].index, q.entries[j].index = i, j
}

func (q *queue) Push(x any) {
	e, _ := x.(*entry)
	e.queue, e.index = q, len(q.entries)
	q.entries = append(q.entries, e)
}

func (q *queue) Pop() any {
	last := len(q.entries) - 1
	e := q.entries[last]
	q.entries[last], e.queue = nil, nil
	q.entries = q.entries[:last]
	return e
}
