package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// A survey runs in the background from time to time, and raises the floor. It never raises the floor
// above a seq that an open transaction may have drawn, however long that transaction takes. A survey
// that reads the ready index from the front, dead rows included, is a full walk.

const (
	// minDeadRows is how many dead rows at the front of the ready index call for a floor.
	minDeadRows = 2000

	// The pause after a survey, or after a full walk, is this many times its duration.
	surveyPace, walkPace = 15, 30

	shortestSurveyPause = 200 * time.Millisecond
	shortestWalkPause   = time.Second
	surveyTimeout       = 30 * time.Second

	// The first survey reads every key, so its duration says little about the next one's.
	longestSurveyPause = 5 * time.Second
)

// surveyor is used by one survey at a time.
type surveyor struct {
	// oldSnapshot says that the last full walk met many dead rows, so some session holds an old snapshot.
	oldSnapshot bool
	epoch       string
	// Every transaction that drew a number below settled has ended.
	settled int64
	// The same will hold for drawn, once these transactions have ended.
	drawn   int64
	writers []string
	// tooManyKeys says that the line's floor stays where it is until the next full walk.
	tooManyKeys bool
}

// considerSurvey starts a survey after a claim, if one is due. last is the place of the claim's last
// message, or zero.
func (s *table) considerSurvey(ctx context.Context, last place) {
	k := &s.floors
	k.mu.Lock()
	defer k.mu.Unlock()
	if last.seq > 0 {
		k.latest = last
	}
	if k.surveying || time.Now().Before(k.nextSurvey) {
		return
	}
	// Without an old snapshot, only a stretch of claims can have left enough dead rows to matter.
	moved := k.latest.seq - k.surveyedAt
	if !s.surveyor.oldSnapshot && max(moved, -moved) < minDeadRows {
		return
	}
	k.surveying, k.surveyedAt = true, k.latest.seq
	walk := !time.Now().Before(k.nextWalk) || k.current.Load() == nil
	if walk {
		k.nextWalk = time.Now().Add(surveyTimeout) // It is not zero now, so a call of walkSoon will show.
	}
	go s.runSurvey(context.WithoutCancel(ctx), k.latest, walk)
}

// runSurvey puts the next floor in use, and sets the times of the next survey and the next full walk.
func (s *table) runSurvey(ctx context.Context, latest place, walk bool) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	began := time.Now()
	next, walkTook := s.survey(ctx, latest, walk)
	restTook := time.Since(began) - walkTook

	k := &s.floors
	k.mu.Lock()
	defer k.mu.Unlock()
	if next != nil {
		for _, rows := range k.readied {
			next = next.with(rows)
		}
	}
	k.current.Store(next)
	k.surveying, k.readied = false, nil

	walkDue := time.Now().Add(max(walkPace*walkTook, shortestWalkPause))
	if askedAgain := k.nextWalk.IsZero(); walk && !askedAgain {
		k.nextWalk = walkDue
	}
	k.nextSurvey = walkDue
	if s.surveyor.oldSnapshot {
		k.nextSurvey = time.Now().Add(min(max(surveyPace*restTook, shortestSurveyPause), longestSurveyPause))
	}
}

// survey returns the next floor. After an error that is the old one, which still holds.
func (s *table) survey(ctx context.Context, latest place, walk bool) (_ *floor, walkTook time.Duration) {
	v, old, began := &s.surveyor, s.floors.current.Load(), time.Now()
	if !v.oldSnapshot {
		// A walk marks the entries that no snapshot needs, so only a second one counts those that stay.
		for range 2 {
			if found, err := s.findStrays(ctx, floor{ready: noFloor, priority: latest.priority}, latest.seq); err != nil || found.dead < minDeadRows {
				return nil, time.Since(began)
			}
		}
		v.oldSnapshot, walkTook = true, time.Since(began)
	}
	if err := s.raiseHorizon(ctx, latest.seq); err != nil {
		return old, walkTook
	}
	if v.settled == 0 {
		return nil, walkTook
	}
	next := floor{epoch: v.epoch, line: noFloor, keys: []string{}, heads: []int64{}}
	if old != nil {
		next = *old
	}
	if next.priority = latest.priority; walk {
		next.ready, next.strays, v.tooManyKeys = noFloor, nil, false
	}
	began = time.Now()
	found, err := s.findStrays(ctx, next, v.settled)
	if walk {
		walkTook = time.Since(began)
	}
	switch {
	case err != nil:
		return old, walkTook
	case walk && found.dead < minDeadRows/2:
		v.oldSnapshot = false
		return nil, walkTook
	}
	next.ready, next.lowest, next.strays = v.settled, v.settled, []string{}
	if found.count > 0 {
		next = *next.with(found.readied)
	}
	return s.raiseLineFloor(ctx, next), walkTook
}

// writersSQL lists the open transactions that have drawn a number for a message or a repair, since
// each holds a lock on the sequence until it ends. A prepared transaction cannot be identified, so the
// floor waits while any holds such a lock.
const writersSQL = `
SELECT ` + epochSQL + `, coalesce(array_agg(virtualtransaction), '{}'),
       -- Without this privilege, a server may leave the repairs out of the epoch and report no error.
       bool_or(pid IS NULL) IS TRUE OR NOT has_sequence_privilege({repairs text}, 'USAGE, SELECT')
FROM pg_locks
-- With no sequence to name, the cast fails.
WHERE relation IN ((SELECT coalesce(pg_get_serial_sequence({outbox text}, 'seq'), '')::regclass), {repairs text}::regclass)
  AND mode = 'RowExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`

// raiseHorizon advances settled if the transactions that the last survey saw have ended. drawn is a
// seq that is known to have been drawn.
func (s *table) raiseHorizon(ctx context.Context, drawn int64) error {
	var (
		v        = &s.surveyor
		epoch    string
		writers  []string
		mustWait bool
	)
	if err := s.transact(ctx, func(t *trip) { t.queue(writersSQL).Query(into(&epoch, &writers, &mustWait)) }); err != nil {
		return err
	}
	switch {
	case epoch != v.epoch: // Any number that is known may be from before.
		*v = surveyor{oldSnapshot: true, epoch: epoch}
		s.floors.mu.Lock()
		defer s.floors.mu.Unlock()
		s.floors.latest.seq = 0
	case mustWait || slices.ContainsFunc(writers, func(writer string) bool { return slices.Contains(v.writers, writer) }):
	default:
		v.settled, v.drawn, v.writers = max(v.settled, v.drawn), drawn, writers
	}
	return nil
}

// straysSQL finds the live rows of the ready index from $2 to $3, and among the IDs $4.
var straysSQL = `
SELECT count(*), coalesce(min(seq), 0), (array_agg(id))[:$5::integer]
FROM (` + eachPriority(`
    (SELECT id, seq FROM {outbox}
     WHERE {is ready} AND priority {compares with} $1::smallint AND seq >= $2::bigint AND seq < $3::bigint
     ORDER BY priority DESC, seq LIMIT $5::integer + 1)`, " UNION ALL") + `
    UNION ALL
    SELECT id, seq FROM {outbox} WHERE id = ANY ($4::text[]) AND (seq < $2::bigint AND {is ready}) IS TRUE
) AS live`

// entriesReadSQL counts what this connection has read of the table's indexes.
const entriesReadSQL = `
SELECT coalesce(sum(pg_stat_get_xact_tuples_returned(indexrelid)), 0)::bigint FROM pg_index WHERE indrelid = {outbox text}::regclass`

type foundStrays struct {
	readied

	dead int
}

// findStrays reads the ready index from the floor up to a number.
func (s *table) findStrays(ctx context.Context, from floor, upTo int64) (found foundStrays, err error) {
	var before, after int
	err = s.transact(ctx, func(t *trip) {
		t.queue(entriesReadSQL).Query(into(&before))
		t.queue(straysSQL, from.priority, from.ready, upTo, storable(from.strays), maxBelowFloor).Query(into(&found.count, &found.lowest, &found.ids))
		t.queue(entriesReadSQL).Query(into(&after))
	})
	found.dead = after - before - found.count
	return found, err
}

const (
	// oldHeadsSQL looks again at the keys $1 with their heads $2, below $3.
	oldHeadsSQL = `
SELECT head.* FROM unnest($1::text[], $2::bigint[]) AS known (key, head), LATERAL (
    SELECT ordering_key, seq FROM {outbox} WHERE {is in line} AND ordering_key = known.key AND seq >= known.head AND seq < $3::bigint ORDER BY seq LIMIT 1
) AS head`

	// The line index is by key, so its rows are best fetched in the table's order.
	inTableOrderSQL = "SELECT set_config('enable_bitmapscan', 'on', true), set_config('enable_indexscan', 'off', true)"

	newHeadsSQL = `
SELECT ordering_key, min(seq) FROM {outbox} WHERE {is in line} AND seq >= $1::bigint AND seq < $2::bigint GROUP BY 1 LIMIT $3::integer + 1`
)

// raiseLineFloor leaves the line's floor where it is, if it cannot list the keys below a higher one.
func (s *table) raiseLineFloor(ctx context.Context, f floor) *floor {
	v, heads := &s.surveyor, map[string]int64{}
	if v.tooManyKeys {
		return &f
	}
	noteHeads := func(rows pgx.Rows) error {
		var (
			key string
			seq int64
		)
		_, err := pgx.ForEachRow(rows, []any{&key, &seq}, func() error {
			if head, known := heads[key]; !known || seq < head {
				heads[key] = seq
			}
			return nil
		})
		return err
	}
	err := s.transact(ctx, func(t *trip) {
		t.queue(oldHeadsSQL, f.keys, f.heads, f.line).Query(noteHeads)
		t.Queue(inTableOrderSQL)
		t.queue(newHeadsSQL, f.line, v.settled, maxBelowFloor).Query(noteHeads)
	})
	if v.tooManyKeys = err != nil || len(heads) > maxBelowFloor; v.tooManyKeys {
		return &f
	}
	f.line, f.keys, f.heads = v.settled, make([]string, 0, len(heads)), make([]int64, 0, len(heads))
	for key, head := range heads {
		f.keys, f.heads = append(f.keys, key), append(f.heads, head)
	}
	return &f
}
