package mysql

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	// fewestToSetAside is the fewest messages that are worth the writes.
	fewestToSetAside = 100

	setAsideFor = 750 * time.Millisecond
)

func (s *session) place(entries []entry, lane string) {
	s.ifUnchanged(entries, func(ids []string) {
		if s.update(ids, "placed = "+lane); lane == laneReady {
			seq := lowestSeq(entries)
			s.lowerFloor(seq)
			s.floor.ready = min(s.floor.ready, seq)
		}
	})
}

// setAside takes out of the ready lane what this store's claims have to read past: it shelves
// messages on skipped topics, and parks those behind a blocked message. It stops at the first page
// on which most messages can be claimed.
func (t *table) setAside(s *session, v survey) {
	if s.floor.token == 0 && !s.scan(fmt.Sprintf("SELECT seq FROM %s WHERE lane = %s LIMIT 1 OFFSET %d", s.by("lanes"), laneReady, fewestToSetAside), new(int64)) {
		return
	}
	t.mu.Lock()
	usual := t.usual.WithDefaults()
	t.mu.Unlock()
	q, began := s.newSearch(usual, v), time.Now()
	for page := range s.pages(laneReady, evtoutbox.MaxPerRequest/4, func() string { return s.floor.readySQL() }) {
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
			case e.follows() && (skipped || found && !q.claimable(head) && !slices.Contains(young, head.claim)):
				parked, keys = append(parked, e), append(keys, e.line)
			case skipped:
				shelved = append(shelved, e)
			}
		}
		stuck := len(parked) + len(shelved)
		holdsFloor := slices.ContainsFunc(slices.Concat(parked, shelved), func(e entry) bool { return e.seq <= s.floor.ready })
		if stuck < min(fewestToSetAside, len(page)/2) && !holdsFloor {
			return
		}
		s.place(shelved, laneShelved)
		s.place(parked, laneParked)
		if t.unpark(s, keys); stuck < len(page)/2 || time.Since(began) > setAsideFor {
			return
		}
	}
}

// unpark brings back the heads of these lines, if they are parked. Their followers are claimed from
// the parked lane. It runs after each change to a line commits, so of two racing changes, the later sees both.
func (t *table) unpark(s *session, keys []string) {
	keys = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(keys))), func(key string) bool { return key == "" })
	if len(keys) == 0 || !s.scan(s.firstTurn(laneParked), new(int64)) {
		return
	}
	if s.floor.token == 0 && t.polledFloor().ready > 0 {
		t.loadFloor(s)
	}
	busy := s.busyLines(keys)
	s.place(forIDs(each(s.busyHeads(busy), func(e entry) string { return e.head }), func(where string) []entry {
		return s.entries("PRIMARY", where+" AND lane = "+laneParked)
	}), laneReady)
	keys = slices.DeleteFunc(keys, func(key string) bool { _, is := busy[key]; return is })

	// The server opens a table anew for each mention of it, so one subquery serves all the keys.
	head := "(SELECT IF(h.lane = " + laneParked + ", h.id, NULL) FROM " + s.rows + " AS h FORCE INDEX (line) WHERE h.line = k.line ORDER BY h.line, h.seq LIMIT 1)"
	for some := range slices.Chunk(keys, listSize) {
		lines := strings.Join(each(some, func(key string) string { return "SELECT " + literal(key) + " AS line" }), " UNION ALL ")
		ids := collect(s, func(id *string) []any { return []any{text{id}} }, "SELECT "+head+" FROM ("+lines+") AS k")
		s.place(s.entriesByID(slices.DeleteFunc(ids, func(id string) bool { return id == "" })), laneReady)
	}
}

// unparkStranded finds heads that are still parked because of a crash, a held lock or a delete by hand.
func (t *table) unparkStranded(s *session) {
	t.mu.Lock()
	after := t.unparkedUpTo
	t.mu.Unlock()
	keys := column[string](s, fmt.Sprintf("SELECT shelf FROM %s WHERE lane = %s AND shelf > %s GROUP BY lane, shelf ORDER BY lane, shelf LIMIT %d",
		s.by("lanes"), laneParked, literal(after), 2*evtoutbox.MaxPerRequest))
	t.unpark(s, keys)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.unparkedUpTo = ""; len(keys) == 2*evtoutbox.MaxPerRequest {
		t.unparkedUpTo = keys[len(keys)-1]
	}
}
