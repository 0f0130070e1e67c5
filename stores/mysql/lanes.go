package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// entry is what the search for messages needs to know of one.
type entry struct {
	version

	topic, line, shelf        string
	turn                      int64
	priority, size, suspicion int

	// due says that it is unowned, neither published nor abandoned, and past its delays.
	due bool

	// head is the ID of the first message in its line, once withHeads has looked.
	head string
}

func (e *entry) fields() []any {
	return append(e.version.fields(), &e.topic, text{&e.line}, &e.shelf, &e.turn, &e.priority, &e.size, &e.suspicion, &e.due)
}

func entryID(e entry) string { return e.id }

func (e entry) follows() bool { return e.line != "" && e.head != e.id }

func (e entry) candidate() storekit.Candidate {
	return storekit.Candidate{Seq: e.seq, Priority: e.priority, Size: e.size, Line: e.line}
}

const (
	suspicionSQL = "started - finished - cleared"
	entryColumns = versionColumns + ", topic, line, shelf, turn, priority, size, " + suspicionSQL +
		", claim = 0 AND lane < " + laneAbandoned + " AND COALESCE(retry_at, deliver_after, " + nowSQL + ") <= " + nowSQL
)

// entries takes an index, and the rest of the statement from its condition on.
func (s *session) entries(index, rest string) []entry {
	return collect(s, (*entry).fields, "SELECT "+entryColumns+" FROM "+s.by(index)+" WHERE "+rest)
}

func (s *session) entriesByID(ids []string) []entry {
	return forIDs(ids, func(where string) []entry { return s.entries("PRIMARY", where) })
}

// withHeads fills in the head of each entry. It looks down each line only once, since
// the deleted entries at the front of a busy one can be many.
func (s *session) withHeads(entries []entry) []entry {
	asking := map[string]string{}
	for _, e := range entries {
		if e.line != "" {
			asking[e.line] = e.id
		}
	}
	heads := index(forIDs(slices.Collect(maps.Values(asking)), func(where string) []entry {
		return collect(s, func(e *entry) []any { return []any{text{&e.line}, text{&e.head}} },
			"SELECT line, (SELECT h.id FROM "+s.rows+" AS h FORCE INDEX (line) WHERE h.line = m.line ORDER BY h.line, h.seq LIMIT 1) FROM "+
				s.rows+" AS m FORCE INDEX (PRIMARY) WHERE "+where)
	}), func(e entry) string { return e.line })
	for i, e := range entries {
		entries[i].head = heads[e.line].head
	}
	return entries
}

// pages reads the unowned messages in a lane, in the index's order and in pages that grow.
// It asks for the condition anew each time.
func (s *session) pages(lane string, size int, where func() string) iter.Seq[[]entry] {
	return func(yield func([]entry) bool) {
		for after := "TRUE"; ; size = min(4*size, evtoutbox.MaxPerRequest) {
			page := s.entries("lanes", fmt.Sprintf("lane = %s AND claim = 0 AND %s AND %s ORDER BY lane, shelf, turn, seq LIMIT %d", lane, after, where(), size))
			if len(page) == 0 || !yield(page) || len(page) < size {
				return
			}
			last := page[len(page)-1]
			after = fmt.Sprintf("(shelf > %[1]s OR shelf = %[1]s AND (turn > %[2]d OR turn = %[2]d AND seq > %[3]d))", literal(last.shelf), last.turn, last.seq)
		}
	}
}

// overdue is the condition for a lane that is ordered by time.
func overdue() string { return "shelf = x'' AND turn <= " + micros(nowSQL) }

// survey is the first turn in each lane, if it has one, and the end of the first lease.
type survey struct {
	now                                                        time.Time
	waiting, published, lease, doubted, shelved, parked, ready sql.NullInt64
}

func (n names) firstTurn(lane string) string {
	return "(SELECT turn FROM " + n.by("lanes") + " WHERE lane = " + lane + " ORDER BY lane, shelf, turn LIMIT 1)"
}

// survey takes the ready lane to have messages, unless told to look. In a drain, its front is
// full of deleted entries that would be read past twice.
func (t *table) survey(ctx context.Context, call string, lookAtReady bool) (survey, error) {
	ready := "0"
	if lookAtReady {
		ready = t.firstTurn(laneReady)
	}
	n, err := t.glance(ctx, call, []string{
		micros(nowSQL), t.firstTurn(laneWaiting), t.firstTurn(lanePublished), "(SELECT " + micros("MIN(lease_until)") + " FROM " + t.claims + ")",
		t.firstTurn(laneDoubted), t.firstTurn(laneShelved), t.firstTurn(laneParked), ready,
	})
	if err != nil {
		return survey{}, err
	}
	return survey{time.UnixMicro(n[0].Int64), n[1], n[2], n[3], n[4], n[5], n[6], n[7]}, nil
}

// until returns the time that is left until one of the survey's moments.
func (v survey) until(moment sql.NullInt64) time.Duration {
	if !moment.Valid {
		return math.MaxInt64
	}
	return max(0, time.UnixMicro(moment.Int64).Sub(v.now))
}

func (v survey) mayClaim() bool {
	return v.ready.Valid || v.doubted.Valid || v.shelved.Valid || v.until(v.waiting) == 0
}

// IdleFor implements [evtoutbox.Idler].
func (t *table) IdleFor(ctx context.Context, limit time.Duration) (time.Duration, error) {
	v, err := t.survey(ctx, "look for work", true)
	if err != nil || v.mayClaim() || v.parked.Valid {
		return 0, err
	}
	return max(0, min(limit, v.until(v.waiting), v.until(v.published), v.until(v.lease))), nil
}
