package sqlite

import (
	"context"
	"encoding/json"
)

// A stray is an undelivered row that no claim would find, or would find out of turn.
// Format 1 let a plain insert make one. An update by hand still can, and so can a copy
// of the messages without their claims.
//
// No index holds them, since building one would keep producers waiting while the whole
// table was read. They are looked for in short steps, with no lock.
const (
	isOrphanSQL  = "NOT EXISTS (SELECT 1 FROM {claims} WHERE token = claim)"
	isEarlySQL   = "(typeof(deliver_after) = 'integer' AND deliver_after > {now})"
	goodTimeSQL  = "(typeof(created_at) = 'integer' AND created_at BETWEEN 0 AND 253402300799999)"
	goodCountSQL = "(typeof(started) = 'integer' AND typeof(finished) = 'integer' AND started >= 0 AND finished >= 0)"

	isStraySQL = `
CASE state
    WHEN 'published' THEN 0
    WHEN 'abandoned' THEN 0
    WHEN 'claimed' THEN ` + isOrphanSQL + `
    ELSE frees_key IS NOT 0 OR NOT ` + goodTimeSQL + ` OR NOT ` + goodCountSQL + `
        OR typeof(topic) = 'blob' OR typeof(ordering_key) = 'blob' OR typeof(retry_at) NOT IN ('null', 'integer')
        OR CASE
            WHEN state = 'new' THEN typeof(deliver_after) NOT IN ('null', 'integer')
            WHEN state = 'waiting' THEN typeof(coalesce(retry_at, deliver_after)) <> 'integer'
            WHEN state = 'parked' THEN {is in line} IS NOT 1
            WHEN state = 'ready' OR state = 'shelved' OR state = 'isolated' THEN ` + isEarlySQL + `
            ELSE 1
        END
END`

	// The answer is one row: the last ID read, how many rows, and the strays' seqs. It goes
	// by ID because only an index can be forced: with statistics from a nearly empty table,
	// SQLite would reach a range of seq by scanning.
	findStraysSQL = `
SELECT max(id), count(*), json_group_array(seq) FILTER (WHERE stray)
FROM (SELECT id, seq, ` + isStraySQL + ` AS stray FROM {outbox} INDEXED BY {id index} WHERE id >= ?1 ORDER BY id LIMIT ?2)`

	// These hold up their keys and are cheap to find, so they need not wait for the sweep.
	findOrphansSQL = "SELECT seq FROM {outbox} INDEXED BY {claimed index} WHERE state = 'claimed' AND " + isOrphanSQL

	// A relay that knows only format 1 isolates a message by its whole gap, and so where
	// claims that allow for what was cleared do not look.
	findClearedSQL  = "SELECT seq FROM {outbox} INDEXED BY {isolated index} WHERE state = 'isolated' AND " + clearedColumn + " > 0"
	endIsolationSQL = "UPDATE {outbox} SET state = 'ready' WHERE seq = ?1 AND state = 'isolated'"

	// A message keeps its place on its key, and what its producer wrote. If that is not
	// valid, the relay abandons it.
	mendSQL = `
UPDATE {outbox}
SET state = iif(` + isEarlySQL + `, 'waiting', 'ready'), claim = NULL, retry_at = NULL, frees_key = 0,
    created_at = iif(` + goodTimeSQL + `, created_at, {now}),
    started = iif(` + goodCountSQL + `, started, 0), finished = iif(` + goodCountSQL + `, finished, 0),
    topic = CAST(topic AS TEXT), ordering_key = CAST(ordering_key AS TEXT)
WHERE seq = ?1 AND ` + isStraySQL
)

// misplaced is what was found, with no lock, where no claim looks.
type misplaced struct {
	strays, cleared []int64
	strandedKeys    []string
}

func (s *table) mend(ctx context.Context, found misplaced) error {
	rows := len(found.strays) + len(found.cleared)
	if rows+len(found.strandedKeys) == 0 {
		return nil
	}
	defer s.searchCache.report(freed{keys: found.strandedKeys, anything: rows > 0})
	return s.write(ctx, func(db *session) {
		execEach(db, mendSQL, found.strays)
		execEach(db, endIsolationSQL, found.cleared)
		execEach(db, unparkSQL, found.strandedKeys)
	})
}

// mendAll goes through the whole table for strays.
func (s *table) mendAll(ctx context.Context) error {
	for from, next := any(""), any(nil); next != ""; from = next {
		var found misplaced
		if err := s.read(ctx, func(db *session) { found.strays, next = db.findStrays(from, sortStep) }); err != nil {
			return err
		}
		if err := s.mend(ctx, found); err != nil {
			return err
		}
	}
	return nil
}

// findStrays also returns the ID to go on from, which after the last row is "". An ID that
// was changed by hand may be a blob.
func (db *session) findStrays(from any, limit int) (seqs []int64, next any) {
	var (
		rows int
		list []byte
	)
	db.scan(findStraysSQL, []any{from, limit}, &next, &rows, &list)
	if db.fail(json.Unmarshal(list, &seqs)); rows < limit {
		next = ""
	}
	return seqs, next
}

// parkedKeysSQL lists the keys after ?1 that have parked messages, and says of each
// whether its first in line is one of them.
const parkedKeysSQL = `
WITH RECURSIVE evtoutbox_parked (name) AS (
    SELECT ?1
    UNION ALL
    SELECT (SELECT ordering_key FROM {outbox} INDEXED BY {parked index}
            WHERE state = 'parked' AND ordering_key > name ORDER BY ordering_key LIMIT 1)
    FROM evtoutbox_parked WHERE name IS NOT NULL
)
SELECT name, 'parked' IS (
    SELECT state FROM {outbox} INDEXED BY {line index}
    WHERE {is in line} AND ordering_key = name
    ORDER BY seq LIMIT 1
)
FROM evtoutbox_parked WHERE name > ?1`

// findStrandedKeys finds, among a bounded number, the keys that no settle will unpark, as
// when a head was deleted by hand. It also returns the key to go on from.
func (db *session) findStrandedKeys(after string) (stranded []string, next string) {
	isStranded, seen := false, 0
	for range db.rows(parkedKeysSQL, []any{after}, &next, &isStranded) {
		if isStranded {
			stranded = append(stranded, next)
		}
		if seen++; seen == sortStep {
			return stranded, next
		}
	}
	return stranded, ""
}
