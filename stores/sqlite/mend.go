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
	findOrphansSQL = "SELECT json_group_array(seq) FROM {outbox} INDEXED BY {claimed index} WHERE state = 'claimed' AND " + isOrphanSQL

	// A relay that knows only format 1 isolates a message by its whole gap, and so where
	// claims that allow for what was cleared do not look.
	findClearedSQL  = "SELECT json_group_array(seq) FROM {outbox} INDEXED BY {isolated index} WHERE state = 'isolated' AND " + clearedColumn + " > 0"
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

// mendAll goes through the whole table.
func (s *table) mendAll(ctx context.Context) (err error) {
	for from := any(""); ; {
		if from, err = s.mendStep(ctx, from, sortStep); err != nil || from == "" {
			return err
		}
	}
}

// sweepStep is small, since every recovery and every PublishOnce pays for it.
const sweepStep = 100

// mendSome goes on from where its last call stopped, round and round the table.
func (s *table) mendSome(ctx context.Context) error {
	var orphans, cleared []byte
	err := s.read(ctx, func(db *session) error {
		return db.query("SELECT ("+findOrphansSQL+"), ("+findClearedSQL+")", nil, []any{&orphans, &cleared}, nil)
	})
	if err == nil {
		err = s.mend(ctx, mendSQL, orphans)
	}
	if err == nil {
		err = s.mend(ctx, endIsolationSQL, cleared)
	}
	if err != nil {
		return err
	}
	next, err := s.mendStep(ctx, *s.sweptID.Load(), sweepStep)
	if err == nil {
		s.sweptID.Store(&next)
	}
	return err
}

// mendStep returns the ID to go on from, which after the last row is "". An ID that was
// changed by hand may be a blob.
func (s *table) mendStep(ctx context.Context, from any, limit int) (next any, err error) {
	var (
		rows   int
		strays []byte
	)
	err = s.read(ctx, func(db *session) error {
		return db.query(findStraysSQL, []any{from, limit}, []any{&next, &rows, &strays}, nil)
	})
	if err != nil {
		return nil, err
	}
	if rows < limit {
		next = ""
	}
	return next, s.mend(ctx, mendSQL, strays)
}

// mend runs the statement for each of a JSON list of seqs.
func (s *table) mend(ctx context.Context, template string, strays []byte) error {
	var seqs []int64
	if err := json.Unmarshal(strays, &seqs); err != nil || len(seqs) == 0 {
		return err
	}
	defer s.finder.report(freed{anything: true})
	return s.write(ctx, func(db *session) error {
		for _, seq := range seqs {
			if _, err := db.exec(template, seq); err != nil {
				return err
			}
		}
		return nil
	})
}
