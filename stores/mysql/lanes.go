package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"math"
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
	return collect(s, (*entry).fields, "SELECT "+s.floor.hint()+entryColumns+" FROM "+s.by(index)+" WHERE "+rest)
}

func (s *session) entriesByID(ids []string) []entry {
	return forIDs(ids, func(where string) []entry { return s.entries("PRIMARY", where) })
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

// survey has the first turn in each lane that has messages, and the end of the first lease.
type survey struct {
	now                                                        time.Time
	waiting, published, lease, doubted, shelved, parked, ready sql.NullInt64

	// floor and paused are valid if there is a floor, and a paused topic.
	floor, paused sql.NullInt64
}

func (n names) firstTurn(lane string) string { return n.firstTurnWhere("lane = " + lane) }

func (n names) firstTurnWhere(condition string) string {
	return "(SELECT turn FROM " + n.by("lanes") + " WHERE " + condition + " ORDER BY lane, shelf, turn LIMIT 1)"
}

// A survey reads only the parts that its caller needs, since a lane's front may be slow to cross.
const (
	surveyClaimable = 1 << iota
	surveyReady     // Without it, the ready lane is taken to have messages.
	surveyLeases
	surveyPublished
)

func (t *table) survey(ctx context.Context, call string, parts int) (survey, error) {
	v, from := survey{ready: sql.NullInt64{Valid: true}}, t.polledFloor()
	var now sql.NullInt64
	numbers, into := []string{micros(nowSQL)}, []*sql.NullInt64{&now}
	ask := func(part int, number *sql.NullInt64, query string) {
		if parts&part != 0 {
			numbers, into = append(numbers, query), append(into, number)
		}
	}
	ask(surveyClaimable, &v.waiting, t.firstTurn(laneWaiting))
	ask(surveyClaimable, &v.doubted, t.firstTurn(laneDoubted))
	ask(surveyClaimable, &v.shelved, t.firstTurn(laneShelved))
	ask(surveyClaimable, &v.parked, t.firstTurn(laneParked))
	ask(surveyClaimable, &v.floor, t.floorSQL())
	ask(surveyClaimable, &v.paused, "(SELECT 1 FROM "+t.settings+" WHERE setting = 'paused' LIMIT 1)")
	ask(surveyReady, &v.ready, t.firstTurnWhere("lane = "+laneReady+" AND "+from.readySQL()))
	ask(surveyLeases, &v.lease, "(SELECT "+micros("MIN(lease_until)")+" FROM "+t.claims+")")
	ask(surveyPublished, &v.published, t.firstTurn(lanePublished))
	found, err := t.poll(ctx, call, numbers)
	if err != nil {
		return survey{}, err
	}
	for i, number := range into {
		*number = found[i]
	}
	if v.now = time.UnixMicro(now.Int64); parts&surveyClaimable != 0 {
		t.notePolledFloor(v.floor.Int64)
		v.ready.Valid = v.ready.Valid || v.floor.Int64 < from.ready // The query began too high.
	}
	return v, nil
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
	v, err := t.survey(ctx, "look for work", surveyClaimable|surveyReady|surveyLeases|surveyPublished)
	if err != nil || v.mayClaim() || v.parked.Valid || v.floor.Valid {
		return 0, err
	}
	return max(0, min(limit, v.until(v.waiting), v.until(v.published), v.until(v.lease))), nil
}
