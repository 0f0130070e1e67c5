package mongodb

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// source is a part of an index that a claim can read in order of rank.
type source struct {
	index  string
	topics []string // Those of a part of the shelf.

	// oneOfMany marks a part that changes from claim to claim, and so has no bookmark.
	oneOfMany bool
}

var readySource = source{index: readyIndex.Name}

// where matches the source's messages that meet a condition on their rank.
func (src source) where(rank bson.D) bson.D {
	if src.index == readyIndex.Name {
		return isReadyAnd(rank)
	}
	return join(isShelved, in("topic", src.topics), rank)
}

// search is one look for messages to claim. It reads the front of each source, and reads
// past what cannot go. Only a search that finds nothing spends time on setting that aside.
type search struct {
	*table

	req    evtoutbox.ClaimRequest
	topics topicFilter
	time   budget
	size   int // Of a window.

	// These come from the survey.
	found        map[string]bool // Where there is something, by the index's name or the timer's field.
	front        []bson.Raw      // The first messages of the ready index, owned or not.
	allReady     []candidate     // The whole ready index, if it is short. Otherwise nil.
	firstShelved string          // A topic that is on the shelf.
	firstShort   sequence
	rankedShort  bool // A short message has a priority.
	held         heldTickets
	now          time.Time // The server's. It is zero if nothing was found.

	again        bool // It has changed what another search would find.
	backlogged   bool // It found enough messages that cannot go to be worth setting aside.
	metBusy      bool // It met a key that a fresh claim holds.
	metLongQueue bool // Many messages waited behind that key.
	tooVaried    bool // It read past more topics or keys than a bookmark can hold.
	hidden       bool // It has Only, and all the due messages that it read were on other topics.
	outOfTime    bool
}

// newSearch begins with a survey, which is the only command of an idle claim, unless
// the paused topics have changed since the last one.
func (s *table) newSearch(ctx context.Context, req evtoutbox.ClaimRequest, within budget) (*search, error) {
	for assumed := s.assumedPaused(); ; {
		q := &search{table: s, req: req, topics: newTopicFilter(req, assumed), time: within, size: max(req.Limit, minWindow)}
		paused, err := q.survey(ctx)
		if err != nil || slices.Equal(paused, assumed) {
			return q, err
		}
		assumed = paused
		s.lastPaused.Store(&paused)
	}
}

func (s *table) assumedPaused() []string { return *cmp.Or(s.lastPaused.Load(), new([]string)) }

// surveyLimit is how many messages a survey reads from the ready index.
const surveyLimit = 2 * minBacklog

// survey looks at the start of the ready index, the timers and the shelf, and reads the
// open claims and the paused topics. When a relay keeps up, it sees all that is ready.
func (q *search) survey(ctx context.Context) (paused []string, err error) {
	pipeline := []bson.D{
		match(isReady), sortBy(byRank), limit(surveyLimit), signal(readyIndex.Name, candidateFields),
		unionWith(q.messages, scheduledTimer.firstIfDue()...),
		unionWith(q.claims, sortBy(ascending("_id"))),
	}
	if q.kind == storekit.KindOutbox {
		pipeline = append(pipeline, unionWith(q.messages, match(isShort), sortBy(byRank), limit(1), signal(shortIndex.Name, ascending("priority", "seq"))))
	}
	paused, err = q.readSurvey(ctx, readyIndex.Name, pipeline...)
	// It is left to the server to tell which are suspects.
	if len(q.front) < surveyLimit && !slices.ContainsFunc(q.front, func(found bson.Raw) bool { return !found.Lookup("interrupted").IsZero() }) {
		q.allReady = q.held.unowned(column(q.front, decodeCandidate))
	}
	return paused, err
}

// readSurvey runs a pipeline, adds what every claim must know (due retries, the shelf and
// the paused topics), and sorts the replies into the search's fields.
func (q *search) readSurvey(ctx context.Context, index string, pipeline ...bson.D) (paused []string, err error) {
	onShelf := isShelved
	if q.topics.isShortList() {
		onShelf = join(isShelved, notIn("topic", q.topics.skipped))
	}
	replies, err := q.messages.find(ctx, index, append(pipeline,
		unionWith(q.messages, retryTimer.firstIfDue()...),
		unionWith(q.messages, match(onShelf), sortBy(byShelf), limit(1), signal(shelvedIndex.Name, ascending("topic"))),
		unionWith(q.paused, sortBy(ascending("_id")), set(doc("paused", true))),
	)...)
	q.found, q.held = map[string]bool{}, heldTickets{}
	for _, reply := range replies {
		name := text(reply.Lookup("signal"))
		switch {
		case name == readyIndex.Name:
			q.front = append(q.front, reply)
		case name == shortIndex.Name:
			q.firstShort, q.rankedShort = seqIn(reply), !isNull(reply.Lookup("priority"))
		case name == shelvedIndex.Name:
			q.firstShelved = text(reply.Lookup("topic"))
		case !reply.Lookup("paused").IsZero():
			paused = append(paused, text(reply.Lookup("_id")))
		case name == "":
			q.held.add(reply)
		}
		if name != "" {
			q.found[name], q.now = true, date(reply.Lookup("now"))
		}
	}
	return paused, err
}

// forgetReady drops what the survey saw of the ready index, which is about to change.
func (q *search) forgetReady() { q.front, q.allReady = nil, nil }

// signal reduces a document to some fields, a name and the server's time.
func signal(name string, fields bson.D) bson.D {
	return doc("$project", join(fields, doc("signal", literal(name)), doc("now", "$$NOW")))
}

func (s *table) findReady(ctx context.Context, req evtoutbox.ClaimRequest, within budget) ([]candidate, error) {
	ordinary := req.Only == nil && !req.Newest
	if ordinary {
		if found, enough, err := s.findArrivals(ctx, req); err != nil || enough {
			return found, err
		}
	}
	for {
		if ordinary {
			s.arrivals.beginSurvey()
		}
		q, err := s.newSearch(ctx, req, within)
		if err != nil {
			return nil, err
		}
		found, err := q.find(ctx)
		if err == nil && ordinary {
			s.arrivals.endSurvey(q, found)
		}
		if err != nil || len(found) > 0 || !q.again || within.left() <= 0 {
			return found, err
		}
	}
}

func (q *search) find(ctx context.Context) (found []candidate, err error) {
	if q.req.Newest {
		if found, err = q.findRecent(ctx, wideWindow); err != nil || len(found) > 0 {
			return found, err
		}
	}
	found, err = q.findWithShort(ctx)
	if err == nil && len(found) == 0 && q.outOfTime {
		found, err = q.findRecent(ctx, recentWindow) // Behind a stuck backlog, the newest are the likeliest to be ready.
	}
	if err != nil {
		return nil, err
	}
	q.noteBacklog()
	if len(found) == 0 && q.backlogged && q.req.Only == nil {
		within := newBudget(ctx, max(idleUpkeep, q.time.used()/2))
		_, err = withHalfTheTime(ctx, func(ctx context.Context) (bool, error) { return q.setAside(ctx, within) })
	}
	return found, err
}

// findOldest chooses among some candidates and the fronts of the sources.
func (q *search) findOldest(ctx context.Context, short []candidate) (found []candidate, err error) {
	extra, buriedTimers, err := q.readTimers(ctx)
	if err != nil {
		return nil, err
	}
	var sources []source
	if q.found[readyIndex.Name] {
		sources = append(sources, readySource)
	}
	shelves, err := q.shelves(ctx)
	if err != nil {
		return nil, err
	}
	var oldest []candidate
	if q.tooVaried = len(shelves) > 1; q.tooVaried {
		if oldest, err = q.readOldestShelved(ctx); err != nil {
			return nil, err
		}
	}
	byAgeAlone := len(oldest) > q.size/2
	if len(shelves) > 0 && !byAgeAlone {
		sources, shelves = append(sources, shelves[0]), shelves[1:]
	}
	found, err = q.findIn(ctx, slices.Concat(short, extra, oldest), sources...)
	if err == nil && byAgeAlone && q.backlogged { // The oldest may be blocked, and stay the oldest.
		found, err = q.findIn(ctx, found, shelves[0])
		shelves = shelves[1:]
	}
	// Stop at a key that a fresh claim holds. That is usual in a drain, and the contract allows an empty answer.
	for ; err == nil && len(found) == 0 && len(shelves) > 0 && !q.metBusy && q.hasTime(); shelves = shelves[1:] {
		found, err = q.findIn(ctx, nil, shelves[0])
	}
	for ; err == nil && len(found) == 0 && len(buriedTimers) > 0 && q.hasTime(); buriedTimers = buriedTimers[1:] {
		found, err = q.findDue(ctx, buriedTimers[0])
	}
	return found, err
}

func (q *search) hasTime() bool {
	q.outOfTime = q.outOfTime || q.time.left() <= 0
	return !q.outOfTime
}

// findIn chooses among some candidates and those of the sources.
func (q *search) findIn(ctx context.Context, window []candidate, sources ...source) ([]candidate, error) {
	var full []source
	for _, src := range sources {
		front, err := q.readFront(ctx, src, q.size)
		if err != nil {
			return nil, err
		}
		if window = append(window, front...); len(front) == q.size {
			full = append(full, src)
		}
	}
	seen, err := q.classify(ctx, window)
	if err != nil {
		return nil, err
	}
	backlogged := len(seen.skipped)+len(seen.stalled) >= minBacklog
	q.backlogged, q.metLongQueue = q.backlogged || backlogged, q.metLongQueue || seen.longQueue
	found := seen.unblocked
	for _, src := range full {
		buried := len(found) == 0 && (backlogged || seen.longQueue)
		if diluted := backlogged && 2*len(found) < q.req.Limit; !buried && !diluted {
			break
		}
		if found, err = q.readPast(ctx, src, found); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// isFree matches the messages that no claim owns, and that are not suspects.
func (q *search) isFree() bson.D { return join(isSuspect(q.req), q.held.others()) }

func (q *search) readFront(ctx context.Context, src source, size int) ([]candidate, error) {
	if src.index == readyIndex.Name && q.allReady != nil {
		return q.allReady, nil
	}
	if src.index == readyIndex.Name && len(q.front) == surveyLimit {
		if priority, ok := wholeNumber(q.front[0].Lookup("priority")); ok && seqIn(q.front[0]) != 0 {
			return q.readReadyFrom(ctx, priority, seqIn(q.front[0]), size)
		}
	}
	front, err := q.readWindow(ctx, src.index, match(src.where(nil), q.isFree()), sortBy(byRank), limit(size))
	if err == nil && src.oneOfMany && len(front) < size {
		err = q.learnShelf(ctx, src.topics)
	}
	return front, err
}

// readReadyFrom starts at the first message that the survey found, so that the server does not
// step over the deleted entries before it a second time.
func (q *search) readReadyFrom(ctx context.Context, priority int, first sequence, size int) ([]candidate, error) {
	from := join(doc("priority", priority), doc("seq", doc("$gte", first.timestamp())))
	front, err := q.readWindow(ctx, readyIndex.Name, match(isReadyAnd(from), q.isFree()), sortBy(byRank), limit(size))
	if err != nil || len(front) == size {
		return front, err
	}
	lower, err := q.readWindow(ctx, readyIndex.Name,
		match(isReadyAnd(doc("priority", doc("$lt", priority))), q.isFree()), sortBy(byRank), limit(size-len(front)))
	return append(front, lower...), err
}

// classified is a window of candidates, grouped by what keeps each from being claimed.
type classified struct {
	unblocked []candidate
	skipped   []candidate // For their topics.
	stalled   []candidate // Behind a message that no fresh claim has.

	// longQueue says that many messages wait behind one message of a fresh claim.
	longQueue bool
}

func (q *search) classify(ctx context.Context, window []candidate) (seen classified, err error) {
	allowed, met := make([]candidate, 0, len(window)), make(map[documentID]bool, len(window))
	for _, c := range window {
		switch {
		case met[c.id]:
		case q.topics.allows(c.topic):
			allowed = append(allowed, c)
		case c.topic != "": // The shelf has no place for a topic that is not text.
			seen.skipped = append(seen.skipped, c)
		}
		met[c.id] = true
	}
	if reset, err := q.resetMalformed(ctx, allowed, q.now); err != nil || reset {
		q.again = true
		return classified{}, err
	}
	unblocked, blocked, err := q.lineUp(ctx, allowed)
	if seen.unblocked = unblocked; err != nil || len(blocked) == 0 {
		return seen, err
	}
	fresh := make(map[sequence]bool, len(q.held))
	for t, claimedAt := range q.held {
		fresh[t.seq] = fresh[t.seq] || q.now.Sub(claimedAt) < stalledAfter
	}
	for _, r := range blocked {
		if queue := r.candidates[r.clear:]; fresh[r.blocker] {
			q.metBusy, seen.longQueue = true, seen.longQueue || len(queue) >= minBacklog
		} else {
			seen.stalled = append(seen.stalled, queue...)
		}
	}
	return seen, nil
}

// findRecent returns what can go of the latest messages that have not failed, or of
// those first in line on their keys. It keeps only the newest that the claim has room for.
func (q *search) findRecent(ctx context.Context, latest int) ([]candidate, error) {
	if len(q.found) == 0 {
		return nil, nil
	}
	recent, err := q.readWindow(ctx, listedIndex.Name,
		match(doc("outcome", nil), doc("deliver_after", nil)), sortBy(doc("seq", -1)), limit(latest),
		match(q.topics.condition()), limit(recentWindow))
	if err != nil {
		return nil, err
	}
	heads, err := q.readHeads(ctx, column(recent, queueOf))
	if err != nil {
		return nil, err
	}
	seen, err := q.classify(ctx, heads)
	slices.SortFunc(seen.unblocked, func(a, b candidate) int { return bySeq(b, a) })
	return seen.unblocked[:min(len(seen.unblocked), q.req.Limit)], err
}
