package sqlite

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// This file keeps lists and counts from reading every retained message. The partial indexes
// find the other messages, and a sample stands for the retained ones.

const (
	// smallTable is the number of rows up to which a list or count just scans. Only a scan
	// finds a row whose state was changed by hand to one that no index holds.
	smallTable = 10_000

	// largeBacklog is the most undelivered messages that a list collects from the indexes.
	// It does that for each page, so beyond this a scan in order of seq is cheaper.
	largeBacklog = 50_000

	// exactUpTo is the most retained messages that an estimate counts exactly.
	exactUpTo = 100_000

	// sampleSize is the number of seqs that an estimate looks up in each of two ranges.
	sampleSize = 2000
)

// Each query returns what a summary filters and groups by, and the number of messages that a row stands for.
const (
	summaryColumns = "seq, state, topic, ordering_key, last_error, created_at, deliver_after, retry_at, frees_key"
	fromIndexSQL   = "SELECT " + summaryColumns + ", 1 AS weight FROM {outbox} INDEXED BY "

	undeliveredSQL = fromIndexSQL + "{ready index} WHERE {is ready} UNION ALL " +
		fromIndexSQL + "{timed index} WHERE {is timed} UNION ALL " +
		fromIndexSQL + "{parked index} WHERE state = 'parked' UNION ALL " +
		fromIndexSQL + "{shelved index} WHERE state = 'shelved' UNION ALL " +
		fromIndexSQL + "{isolated index} WHERE state = 'isolated' UNION ALL " +
		fromIndexSQL + "{claimed index} WHERE state = 'claimed'"

	abandonedSQL = fromIndexSQL + "{abandoned index} WHERE state = 'abandoned'"
	retainedSQL  = fromIndexSQL + "{expiry index} WHERE state = 'published'"

	// sampleSQL takes the weight, and a JSON list of seqs. It joins by ID because only an index can be
	// forced: with statistics from a nearly empty table, SQLite would scan the table for each seq.
	sampleSQL = "SELECT " + summaryColumns + `, ? AS weight
FROM json_each(?) AS pick CROSS JOIN {outbox} AS message INDEXED BY {id index}
WHERE message.id = (SELECT id FROM {outbox} WHERE seq = pick.value) AND state = 'published'`
)

// seqRangeSQL returns the first seq, the seq at which the retained messages begin, and the last seq.
// The second is a median, since an old message that was replayed expires among newer ones.
const seqRangeSQL = `
SELECT (SELECT coalesce(min(seq), 0) FROM {outbox}),
       coalesce((SELECT seq FROM (` + retainedSQL + ` ORDER BY expires_at LIMIT 101) ORDER BY seq LIMIT 1 OFFSET 50), 0),
       (SELECT coalesce(max(seq), 0) FROM {outbox})`

// hasOver reports whether a query has more than n rows. It reads no further.
func (db *session) hasOver(n int, query string) bool {
	return db.scan("SELECT 1 FROM ("+query+") LIMIT 1 OFFSET ?", []any{n}, new(int)) > 0
}

// needsStatusIndexes is false for a small table, and for a filter that has an index of its own.
func (db *session) needsStatusIndexes(f evtoutbox.Filter) bool {
	hasIndex := len(f.IDs) > 0 || f.IDPrefix != "" || f.InLine && f.Key != "" || isOnlyAbandoned(f)
	return !hasIndex && db.hasOver(smallTable, "SELECT 1 FROM {outbox}")
}

func isOnlyAbandoned(f evtoutbox.Filter) bool {
	return slices.Equal(f.Statuses, []evtoutbox.Status{evtoutbox.StatusAbandoned})
}

func allows(f evtoutbox.Filter, status evtoutbox.Status) bool {
	return len(f.Statuses) == 0 || slices.Contains(f.Statuses, status)
}

func allowsRetained(f evtoutbox.Filter) bool {
	return allows(f, evtoutbox.StatusPublished) && !f.InLine
}

// unpublishedSQL finds at least the unpublished messages that the filter matches.
func unpublishedSQL(f evtoutbox.Filter) string {
	if allows(f, evtoutbox.StatusAbandoned) {
		return undeliveredSQL + "\nUNION ALL " + abandonedSQL
	}
	return undeliveredSQL
}

// listCondition returns SQL that confines a list to the unpublished messages, if that saves a scan.
func (db *session) listCondition(f evtoutbox.Filter) string {
	if allowsRetained(f) || !db.needsStatusIndexes(f) || db.hasOver(largeBacklog, unpublishedSQL(f)) {
		return ""
	}
	return " AND seq IN (SELECT seq FROM (" + unpublishedSQL(f) + "))"
}

// weightedRows returns a query for the rows that a summary must read, with their weights. It returns
// "" if the summary should read the table itself.
func (db *session) weightedRows(req evtoutbox.SummarizeRequest) (query string, args []any) {
	// A sample could miss all that a narrower filter matches.
	maySample := req.Estimate && reflect.DeepEqual(req.Filter, evtoutbox.Filter{Statuses: req.Filter.Statuses})
	parts := []string{unpublishedSQL(req.Filter)}
	switch {
	case !db.needsStatusIndexes(req.Filter):
		return "", nil
	case !allowsRetained(req.Filter):
	case !maySample:
		return "", nil
	case !db.hasOver(exactUpTo, retainedSQL):
		parts = append(parts, retainedSQL)
	default:
		// Old abandoned messages can make the range before the retained ones long and nearly empty.
		// One sample of both ranges would then hit too few rows.
		var first, split, last int64
		db.scan(seqRangeSQL, nil, &first, &split, &last)
		parts, args = append(parts, sampleSQL, sampleSQL), append(sampleArgs(first, split), sampleArgs(split, last+1)...)
	}
	return strings.Join(parts, "\nUNION ALL "), args
}

// sampleArgs cuts the range [from, to) into equal steps, and picks one seq in each. A fixed place in
// each step would favour some of the topics that take turns. The seed is fixed, so that an unchanged
// outbox reads the same.
func sampleArgs(from, to int64) []any {
	var (
		step   = max((to-from)/sampleSize, 0) + 1
		random = rand.New(rand.NewPCG(0, 0))
		seqs   = []int64{}
	)
	for i := range int64(sampleSize) {
		if seq := from + i*step + random.Int64N(step); seq < to {
			seqs = append(seqs, seq)
		}
	}
	list, _ := json.Marshal(seqs) //nolint:errchkjson // Integers always encode.
	return []any{step, string(list)}
}
