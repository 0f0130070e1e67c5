package memory

import (
	"container/heap"
	"container/list"
	"time"
)

// The index lets a claim find ready messages without walking past the others.
// It holds only entries that are free and first on their key, or outside any
// order. A claim reaches the rest of a key through its line.

// lane groups the entries that a request allows or rules out together.
type lane struct {
	topic     string
	suspicion int
}

// free reports whether the entry is unowned and still has to be delivered.
func (e *entry) free() bool {
	return e.owner == nil && e.abandoned == "" && e.publishedAt.IsZero()
}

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
	if e.queue != nil {
		heap.Remove(e.queue, e.index)
	}
	switch {
	case e.deleted:
	case !e.publishedAt.IsZero():
		heap.Push(s.retained, e)
	case !e.free() || !e.first():
	case e.dueAt.After(now):
		heap.Push(s.notDue, e)
	default:
		key := lane{topic: e.Topic, suspicion: e.suspicion()}
		if s.lanes[key] == nil {
			s.addLane(key)
		}
		heap.Push(s.lanes[key], e)
	}
}

// joinLine gives an ordered entry its place on its key, which for a new one is
// the last.
func (s *table) joinLine(e *entry, now time.Time) {
	if !e.Ordered() || e.place != nil {
		return
	}
	if s.lines[e.Key] == nil {
		s.lines[e.Key] = list.New()
	}
	line := s.lines[e.Key]
	if line.Len() == 0 || entryAt(line.Back()).seq < e.seq {
		e.place = line.PushBack(e)
		return
	}
	next := line.Front()
	// Repairs come oldest first, so the last one saves walking the line again.
	if last := s.rejoined; last != nil && last.place != nil && last.Key == e.Key && last.seq < e.seq {
		next = last.place
	}
	for entryAt(next).seq < e.seq {
		next = next.Next()
	}
	e.place, s.rejoined = line.InsertBefore(e, next), e
	s.reindex(entryAt(next), now)
}

// leaveLine lets the messages behind the entry stop waiting for it.
func (s *table) leaveLine(e *entry, now time.Time) {
	if e.place == nil {
		return
	}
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

func goesFirst(a, b *entry) bool {
	if a.Priority != b.Priority {
		return a.Priority > b.Priority
	}
	return a.seq < b.seq
}

func dueSooner(a, b *entry) bool {
	return a.dueAt.Before(b.dueAt)
}

func publishedSooner(a, b *entry) bool {
	return a.publishedAt.Before(b.publishedAt)
}

// queue is a heap whose entries know their places, so that any can be removed.
type queue struct {
	entries []*entry
	before  func(a, b *entry) bool
}

func (q *queue) Len() int           { return len(q.entries) }
func (q *queue) Less(i, j int) bool { return q.before(q.entries[i], q.entries[j]) }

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
