package mongodb

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Reading past a message costs a small part of what moving it does. The server does the
// reading, a page at a time, and names only the queues on the allowed topics. The first
// message of each queue then shows whether it can go.

const (
	maxPage = 32_000
	lastSeq = sequence(math.MaxUint64)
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

// readPast adds the first messages of the source that can go to those already found. If
// there are such, it adds only what is near.
func (q *search) readPast(ctx context.Context, src source, found []candidate) ([]candidate, error) {
	mark := q.bookmarks.open(q, src)
	defer q.bookmarks.close(mark)
	heads, err := q.readHeads(ctx, slices.Collect(maps.Keys(mark.queues)))
	if err != nil {
		return nil, err
	}
	at, more, err := q.nextPriority(ctx, src, mark, nil)
	if err != nil || !more {
		return found, err
	}
	step := func(ctx context.Context, size int) (more bool, err error) {
		queues, first, last, err := q.readPage(ctx, src.page(at, size), size, mark)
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
			at.after, mark.read = max(last, at.after+1), mark.read+size
			return len(found)+len(heads) == 0, nil
		}
		at, more, err = q.nextPriority(ctx, src, mark, doc("priority", doc("$lt", at.priority)))
		return more, err
	}
	finished, err := cutShort(ctx, func(ctx context.Context) (bool, error) {
		return q.time.inSteps(min(4*q.size, wideWindow/2), maxPage, func(size int) (bool, error) { return step(ctx, size) })
	})
	if err != nil {
		return nil, err
	}
	q.outOfTime, q.sprawling = q.outOfTime || !finished, q.sprawling || mark.incomplete
	if mark.incomplete && finished && len(found)+len(heads) == 0 {
		q.bookmarks.drop(mark)
		q.again = q.again || mark.resumed // It cannot vouch for what lies before it.
	} else if !src.oneOfMany {
		q.bookmarks.save(mark, !finished)
	}
	if len(heads) == 0 {
		return found, nil
	}
	followers, err := q.readFollowers(ctx, src, heads)
	if err != nil {
		return nil, err
	}
	seen, err := q.sift(ctx, slices.Concat(heads, followers, found))
	return seen.unblocked, err
}

// nextPriority returns the place in the highest priority that matches.
func (q *search) nextPriority(ctx context.Context, src source, mark *bookmark, below bson.D) (at readingPlace, found bool, err error) {
	err = q.messages.each(ctx, src.index, []bson.D{match(src.where(below)), sortBy(byRank), limit(1), project("priority")}, func(first bson.Raw) {
		at.priority, found = wholeNumber(first.Lookup("priority")) // Any other is reached by setting aside.
	})
	at.after = mark.passed[at.priority]
	return at, found, err
}

// readPage returns the queues on allowed topics that the bookmark does not have, and the
// seq at which the first begins. last is how far it read, or lastSeq if no more follow.
func (q *search) readPage(ctx context.Context, page []bson.D, size int, mark *bookmark) (queues []queue, first, last sequence, err error) {
	known, _ := split(slices.Collect(maps.Keys(mark.queues)))
	isKeyed := op("$and", op("$gt", "$ordering_key", ""), op("$not", "$deliver_after"))
	err = q.messages.each(ctx, mark.name.index, append(page, doc("$facet", join(
		op("end", doc("$skip", size-1), project("seq")),
		op("queues",
			match(q.topics.condition(), op("$or", notIn("ordering_key", known), doc("deliver_after", doc("$ne", nil)))),
			group(op("$cond", isKeyed, "$ordering_key", doc("id", "$_id")), doc("seq", doc("$first", "$seq"))),
			sortBy(ascending("seq")), limit(wideWindow),
		),
	))), func(reply bson.Raw) {
		last = cmp.Or(sequenceOf(reply.Lookup("end", "0", "seq")), lastSeq)
		listed, _ := reply.Lookup("queues").ArrayOK()
		for _, entry := range fieldsOf(bson.Raw(listed)) {
			found, _ := entry.DocumentOK()
			seq := sequenceOf(found.Lookup("seq"))
			each := queue{key: text(found.Lookup("_id")), id: idOf(found.Lookup("_id", "id"))}
			if queues, first = append(queues, each), cmp.Or(first, seq); len(queues) == wideWindow {
				last = seq
			}
		}
	})
	return queues, first, last, err
}

// readHeads returns the first message of each queue, wherever it is kept, if the claim
// may take it.
func (q *search) readHeads(ctx context.Context, queues []queue) (heads []candidate, err error) {
	keys, ids := split(queues)
	mayTake := []bson.D{match(isAllowed(q.req, q.topics)), match(q.isFree())}
	if len(keys) > 0 {
		heads, err = q.readWindow(ctx, lineIndex.name, append([]bson.D{
			match(op("$and", isInLine, in("ordering_key", keys))), sortBy(byLine),
			group("$ordering_key", doc("head", doc("$first", "$$ROOT"))), doc("$replaceWith", "$head"),
		}, mayTake...)...)
	}
	if err != nil || len(ids) == 0 {
		return heads, err
	}
	lone, err := q.readWindow(ctx, idIndex, append([]bson.D{match(among(ids, nil))}, mayTake...)...)
	return append(heads, lone...), err
}

// readFollowers fills a batch with what comes soon after the best head, on the heads' keys.
func (q *search) readFollowers(ctx context.Context, src source, heads []candidate) ([]candidate, error) {
	keys, _ := split(column(heads, queueOf))
	if len(keys) == 0 || q.req.Limit == 1 {
		return nil, nil
	}
	best := slices.MinFunc(heads, byBestRank)
	return q.readWindow(ctx, src.index, append(src.page(readingPlace{best.priority, best.seq}, 4*q.size),
		match(in("ordering_key", keys), q.topics.condition(), q.isFree()), limit(q.size))...)
}

func bySeq(a, b candidate) int      { return cmp.Compare(a.seq, b.seq) }
func byBestRank(a, b candidate) int { return cmp.Or(cmp.Compare(b.rank, a.rank), bySeq(a, b)) }
