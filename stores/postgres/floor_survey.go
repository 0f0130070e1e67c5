package postgres

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/storekit"
)

// A survey runs in the background from time to time, and raises the floor. It never raises the floor
// above a seq that an open transaction may have drawn, however long that transaction takes. A survey
// that reads the ready index from the front, dead rows included, is a full walk.

const (
	// minDeadRows is how many dead rows at the front of the ready index call for a floor.
	minDeadRows = 2000

	slowEnoughToSurvey = time.Second

	// The pause after a survey, or after a full walk, is this many times its duration.
	surveyPace, walkPace = 15, 30

	shortestSurveyPause = 200 * time.Millisecond
	shortestWalkPause   = time.Second
	surveyTimeout       = 30 * time.Second

	// The first survey reads every key, so its duration says little about the next one's.
	longestSurveyPause = 5 * time.Second
)

func pauseAfter(took time.Duration) time.Duration {
	return min(max(surveyPace*took, shortestSurveyPause), longestSurveyPause)
}

// slowParts are the durations of those parts of a survey that most surveys leave out.
type slowParts struct{ walk, other time.Duration }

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
	// nextListing is when the keys below the floor may next be listed.
	nextListing time.Time
}

// discoverAndSurvey is discover, with a survey in the background whenever one is due.
func (c *claim) discoverAndSurvey(ctx context.Context) error {
	k := &c.floors
	// Among millions of dead rows a claim times out, so the survey that would cure that cannot wait for it.
	// A claim that is suddenly slow with no old snapshot is a sign of an outage instead.
	slow := time.AfterFunc(slowEnoughToSurvey, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.surveyIsDue() && (c.surveyor.oldSnapshot || !k.claimsAreQuick) {
			c.startSurvey(ctx)
		}
	})
	err := c.discover(ctx)
	wasQuick := slow.Stop()
	if err != nil {
		return err
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	if k.claimsAreQuick = wasQuick; c.last.seq > 0 {
		k.latest = c.last
	}
	if k.claimed != nil {
		for _, msg := range c.messages {
			k.claimed[msg.Key]++
		}
	}
	// Without an old snapshot, only a stretch of claims can have left enough dead rows to matter.
	moved := k.latest.seq - k.surveyedAt
	if k.surveyIsDue() && (c.surveyor.oldSnapshot || max(moved, -moved) >= minDeadRows) {
		c.startSurvey(ctx)
	}
	return nil
}

func (k *floorKeeper) surveyIsDue() bool { return !k.surveying && !time.Now().Before(k.nextSurvey) }

// startSurvey needs the keeper's lock.
func (s *table) startSurvey(ctx context.Context) {
	k := &s.floors
	k.surveying, k.surveyedAt = true, k.latest.seq
	walk := !time.Now().Before(k.nextWalk) || k.current.Load() == nil
	if walk {
		k.nextWalk = time.Now().Add(surveyTimeout) // It is not zero now, so a call of walkSoon will show.
	}
	go s.runSurvey(context.WithoutCancel(ctx), k.latest, k.claimed, walk)
	k.claimed = nil
}

// runSurvey puts the next floor in use, and sets the times of the next survey and the next full walk.
func (s *table) runSurvey(ctx context.Context, latest place, claimed map[string]int, walk bool) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	began := time.Now()
	next, took := s.survey(ctx, latest, claimed, walk)
	restTook := time.Since(began) - took.walk - took.other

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
	if next != nil {
		k.claimed = map[string]int{}
	}

	walkDue := time.Now().Add(max(walkPace*took.walk, shortestWalkPause))
	if askedAgain := k.nextWalk.IsZero(); walk && !askedAgain {
		k.nextWalk = walkDue
	}
	k.nextSurvey = walkDue
	if s.surveyor.oldSnapshot {
		k.nextSurvey = time.Now().Add(pauseAfter(restTook))
	}
}

// survey returns the next floor. After an error that is the old one, which still holds.
func (s *table) survey(ctx context.Context, latest place, claimed map[string]int, walk bool) (_ *floor, took slowParts) {
	v, old, began := &s.surveyor, s.floors.current.Load(), time.Now()
	if !v.oldSnapshot {
		v.oldSnapshot = s.keepsDeadRows(ctx, latest)
		if took.walk = time.Since(began); !v.oldSnapshot {
			return nil, took
		}
	}
	if err := s.raiseHorizon(ctx, latest.seq); err != nil {
		return old, took
	}
	if v.settled == 0 {
		began = time.Now()
		if err := s.findFirstHorizon(ctx); err != nil || v.settled == 0 {
			return nil, took
		}
		took.other = time.Since(began)
	}
	next := floor{epoch: v.epoch, ready: noFloor, line: noFloor, keys: []string{}, heads: []int64{}}
	if old != nil && old.epoch == v.epoch {
		next = *old
	} else {
		old, walk = nil, true
	}
	if next.priority = latest.priority; walk {
		next.ready, next.strays, v.tooManyKeys = noFloor, nil, false
	}
	began = time.Now()
	found, err := s.findStrays(ctx, next, v.settled)
	if walk {
		took.walk = time.Since(began)
	}
	switch {
	case err != nil:
		return old, took
	case walk && found.dead < minDeadRows/2 && !s.keepsDeadRows(ctx, latest): // They may all lie above the horizon.
		v.oldSnapshot = false
		return nil, took
	}
	next.ready, next.lowest, next.strays = v.settled, v.settled, []string{}
	if found.count > 0 {
		next = *next.with(found.readied)
	}
	began = time.Now()
	next = s.raiseLineFloor(ctx, next)
	took.other += time.Since(began)
	return new(s.raiseBusyKeys(ctx, next, claimed)), took
}

// keepsDeadRows reports whether a snapshot keeps many dead rows in front of the latest claim, or
// anywhere if there has been none.
func (s *table) keepsDeadRows(ctx context.Context, latest place) bool {
	// A walk marks the entries that no snapshot needs, so only a second one counts those that stay.
	for range 2 {
		found, err := s.findStrays(ctx, floor{ready: noFloor, priority: latest.priority}, cmp.Or(latest.seq, math.MaxInt64))
		if err != nil || found.dead < minDeadRows {
			return false
		}
	}
	return true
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

// nextClaimSQL returns about the last seq that a claim would take.
const nextClaimSQL = "SELECT coalesce(max(seq), 0) FROM (SELECT seq FROM {outbox} WHERE {is ready} ORDER BY priority DESC, seq LIMIT 100) AS front"

// findFirstHorizon does not wait for claims to supply a seq, since they may be timing out.
func (s *table) findFirstHorizon(ctx context.Context) error {
	var drawn int64
	if err := s.transact(ctx, func(t *trip) { t.queue(nextClaimSQL).Query(into(&drawn)) }); err != nil || drawn == 0 {
		return err
	}
	if err := s.raiseHorizon(ctx, drawn); err != nil {
		return err
	}
	if len(s.surveyor.writers) > 0 {
		storekit.Sleep(ctx, shortestSurveyPause)
	}
	return s.raiseHorizon(ctx, s.surveyor.drawn) // That is zero if the epoch has changed.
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
