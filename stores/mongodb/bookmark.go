package mongodb

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Reading past a message that cannot go is much cheaper than shelving or parking it. The server
// reads a page at a time, and returns only the keys (or keyless messages) on the allowed topics.
// The first message of each key then shows whether that key can go.
//
// A bookmark saves claims from reading past the same backlog repeatedly. It records that, up to
// some position, an index has only messages on skipped topics or on a list of keys, and each
// claim checks just the first message of those keys. A bookmark is kept in memory and soon expires,
// so it can delay a message that another process puts before that position, but cannot lose one.

const (
	// bookmarkLife is the least time for which a bookmark is used. That of claims with Only
	// is longer, since they do not set aside what they pass.
	bookmarkLife     = 4 * time.Second
	onlyBookmarkLife = 30 * time.Second
	// lifePerReading limits the rereading of a large backlog to a tenth of the time.
	lifePerReading = 10
	// commitMargin keeps a bookmark clear of the transactions that are likely to be open.
	commitMargin = 2 * time.Second
	maxBookmarks = 256
	maxPage      = 32_000
)

// queue is a key's line, or one message that is in none.
type queue struct {
	key string
	id  documentID
}

func queueOf(c candidate) queue {
	if c.key != "" {
		return queue{key: c.key}
	}
	return queue{id: c.id}
}

// split returns the distinct keys and IDs.
func split(queues []queue) (keys []string, ids []documentID) {
	for _, each := range queues {
		if each.key != "" {
			keys = append(keys, each.key)
		} else if each.id.kind != 0 { // A key that is not text has neither.
			ids = append(ids, each.id)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), ids
}

// bookmark is advanced by the one search that opened it. The next search takes a copy.
type bookmark struct {
	mu     *sync.Mutex // That of all the store's bookmarks.
	topics topicFilter

	passed     map[int]sequence // By priority.
	queues     map[queue]bool
	incomplete bool     // There were too many queues to keep.
	horizon    sequence // It goes no further.
	expires    time.Time
}

type bookmarkName struct {
	index, only string
	// listsTopics keeps apart a route's probes that skip topics and those that do not.
	listsTopics bool
}

type bookmarks struct {
	mu     sync.Mutex
	byName map[bookmarkName]*bookmark
}

// open returns the search's bookmark: a copy of the stored one if that is still valid for this
// search, or else a new one, which later searches use only after keepFor.
func (all *bookmarks) open(q *search, src source) (mark *bookmark, resumed bool) {
	mark = &bookmark{
		mu: &all.mu, topics: q.topics, passed: map[int]sequence{}, queues: map[queue]bool{},
		horizon: firstFrom(q.now.Add(-commitMargin).Truncate(time.Second)),
	}
	if src.oneOfMany {
		return mark, false
	}
	name := bookmarkName{index: src.index}
	if only := q.req.Only; only != nil {
		name.only, name.listsTopics = fmt.Sprintf("%q", *only), len(q.req.SkipTopics) > 0
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if kept := all.byName[name]; kept != nil && time.Now().Before(kept.expires) && q.topics.skipsAllOf(kept.topics) {
		mark.passed, mark.queues, mark.incomplete, mark.expires = maps.Clone(kept.passed), maps.Clone(kept.queues), kept.incomplete, kept.expires
	}
	if len(all.byName) == maxBookmarks {
		maps.DeleteFunc(all.byName, func(_ bookmarkName, kept *bookmark) bool { return kept.expires.Before(time.Now()) })
	}
	if all.byName == nil || len(all.byName) == maxBookmarks {
		all.byName = map[bookmarkName]*bookmark{}
	}
	all.byName[name] = mark
	return mark, !mark.expires.IsZero()
}

// forgetPositions makes the next claims read from the front, after a change that can free any message.
func (s *table) forgetPositions() {
	s.bookmarks.dropAll()
	s.arrivals.forget()
}

func (all *bookmarks) dropAll() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.byName = nil
}

// moveBack puts the bookmarks of an index before messages that have just entered it, and
// keeps a search that is under way from advancing its bookmark over them.
func (all *bookmarks) moveBack(index string, entered []candidate) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for name, mark := range all.byName {
		for _, c := range entered {
			if before := max(c.seq, 1) - 1; name.index == index && !mark.queues[queueOf(c)] && mark.topics.allows(c.topic) {
				mark.passed[c.priority], mark.horizon = min(mark.passed[c.priority], before), min(mark.horizon, before)
			}
		}
	}
}

func (b *bookmark) place(priority int) sequence {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.passed[priority]
}

// pass moves the bookmark over messages that are skipped, or in these queues.
func (b *bookmark) pass(priority int, last sequence, queues []queue) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if last = min(last, b.horizon); last <= b.passed[priority] {
		return
	}
	b.passed[priority] = last
	for _, each := range queues {
		if len(b.queues) == wideWindow {
			b.incomplete = true
			break
		}
		b.queues[each] = true
	}
}

func (b *bookmark) keepFor(life time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.expires = time.Now().Add(life)
}

// readingPlace is where reading goes on: within one priority, after a seq.
type readingPlace struct {
	priority int
	after    sequence
}

// page is the start of a pipeline that reads some messages from a place.
func (src source) page(from readingPlace, size int) []bson.D {
	rank := join(doc("priority", from.priority), doc("seq", doc("$gt", from.after.timestamp())))
	return []bson.D{match(src.where(rank)), sortBy(ascending("seq")), limit(size)}
}

// readPast reads past the messages that cannot go, and adds the first that can to found. If found
// is not empty, it reads only a short way.
func (q *search) readPast(ctx context.Context, src source, found []candidate) ([]candidate, error) {
	mark, resumed := q.bookmarks.open(q, src)
	began, read, life := time.Now(), 0, bookmarkLife
	if q.req.Only != nil {
		life = onlyBookmarkLife
	}
	keep := func() { mark.keepFor(max(life, lifePerReading*time.Since(began))) }
	heads, err := q.readHeads(ctx, slices.Collect(maps.Keys(mark.queues)))
	if err != nil {
		return nil, err
	}
	at, more, err := q.nextPriority(ctx, src, mark, nil)
	if err != nil || !more {
		return found, err
	}
	step := func(ctx context.Context, size int) (more bool, err error) {
		queues, first, last, err := q.readPage(ctx, src, at, size, mark)
		if err != nil {
			return false, err
		}
		near, err := q.readHeads(ctx, queues)
		if heads = append(heads, near...); err != nil {
			return false, err
		}
		if len(near) > 0 {
			mark.pass(at.priority, first-1, nil)
			return false, nil
		}
		if mark.pass(at.priority, last, queues); last != lastSeq {
			if at.after, read = max(last, at.after+1), read+size; !resumed && read >= wideWindow/2 {
				keep()
			}
			return len(found)+len(heads) == 0, nil
		}
		at, more, err = q.nextPriority(ctx, src, mark, doc("priority", doc("$lt", at.priority)))
		return more, err
	}
	finished, err := withHalfTheTime(ctx, func(ctx context.Context) (bool, error) {
		return q.time.inSteps(min(4*q.size, wideWindow/2), maxPage, func(size int) (bool, error) { return step(ctx, size) })
	})
	if err != nil {
		return nil, err
	}
	q.outOfTime, q.tooVaried = q.outOfTime || !finished, q.tooVaried || mark.incomplete
	if mark.incomplete && finished && len(found)+len(heads) == 0 {
		mark.keepFor(0)
		q.again = q.again || resumed // An incomplete bookmark may have skipped a key that can go.
	} else if !finished {
		keep()
	}
	if len(heads) == 0 {
		return found, nil
	}
	followers, err := q.readFollowers(ctx, src, heads)
	if err != nil {
		return nil, err
	}
	seen, err := q.classify(ctx, slices.Concat(heads, followers, found))
	return seen.unblocked, err
}

// nextPriority returns the place in the highest priority that matches.
func (q *search) nextPriority(ctx context.Context, src source, mark *bookmark, below bson.D) (readingPlace, bool, error) {
	first, err := q.messages.first(ctx, src.index, match(src.where(below)), sortBy(byRank), project("priority"))
	priority, found := wholeNumber(first.Lookup("priority")) // Any other is reached by setting aside.
	return readingPlace{priority, mark.place(priority)}, found, err
}

// readPage returns the queues on allowed topics that the bookmark does not have, and the
// seq at which the first begins. last is how far it read, or lastSeq if no more follow.
func (q *search) readPage(ctx context.Context, src source, at readingPlace, size int, mark *bookmark) (queues []queue, first, last sequence, err error) {
	known, _ := split(slices.Collect(maps.Keys(mark.queues)))
	isKeyed := op("$and", op("$gt", "$ordering_key", ""), op("$not", "$deliver_after"))
	reply, err := q.messages.first(ctx, src.index, append(src.page(at, size), doc("$facet", join(
		op("end", doc("$skip", size-1), project("seq")),
		op("queues",
			match(q.topics.condition(), op("$or", notIn("ordering_key", known), doc("deliver_after", doc("$ne", nil)))),
			group(op("$cond", isKeyed, "$ordering_key", doc("id", "$_id")), doc("seq", doc("$first", "$seq"))),
			sortBy(ascending("seq")), limit(wideWindow),
		),
	)))...)
	last = cmp.Or(sequenceOf(reply.Lookup("end", "0", "seq")), lastSeq)
	for _, found := range documents(reply.Lookup("queues")) {
		queues, first = append(queues, queue{text(found.Lookup("_id")), idOf(found.Lookup("_id", "id"))}), cmp.Or(first, seqIn(found))
		if len(queues) == wideWindow {
			last = seqIn(found)
		}
	}
	return queues, first, last, err
}

// readHeads returns the first message of each queue, wherever it is kept, if the claim
// may take it.
func (q *search) readHeads(ctx context.Context, queues []queue) (heads []candidate, err error) {
	keys, ids := split(queues)
	mayTake := []bson.D{match(isAllowed(q.req, q.topics)), match(q.isFree())}
	if len(keys) > 0 {
		heads, err = q.readWindow(ctx, lineIndex.Name, append([]bson.D{
			match(op("$and", isInLine, in("ordering_key", keys))), sortBy(byLine),
			group("$ordering_key", doc("head", doc("$first", "$$ROOT"))), doc("$replaceWith", "$head"),
		}, mayTake...)...)
	}
	if err != nil || len(ids) == 0 {
		return heads, err
	}
	lone, err := q.readWindow(ctx, idIndex, append([]bson.D{match(in("_id", ids))}, mayTake...)...)
	return append(heads, lone...), err
}

// readFollowers fills a batch with what comes soon after the best head, on the heads' keys.
func (q *search) readFollowers(ctx context.Context, src source, heads []candidate) ([]candidate, error) {
	keys, _ := split(column(heads, queueOf))
	if len(keys) == 0 || q.req.Limit == 1 {
		return nil, nil
	}
	best := slices.MinFunc(heads, func(a, b candidate) int { return a.rank().Compare(b.rank()) })
	return q.readWindow(ctx, src.index, append(src.page(readingPlace{best.priority, best.seq}, 4*q.size),
		match(in("ordering_key", keys), q.topics.condition(), q.isFree()), limit(q.size))...)
}
