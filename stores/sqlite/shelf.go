package sqlite

import (
	"maps"
	"slices"
)

const (
	shelfSQL = selectCandidatesSQL + `{outbox} AS message INDEXED BY {shelved index}
WHERE state = 'shelved' AND topic = ?2
ORDER BY priority DESC, seq LIMIT -1 OFFSET ?3`

	// Blobs sort after all text. A topic that is one is a stray.
	nextShelfSQL = "SELECT topic, " + rankColumns + ` FROM {outbox} INDEXED BY {shelved index}
WHERE state = 'shelved' AND topic >= ?1 AND topic < x''
ORDER BY topic, priority DESC, seq LIMIT 1`

	// shelvesStep is how many topics one recovery lists.
	shelvesStep = 2000
)

// shelf is a topic that has shelved messages.
type shelf struct {
	topic  string
	front  rank  // Its best message, when last seen.
	newest int64 // The last seq that this store shelved there, or zero.
	empty  bool
}

// listShelves takes one step down the index for each topic, and all of them if the limit
// is negative. It returns the topic to go on from, which after the last is "".
func (db *session) listShelves(from string, limit int) (found []shelf, next string) {
	for len(found) != limit {
		var s shelf
		if db.scan(nextShelfSQL, []any{from}, &s.topic, &s.front.priority, &s.front.seq) == 0 {
			return found, ""
		}
		found, from = append(found, s), s.topic+"\x00"
	}
	return found, from
}

// addShelf notes that a topic has a shelved message.
func (f *searchCache) addShelf(topic string, at rank) *shelf {
	s := f.shelves[topic]
	if s == nil || s.empty {
		s = &shelf{topic: topic, front: at}
		f.shelves[topic] = s
		for _, v := range f.views {
			if v.allows(topic) {
				v.shelves = append(v.shelves, s)
			}
		}
	}
	if at.compare(s.front) < 0 {
		s.front = at
	}
	return s
}

func (f *searchCache) addShelves(found []shelf) {
	if f.shelves == nil {
		f.shelves = map[string]*shelf{}
	}
	maps.DeleteFunc(f.shelves, func(_ string, s *shelf) bool { return s.empty })
	for _, s := range found {
		f.addShelf(s.topic, s.front)
	}
}

func (v *view) shelvesByRank() []*shelf {
	v.shelves = slices.DeleteFunc(v.shelves, func(s *shelf) bool { return s.empty })
	slices.SortFunc(v.shelves, func(a, b *shelf) int { return a.front.compare(b.front) })
	return v.shelves
}

// lastShelved is nil if this store has shelved nothing for the view lately.
func (v *view) lastShelved() (last *shelf) {
	for _, s := range v.shelves {
		if s.newest > 0 && (last == nil || s.newest > last.newest) {
			last = s
		}
	}
	return last
}

// leadToShelves reads a shelved topic only when the search reaches its best message, so a claim
// reads about as many topics as it takes messages.
func (s *search) leadToShelves(shelves []*shelf) {
	if len(shelves) == 0 {
		return
	}
	s.addLead(shelves[0].front, func() {
		s.leadToShelves(shelves[1:])
		s.readShelf(shelves[0], 0, min(s.req.Limit/len(s.view.shelves), sortStep)+2)
	})
}

func (s *search) readShelf(from *shelf, offset, count int) {
	var read []candidate
	for m := range s.candidates(shelfSQL, from.topic, offset) {
		if read = append(read, m); len(read) == count {
			break
		}
	}
	if offset == 0 && s.db.err == nil {
		if from.empty = len(read) == 0; !from.empty {
			from.front = read[0].rank
		}
	}
	for i, m := range read {
		s.addLead(m.rank, func() {
			s.consider(m)
			if !s.trial && s.took(m.seq) && from.front == m.rank && i+1 < len(read) {
				from.front = read[i+1].rank
			}
			if i+1 == count && !s.full {
				s.readShelf(from, offset+count, 2*count)
			}
		})
	}
}
