package postgres

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

// While any session holds an old snapshot, PostgreSQL keeps every deleted row and its index
// entries. A scan from the front of the ready index, or of a key's line, then fetches them all.
// A floor is a seq at which such scans may begin instead. floor_survey.go finds it.

// floor is never changed once it is in use.
type floor struct {
	// Below ready, the only live rows of the ready index are the strays, which are listed by ID. If
	// another process makes a row ready below the floor, the row waits for the next full walk. That
	// delays it, but cannot reorder it.
	ready  int64
	strays []string
	// lowest is no higher than ready or any stray.
	lowest int64
	// priority is that of recent messages. Scans for other priorities step over index entries without
	// fetching rows.
	priority int32

	// Each of these keys has no message in line below its seq in heads, and no other key has one below
	// line. Order depends on this, so statements use it only while epochSQL still returns epoch.
	line  int64
	keys  []string
	heads []int64
	epoch string
}

const (
	noFloor int64 = math.MinInt64

	// maxBelowFloor bounds the strays and the keys, which every claim sends.
	maxBelowFloor = 1000
	// maxReadied is how many IDs one statement returns before its commit.
	maxReadied = "256"

	// epochSQL changes with whatever can put a message in line below a floor: a repair, a copy,
	// or a failover, restore or TRUNCATE that takes the sequence back.
	epochSQL = "concat_ws('/', pg_sequence_last_value({repairs text}), pg_postmaster_start_time() - 'epoch', pg_relation_filenode({outbox text}))"
)

// floorKeeper has a table's floor, which is nil while scans from the front are cheap.
type floorKeeper struct {
	current atomic.Pointer[floor]

	mu sync.Mutex
	// latest is the last message of the last claim.
	latest place
	// claimsAreQuick says that the last claim to succeed took less than slowEnoughToSurvey.
	claimsAreQuick bool
	// claimed counts each key's messages since the last survey. It is nil unless that left a floor.
	claimed map[string]int
	// readied are the rows that this process has made ready since the survey began.
	readied []readied

	surveying            bool
	surveyedAt           int64
	nextSurvey, nextWalk time.Time
}

// readied describes rows that have entered the ready index with their old numbers.
type readied struct {
	count  int
	lowest int64
	ids    []string
}

// with returns a floor from which claims also find those rows.
func (f floor) with(rows readied) *floor {
	if rows.lowest >= f.ready {
		return &f
	}
	if f.lowest = min(f.lowest, rows.lowest); rows.count > len(rows.ids) || len(f.strays)+rows.count > maxBelowFloor {
		f.ready, f.strays = f.lowest, []string{}
	} else {
		f.strays = slices.Concat(f.strays, rows.ids)
	}
	return &f
}

// queueReadying queues an UPDATE that makes rows ready, and lowers the floor for them.
func (s *table) queueReadying(t *trip, count *int, queue func(template string) *pgx.QueuedQuery, update string) {
	if t.floor == nil && !s.floors.isSurveying() { // A survey may be about to set the first floor.
		queue(update).Exec(countInto(count))
		return
	}
	queue("WITH readied AS (" + update + " RETURNING id, seq)\nSELECT count(*), coalesce(min(seq), 0), (array_agg(id))[:" + maxReadied + "] FROM readied").
		QueryRow(func(row pgx.Row) error {
			var rows readied
			err := row.Scan(&rows.count, &rows.lowest, &rows.ids)
			if *count = rows.count; rows.count > 0 {
				s.floors.noteReadied(rows)
			}
			return err
		})
}

func (k *floorKeeper) isSurveying() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.surveying
}

func (k *floorKeeper) noteReadied(rows readied) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.surveying {
		k.readied = append(k.readied, rows)
	}
	if f := k.current.Load(); f != nil {
		k.current.Store(f.with(rows))
	}
}

// walkSoon asks for a full walk of the ready index, because rows may have become ready anywhere below
// the floor.
func (k *floorKeeper) walkSoon() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.nextSurvey, k.nextWalk = time.Time{}, time.Time{}
}

// fill replaces the placeholders for floors. In {above the floor of KEY}, KEY is a column.
func (f *floor) fill(template string, args []any) (string, []any) {
	const ofKey = "{above the floor of "
	q := query{args: slices.Clip(args)}
	above := func(placeholder string, seq func() int64) {
		if f == nil {
			template = strings.ReplaceAll(template, placeholder, "true")
		} else if strings.Contains(template, placeholder) {
			template = strings.ReplaceAll(template, placeholder, "seq >= "+q.arg(seq(), "bigint"))
		}
	}
	above("{above the ready floor}", func() int64 { return f.lowest })
	above("{above every line's floor}", func() int64 { return slices.Min(append([]int64{f.line}, f.heads...)) })
	template = strings.ReplaceAll(template, "{there is a floor}", strconv.FormatBool(f != nil))
	for {
		before, rest, found := strings.Cut(template, ofKey)
		if !found {
			return template, q.args
		}
		key, after, _ := strings.Cut(rest, "}")
		template = before + f.aboveLine(&q, key) + after
	}
}

func (f *floor) aboveLine(q *query, key string) string {
	if f == nil {
		return "true"
	}
	return "seq >= CASE WHEN (SELECT " + epochSQL + " = " + q.arg(f.epoch, "text") + ")" +
		" THEN coalesce((" + q.arg(f.heads, "bigint[]") + ")[array_position(" + q.arg(f.keys, "text[]") + ", " + key + ")], " + q.arg(f.line, "bigint") + ")" +
		" ELSE " + q.arg(noFloor, "bigint") + " END"
}

// eachPriority writes a scan of the ready index three times: for the priorities above the
// usual one, for that, and for those below. Only with an equal priority does seq bound a scan.
func eachPriority(scan, separator string) string {
	return strings.Join(column([]string{">", "=", "<"}, func(operator string) string {
		return strings.ReplaceAll(scan, "{compares with}", operator)
	}), separator)
}

// fromFloorSQL is a claim's source: $7 is the usual priority, $8 the floor and $9 the strays.
var fromFloorSQL = `state IN ('new', 'ready') AND {suspicion} < $6::integer AND ctid = ANY (` + eachPriority(`ARRAY(
          SELECT ctid FROM {outbox}
          WHERE {is ready} AND priority {compares with} $7::smallint AND seq >= $8::bigint
            AND claim IS NULL AND {topic is allowed} AND {suspicion} < $6::integer
          ORDER BY priority DESC, seq
          LIMIT $3::integer
          FOR NO KEY UPDATE SKIP LOCKED
      )`, " || ") + ` || ARRAY(SELECT ctid FROM {outbox} WHERE id = ANY ($9::text[]) AND {is ready} IS TRUE))`
