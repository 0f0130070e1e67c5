package mysql

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"
)

// While any session holds an old snapshot, InnoDB keeps the index entries of deleted rows, and a
// scan from the front of the ready lane or of a key's line steps over all of them. A relay that
// finds the front slow to cross therefore stores a floor: a seq at which such scans may begin.
//
// The floor never passes a row that could still become visible, however late that commits:
//
//   - A statement draws its seqs before it writes its rows. So the floor rises only after a
//     moment at which no statement had the table open, and only to a seq drawn before then.
//   - From that moment, READ UNCOMMITTED shows every lower row, and the floor stops at the first.
//   - A transaction that puts an old row back in the ready lane lowers the floor, and one that
//     puts a row back in its key's line removes the floor.
//
// The floor is a row of the claims table, so a failover undoes it together with what it rests on.
type floor struct {
	// token is new each time that the floor is created. Zero means that there is no floor.
	token int64

	// ready is a seq below which no row is in the ready lane.
	ready int64

	// committed is a seq below which no row can join a key's line.
	committed int64

	// turns are the priorities, negated, in which scans of the ready lane skip to the floor.
	turns string

	lines *lineFloors
}

const (
	floorRow = " WHERE slot = 0"

	// A relay looks at the floor after floorEvery messages. It then rests from that for twenty times
	// as long as the server took to scan, within these bounds.
	floorEvery   = 400
	shortestRest = 100 * time.Millisecond
	longestRest  = 2 * time.Second

	defaultSlowScan = 1500 * time.Microsecond

	mostTurns = 16
)

// floorState is what a table remembers of its floor. The table's mutex guards it.
type floorState struct {
	// A floor is created when the server needs slowScan to cross the front, and removed at half of
	// that. Only tests change it.
	slowScan time.Duration

	// ready is from the latest poll, and may be out of date.
	ready int64

	turns map[int64]bool
	lines *lineFloors

	claimed          int
	raiseAt, auditAt time.Time
}

func (n names) floorSQL() string { return "(SELECT ready_from FROM " + n.claims + floorRow + ")" }

// polledFloor returns the floor that the latest poll saw. A statement that uses it must also read floorSQL.
func (t *table) polledFloor() floor {
	t.mu.Lock()
	defer t.mu.Unlock()
	turns := []string{"0"}
	for _, turn := range slices.Sorted(maps.Keys(t.floor.turns)) {
		turns = append(turns, fmt.Sprint(turn))
	}
	return floor{ready: t.floor.ready, turns: strings.Join(turns, ",")}
}

func (t *table) notePolledFloor(ready int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.floor.ready = ready
}

// loadFloor makes the session's scans begin at the stored floor, if there is one.
func (t *table) loadFloor(s *session) {
	var server int64
	f := floor{turns: t.polledFloor().turns}
	if s.scan("SELECT token, ready_from, committed_below, @@server_id FROM "+s.claims+floorRow, &f.token, &f.ready, &f.committed, &server) {
		t.mu.Lock()
		if t.floor.lines == nil || t.floor.lines.token != f.token || t.floor.lines.server != server {
			t.floor.lines = &lineFloors{token: f.token, server: server, keys: map[string]lineFloor{}}
		}
		f.lines = t.floor.lines
		t.mu.Unlock()
	}
	s.floor = f
}

// floorWasRemoved reports whether the session has searched from a floor that no longer holds.
func (s *session) floorWasRemoved() bool {
	return s.floor.token != 0 && !s.scan(fmt.Sprintf("SELECT slot FROM %s%s AND token = %d", s.claims, floorRow, s.floor.token), new(int64))
}

// Two things keep a scan within its ranges, and out of the deleted entries around them. Its condition
// names a column that the index lacks, or the server would read all of an index that it takes to be
// small. And it pushes no condition down, or MySQL would not test deleted entries against a range's end.
const (
	notCovered = " AND revision IS NOT NULL"
	noPushdown = "/*+ SET_VAR(optimizer_switch = 'index_condition_pushdown=off') */ "
)

// readySQL is the condition for the ready lane from the floor on, less the lane's own number.
// The floor holds for every priority, but the server can seek to it only in those that are named.
func (f floor) readySQL() string {
	if f.ready == 0 {
		return "shelf = x''"
	}
	return fmt.Sprintf("shelf = x'' AND (turn NOT IN (%[1]s) OR turn IN (%[1]s) AND seq >= %[2]d)", f.turns, f.ready) + notCovered
}

// hint leaves pushdown on if there is no floor, since it speeds reading past a blocked backlog.
func (f floor) hint() string {
	if f.token == 0 {
		return ""
	}
	return noPushdown
}

// front is what a scan found in a part of the ready lane.
type front struct {
	first, count int64
	took         time.Duration
}

// scanFront reads the ready lane from a floor up to a seq, which it gives as the first if no row is lower.
func (s *session) scanFront(from floor, below int64) (found front) {
	s.scan(fmt.Sprintf("SELECT %sCOALESCE(MIN(seq), %d), COUNT(*), TIMESTAMPDIFF(MICROSECOND, NOW(6), SYSDATE(6)) * 1000 FROM %s WHERE lane = %s AND %s AND seq < %[2]d",
		noPushdown, below, s.by("lanes"), laneReady, from.readySQL()), &found.first, &found.count, (*int64)(&found.took))
	s.scanTime += found.took
	return found
}

// advanceFloor creates or raises the floor, now and then. The session has just read the chosen
// messages, so their seqs have been drawn on this server.
func (t *table) advanceFloor(s *session, chosen []entry) {
	t.mu.Lock()
	for _, e := range chosen {
		if e.priority != 0 && len(t.floor.turns) < mostTurns {
			if t.floor.turns == nil {
				t.floor.turns = map[int64]bool{}
			}
			t.floor.turns[int64(-e.priority)] = true
		}
	}
	t.floor.claimed += len(chosen)
	due := t.floor.claimed >= floorEvery && time.Now().After(t.floor.raiseAt)
	t.mu.Unlock()
	if !due {
		return
	}

	below, done := lowestSeq(chosen), true
	slow := t.floor.slowScan
	if t.draining.Load() { // Purge lags in any drain, and most of its claims begin at their bookmark.
		slow *= 3
	}
	if s.floor.token == 0 && s.frontIsSlow(below, slow) {
		s.exec(s.newFloorSQL())
		t.loadFloor(s)
	}
	if s.floor.token != 0 && below > s.floor.ready {
		done = s.raiseFloor(below)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.floor.raiseAt = time.Now().Add(min(max(20*s.scanTime, shortestRest), longestRest)); done {
		t.floor.claimed = 0
	}
}

// frontIsSlow times the scan twice, since a busy server can make one slow. A front that is slow
// because of messages that wait there needs setting aside, not a floor.
func (s *session) frontIsSlow(below int64, slow time.Duration) bool {
	const mostInFlight = 4096
	found := s.scanFront(floor{}, below)
	return found.took >= slow && found.count <= mostInFlight && s.scanFront(floor{}, below).took >= slow
}

// newFloorSQL creates a floor at zero, unless there is one. Its lease never ends.
func (n names) newFloorSQL() string {
	return fmt.Sprintf("INSERT INTO %s (slot, token, taken_at, lease_until, seqs, ready_from, committed_below) VALUES (0, %d, %s, '9999-01-01', x'', 0, 0)"+
		" ON DUPLICATE KEY UPDATE slot = 0", n.claims, randomToken(), nowSQL)
}

// raiseFloor returns false if the table was never free of statements.
func (s *session) raiseFloor(below int64) bool {
	if !s.sawNoStatement() {
		return false
	}
	s.exec("SET " + isolation + " = 'READ-UNCOMMITTED'")
	below = s.scanFront(s.floor, below).first
	if s.exec("SET " + isolation + " = 'READ-COMMITTED'"); below <= s.floor.ready {
		return true
	}
	s.transact(func() {
		// The second scan finds rows whose delete may yet be rolled back, and those that were just put back.
		locked := s.floor
		if !s.scan(fmt.Sprintf("SELECT ready_from FROM %s%s AND token = %d%s", s.claims, floorRow, locked.token, skipLocked), &locked.ready) {
			return
		}
		if first := s.scanFront(locked, below).first; first > locked.ready {
			s.exec(fmt.Sprintf("UPDATE %s SET ready_from = %d, committed_below = GREATEST(committed_below, %[2]d)%s", s.claims, first, floorRow))
		}
	})
	return true
}

var notAlphanumeric = regexp.MustCompile(`[^A-Za-z0-9]`)

// sawNoStatement looks a few times for a moment at which no statement has the table open.
// Unlike the list of transactions, this needs no privilege.
func (s *session) sawNoStatement() bool {
	type openTable struct {
		database, name string
		inUse          int
	}
	database := s.database
	if database == "" {
		s.scan("SELECT DATABASE()", text{&database})
	}
	for range 8 {
		tables := collect(s, func(t *openTable) []any { return []any{&t.database, &t.name, &t.inUse, new(int)} },
			"SHOW OPEN TABLES LIKE '"+notAlphanumeric.ReplaceAllString(s.name, "_")+"'")
		tables = slices.DeleteFunc(tables, func(t openTable) bool {
			return !strings.EqualFold(t.database, database) || !strings.EqualFold(t.name, s.name)
		})
		if len(tables) > 0 && !slices.ContainsFunc(tables, func(t openTable) bool { return t.inUse > 0 }) {
			return true
		}
	}
	return false
}

// lowerFloor must be the last statement of a transaction that puts rows in the ready lane.
func (s *session) lowerFloor(seq int64) {
	s.exec(fmt.Sprintf("UPDATE %s SET ready_from = LEAST(ready_from, %d)%s", s.claims, seq, floorRow))
}

// removeFloor must be the last step of a transaction that puts rows in a line other than by a plain
// insert. It writes the row first, so that no relay can create a floor until the transaction ends.
func (s *session) removeFloor() {
	s.exec(s.newFloorSQL())
	s.exec("DELETE FROM " + s.claims + floorRow)
}

// auditFloor crosses all that is below the floor, for a fiftieth of the time at most. It removes a
// floor that is no longer needed, and one that hides a row, as after a TRUNCATE or an edit by hand.
func (t *table) auditFloor(s *session) {
	t.mu.Lock()
	due := time.Now().After(t.floor.auditAt)
	t.mu.Unlock()
	if !due || s.floor.token == 0 {
		return
	}
	found := s.scanFront(floor{}, s.floor.ready)
	// A row that was put back during the scan has lowered the floor.
	if t.loadFloor(s); found.took < t.floor.slowScan/2 || found.count > 0 && found.first < s.floor.ready {
		s.exec("DELETE FROM " + s.claims + floorRow)
		s.floor = floor{}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.floor.auditAt = time.Now().Add(min(50*found.took, time.Minute))
}

func randomToken() int64 { return 1 + rand.Int64N(1<<62) }

func lowestSeq(entries []entry) int64 {
	return slices.Min(each(entries, func(e entry) int64 { return e.seq }))
}
