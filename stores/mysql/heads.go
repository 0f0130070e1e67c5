package mysql

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// withHeads fills in the head of each entry. It reads each line only once, since
// the deleted entries at the front of a busy line can be many.
func (s *session) withHeads(entries []entry) []entry {
	s.floor.lines.note(entries)
	asking := map[string]string{}
	for _, e := range entries {
		if e.line != "" {
			asking[e.line] = e.id
		}
	}
	busy := s.busyLines(slices.Collect(maps.Keys(asking)))
	maps.DeleteFunc(asking, func(line, _ string) bool { _, is := busy[line]; return is })
	heads := index(append(s.busyHeads(busy), forIDs(slices.Collect(maps.Values(asking)), func(where string) []entry {
		return collect(s, func(e *entry) []any { return []any{text{&e.line}, text{&e.head}} },
			"SELECT line, (SELECT h.id FROM "+s.rows+" AS h FORCE INDEX (line) WHERE h.line = m.line ORDER BY h.line, h.seq LIMIT 1) FROM "+
				s.rows+" AS m FORCE INDEX (PRIMARY) WHERE "+where)
	})...), func(e entry) string { return e.line })
	for i, e := range entries {
		entries[i].head = heads[e.line].head
	}
	return entries
}

// lineFloors has, for the busy keys, the seq at which each one's line may be read while one floor lasts.
// A key needs a floor of its own, since a message that is retrying or abandoned stays in its line.
type lineFloors struct {
	token, server int64

	mu   sync.Mutex
	keys map[string]lineFloor
}

type lineFloor struct {
	// seen counts the key's recent messages.
	seen int
	from int64
}

const (
	// busyFrom is the number of recent messages from which a key is worth a query of its own.
	busyFrom = 32

	mostLineFloors = 4096
)

// note counts the entries' keys. It does nothing if there is no floor.
func (l *lineFloors) note(entries []entry) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range entries {
		if e.line == "" {
			continue
		}
		key := l.keys[e.line]
		if key.seen = min(key.seen+1, 8*busyFrom); e.seq < key.from { // A failover has undone its ack.
			key.from = 0
		}
		l.keys[e.line] = key
	}
	for len(l.keys) > mostLineFloors {
		for line, key := range l.keys {
			if key.seen /= 2; key.seen == 0 {
				delete(l.keys, line)
			} else {
				l.keys[line] = key
			}
		}
	}
}

// busyLines returns those of the lines that are busy, each with the seq from which to read it.
func (s *session) busyLines(lines []string) map[string]int64 {
	l, busy := s.floor.lines, map[string]int64{}
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, line := range lines {
		if key := l.keys[line]; key.seen >= busyFrom {
			busy[line] = min(key.from, s.floor.committed)
		}
	}
	return busy
}

func lineFromSQL(line string, from int64) string {
	return fmt.Sprintf("line = %s AND seq >= %d", literal(line), from)
}

// busyHeads finds the heads of busy lines, and raises those lines' floors. The server seeks only
// to a constant, so each line needs its own SELECT, for which it opens the table again.
func (s *session) busyHeads(busy map[string]int64) (heads []entry) {
	const linesToAStatement = 32
	for lines := range slices.Chunk(slices.Collect(maps.Keys(busy)), linesToAStatement) {
		heads = append(heads, collect(s, func(e *entry) []any { return []any{&e.line, &e.head, &e.seq} }, "SELECT "+noPushdown+"* FROM ("+strings.Join(each(lines, func(line string) string {
			return "(SELECT line, id, seq FROM " + s.by("line") + " WHERE " + lineFromSQL(line, busy[line]) + notCovered + " ORDER BY line, seq LIMIT 1)"
		}), " UNION ALL ")+") AS heads")...)
	}
	if len(heads) == 0 {
		return nil
	}
	l := s.floor.lines
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, head := range heads {
		l.keys[head.line] = lineFloor{seen: l.keys[head.line].seen, from: min(head.seq, s.floor.committed)}
	}
	return heads
}

// linesSQL is the condition for the messages in these lines.
func (s *session) linesSQL(lines []string) string {
	var conditions, quiet []string
	busy := s.busyLines(lines)
	for _, line := range lines {
		if from, is := busy[line]; is {
			conditions = append(conditions, lineFromSQL(line, from))
		} else {
			quiet = append(quiet, line)
		}
	}
	if len(quiet) > 0 {
		conditions = append(conditions, "line IN ("+list(quiet)+")")
	}
	return "(" + strings.Join(conditions, " OR ") + ")"
}
