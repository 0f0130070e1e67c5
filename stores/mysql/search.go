package mysql

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// search finds the messages for a claim by plain reads. SKIP LOCKED would hide a key's head.
type search struct {
	*session

	req     evtoutbox.ClaimRequest
	paused  []string
	allowed func(id, topic string, suspicion int) bool

	// onePage limits the search to one page of each lane. readPastBlocked says that blocked keys made it read more.
	onePage, readPastBlocked bool

	// from, if set, is where in the ready lane to begin.
	from *entry

	// firsts can be claimed, and have no message before them in their lines. keys has their keys.
	firsts []entry
	keys   map[string]bool

	// best has the firsts and the followers seen so far, cut to the claim's limit after each walk.
	best []entry

	// followed says that some line may have messages behind its first.
	followed bool
}

func (s *session) newSearch(req evtoutbox.ClaimRequest, v survey) *search {
	var paused []string
	if v.paused.Valid {
		paused = s.pausedTopics()
	}
	return &search{session: s, req: req, paused: paused, allowed: storekit.Allowed(req, paused), keys: map[string]bool{}}
}

func (q *search) claimable(e entry) bool { return e.due && q.allowed(e.id, e.topic, e.suspicion) }

func (q *search) add(e entry) {
	if q.firsts, q.best = append(q.firsts, e), append(q.best, e); e.line != "" {
		q.keys[e.line] = true
	}
}

func inTurn(a, b entry) int { return a.candidate().Compare(b.candidate()) }

// promoteAndChoose moves what has come due into the ready lane, a page at a time, until there is something to take.
func (q *search) promoteAndChoose(v survey) []entry {
	if len(q.req.IDs) == 0 && v.until(v.waiting) == 0 {
		v.doubted.Valid, q.from = true, nil // They may go to that lane, or before the bookmark.
		for page := range q.pages(laneWaiting, evtoutbox.MaxPerRequest, overdue) {
			if q.place(page, laneReady); len(page) == evtoutbox.MaxPerRequest {
				if chosen := q.choose(v); len(chosen) > 0 {
					return chosen
				}
			}
		}
	}
	return q.choose(v)
}

// choose returns the messages for a batch, in its order.
func (q *search) choose(v survey) []entry {
	q.firsts, q.best, q.keys = nil, nil, map[string]bool{}
	q.followed = len(q.req.IDs) > 0 || v.parked.Valid || v.shelved.Valid
	switch {
	case len(q.req.IDs) > 0:
		for _, e := range q.withHeads(q.entriesByID(q.req.IDs)) {
			if q.claimable(e) && !e.follows() {
				q.add(e)
			}
		}
		q.best = nil
	case q.req.Newest && !q.req.Suspect && q.findNewest():
	default:
		if v.doubted.Valid {
			q.walk(laneDoubted, "shelf = x''")
		}
		if v.shelved.Valid && !q.req.Suspect {
			q.walkShelves()
		}
		if !q.req.Suspect {
			q.walkReady()
		}
	}
	found := q.withFollowers()
	return each(storekit.Choose(q.req, each(found, entry.candidate)), func(i int) entry { return found[i] })
}

// findNewest takes the least tried of the newest messages that can be claimed.
func (q *search) findNewest() bool {
	var from int64
	q.scan("SELECT seq FROM "+q.by("seq")+" ORDER BY seq DESC LIMIT 1 OFFSET 1000", &from)
	recent := q.entries("seq", fmt.Sprintf("seq > %d AND lane < %s AND %s ORDER BY seq DESC LIMIT 100", from, laneAbandoned, allowedSQL("topic", q.req, q.paused)))
	if recent = slices.DeleteFunc(q.withHeads(recent), func(e entry) bool { return !q.claimable(e) || e.follows() }); len(recent) == 0 {
		return false
	}
	rows := rowsByID(q.fetch(noPayload, each(recent, entryID), ""))
	q.add(slices.MinFunc(recent, func(a, b entry) int { return cmp.Compare(rows[a.id].Attempts.Started, rows[b.id].Attempts.Started) }))
	return true
}

// walkReady goes back to the front if there is nothing further on. Higher priorities are always read.
func (q *search) walkReady() {
	if q.from != nil && q.walk(laneReady, q.floor.readySQL()+fmt.Sprintf(" AND (turn < %[1]d OR turn = %[1]d AND seq > %[2]d)", -q.from.priority, q.from.seq)) > 0 {
		return
	}
	q.from = nil
	q.walk(laneReady, q.floor.readySQL())
}

// walk reads a part of a lane until it has found enough claimable messages, and returns their number.
func (q *search) walk(lane, part string) (count int) {
	part += " AND " + allowedSQL("topic", q.req, q.paused)
	if len(q.best) >= q.req.Limit { // Only a message that would go before the last of those can matter.
		last := q.best[len(q.best)-1]
		part += fmt.Sprintf(" AND (turn < %[1]d OR turn = %[1]d AND seq < %[2]d)", -last.priority, last.seq)
	}
	// The server passes over the lines that are known to be blocked, but not over their heads.
	const mostBlockedBytes = 100 << 10
	blocked, blockedBytes := map[string]string{}, 0
	where := func() string {
		if len(blocked) == 0 {
			return part
		}
		return part + " AND (line IS NULL OR NOT " + anyOf("line", slices.Collect(maps.Keys(blocked))) + " OR " + anyOf("id", slices.Collect(maps.Values(blocked))) + ")"
	}
	for page := range q.pages(lane, q.req.Limit, where) {
		for _, e := range q.withHeads(page) {
			switch q.followed = q.followed || e.follows(); {
			case !q.claimable(e):
			case !e.follows():
				q.add(e)
				count++
			case q.keys[e.line]:
				q.best = append(q.best, e)
				count++
			case e.head != "" && blocked[e.line] == "" && blockedBytes < mostBlockedBytes:
				blocked[e.line], blockedBytes = e.head, blockedBytes+len(e.line)+len(e.head)
			}
		}
		if count >= q.req.Limit || q.onePage {
			break
		}
		q.readPastBlocked = q.readPastBlocked || len(blocked) > 0
	}
	slices.SortFunc(q.best, inTurn)
	q.best = q.best[:min(len(q.best), q.req.Limit)]
	return count
}

func anyOf(column string, values []string) string {
	var lists []string
	for some := range slices.Chunk(values, listSize) {
		lists = append(lists, column+" IN ("+list(some)+")")
	}
	return "(" + strings.Join(lists, " OR ") + ")"
}

// walkShelves begins with the topic whose next message should go first, and reads more topics at
// each step. So across shelved topics, age decides the batch but not the order within a batch.
func (q *search) walkShelves() {
	fronts := collect(q.session, func(e *entry) []any { return []any{&e.topic, &e.turn, &e.seq} },
		"SELECT shelf, turn, MIN(seq) FROM "+q.by("lanes")+" WHERE lane = "+laneShelved+" AND "+allowedSQL("shelf", q.req, q.paused)+" GROUP BY lane, shelf, turn")
	fronts = slices.DeleteFunc(fronts, func(e entry) bool { return !q.allowed("", e.topic, 0) })
	slices.SortFunc(fronts, func(a, b entry) int { return cmp.Or(cmp.Compare(a.turn, b.turn), cmp.Compare(a.seq, b.seq)) })
	for count, step := 0, 1; len(fronts) > 0 && count < q.req.Limit; step = min(4*step, listSize) {
		some := fronts[:min(step, len(fronts))]
		fronts = fronts[len(some):]
		count += q.walk(laneShelved, "("+strings.Join(each(some, func(e entry) string {
			return fmt.Sprintf("shelf = %s AND turn = %d", literal(e.topic), e.turn)
		}), " OR ")+")")
	}
}

// withFollowers returns the firsts, and the claimable messages behind them. A line comes from one
// statement, so that a late commit cannot leave a gap in it.
func (q *search) withFollowers() (found []entry) {
	if !q.followed || q.req.Limit == 1 {
		return q.firsts
	}
	bound, full := "", len(q.best) >= q.req.Limit
	if full {
		bound = fmt.Sprint(" AND seq <= ", slices.MaxFunc(q.best, func(a, b entry) int { return cmp.Compare(a.seq, b.seq) }).seq)
	}
	ended := map[string]bool{}
	for keys := range slices.Chunk(slices.Sorted(maps.Keys(q.keys)), listSize) {
		for _, e := range q.entries("line", fmt.Sprintf("%s%s ORDER BY line, seq LIMIT %d", q.linesSQL(keys), bound, q.req.Limit+100)) {
			if ended[e.line] = ended[e.line] || !q.claimable(e) || full && inTurn(e, q.best[len(q.best)-1]) > 0; !ended[e.line] {
				found = append(found, e)
			}
		}
	}
	for _, e := range q.firsts {
		if _, read := ended[e.line]; !read {
			found = append(found, e)
		}
	}
	return found
}
