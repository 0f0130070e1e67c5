package mysql

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	// crowd is the fewest messages that are worth setting aside.
	crowd = 100

	setAsideFor = 750 * time.Millisecond
)

func (s *session) place(entries []entry, lane string) {
	s.ifUnchanged(entries, func(ids []string) { s.update(ids, "placed = "+lane) })
}

// setAside takes out of the ready lane what this store's claims have to read past: it shelves
// messages on skipped topics, and parks those behind one that cannot go. It stops where most can.
func (t *table) setAside(s *session) {
	if !s.scan(fmt.Sprintf("SELECT seq FROM %s WHERE lane = %s LIMIT 1 OFFSET %d", s.by("lanes"), laneReady, crowd), new(int64)) {
		return
	}
	t.mu.Lock()
	usual := t.usual.WithDefaults()
	t.mu.Unlock()
	q, began := s.newSearch(usual), time.Now()
	for page := range s.pages(laneReady, evtoutbox.MaxPerRequest/4, func() string { return "shelf = x''" }) {
		var headIDs, keys []string
		for _, e := range s.withHeads(page) {
			if e.follows() {
				headIDs = append(headIDs, e.head)
			}
		}
		heads := index(s.entriesByID(headIDs), entryID)
		// A key whose head has only just been claimed is moving.
		young := column[int64](s, "SELECT token FROM "+s.claims+" WHERE taken_at > "+fromNow(-time.Second))

		var parked, shelved []entry
		for _, e := range page {
			head, found := heads[e.head]
			switch skipped := !q.allowed(e.id, e.topic, 0); {
			case e.follows() && (skipped || found && !q.canGo(head) && !slices.Contains(young, head.claim)):
				parked, keys = append(parked, e), append(keys, e.line)
			case skipped:
				shelved = append(shelved, e)
			}
		}
		stuck := len(parked) + len(shelved)
		if stuck < min(crowd, len(page)/2) {
			return
		}
		s.place(shelved, laneShelved)
		s.place(parked, laneParked)
		if s.unpark(keys); stuck < len(page)/2 || time.Since(began) > setAsideFor {
			return
		}
	}
}

// unpark brings back the heads of these lines, if they are parked. The rest are claimed where they
// lie. It follows the commit of each change to a line, so of two that race, the later sees both.
func (s *session) unpark(keys []string) {
	keys = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(keys))), func(key string) bool { return key == "" })
	if len(keys) == 0 || !s.scan(s.firstTurn(laneParked), new(int64)) {
		return
	}
	// The server opens a table anew for each mention of it, so one subquery serves all the keys.
	head := "(SELECT IF(h.lane = " + laneParked + ", h.id, NULL) FROM " + s.rows + " AS h FORCE INDEX (line) WHERE h.line = k.line ORDER BY h.line, h.seq LIMIT 1)"
	for some := range slices.Chunk(keys, listSize) {
		lines := strings.Join(each(some, func(key string) string { return "SELECT " + literal(key) + " AS line" }), " UNION ALL ")
		ids := collect(s, func(id *string) []any { return []any{text{id}} }, "SELECT "+head+" FROM ("+lines+") AS k")
		s.place(s.entriesByID(slices.DeleteFunc(ids, func(id string) bool { return id == "" })), laneReady)
	}
}

// sweep finds the parked heads that a crash, a held lock or a delete by hand has left behind.
func (t *table) sweep(s *session) {
	t.mu.Lock()
	after := t.sweptUpTo
	t.mu.Unlock()
	keys := column[string](s, fmt.Sprintf("SELECT shelf FROM %s WHERE lane = %s AND shelf > %s GROUP BY lane, shelf ORDER BY lane, shelf LIMIT %d",
		s.by("lanes"), laneParked, literal(after), 2*evtoutbox.MaxPerRequest))
	s.unpark(keys)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sweptUpTo = ""; len(keys) == 2*evtoutbox.MaxPerRequest {
		t.sweptUpTo = keys[len(keys)-1]
	}
}
