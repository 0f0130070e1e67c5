package mongodb

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// timer is a part of the timed index, and the field by which that part is sorted.
type timer struct {
	field  string
	filter bson.D
}

var (
	scheduledTimer = timer{"deliver_after", isScheduled}
	retryTimer     = timer{"retry_at", isWaiting}
	expiryTimer    = timer{"expires_at", isPublished}
)

// dueTimers returns those in which the survey found something due.
func (q *search) dueTimers() []timer {
	return slices.DeleteFunc([]timer{scheduledTimer, retryTimer}, func(t timer) bool { return !q.found[t.field] })
}

// firstIfDue signals if the earliest time has come. A bound of $$NOW would not
// reliably narrow the scan of a partial index.
func (t timer) firstIfDue() []bson.D {
	return []bson.D{
		match(t.filter), sortBy(timedIndex.Key), limit(1),
		match(doc("$expr", op("$lte", "$"+t.field, "$$NOW"))), signal(t.field, nil),
	}
}

// dueBy matches what has come due by a reading of the server's clock.
func (t timer) dueBy(now time.Time) bson.D {
	return op("$and", t.filter, doc(t.field, doc("$lte", now)))
}

func (q *search) readDue(ctx context.Context, t timer, stages ...bson.D) ([]candidate, error) {
	front := []bson.D{match(t.dueBy(q.now)), sortBy(timedIndex.Key)}
	if unlocked := q.locked.others(); unlocked != nil {
		front = append(front, match(unlocked))
	}
	if q.req.Only != nil {
		front = append(front, match(q.isFree()))
	}
	return q.readWindow(ctx, timedIndex.Name, append(front, stages...)...)
}

// readTimers makes ready what has come due on the allowed topics, so that it is ranked
// with the rest. A claim with Only moves nothing, and gets them as candidates instead.
// A timer is returned as buried if messages on other topics may hide more that are due.
func (q *search) readTimers(ctx context.Context) (due []candidate, buried []timer, err error) {
	size := wideWindow
	if q.req.Only != nil {
		size = q.size
	}
	for _, t := range q.dueTimers() {
		window, err := q.readDue(ctx, t, limit(size))
		if err == nil && len(window) == 0 {
			err = q.restoreMisdated(ctx, t)
		}
		if err != nil {
			return nil, nil, err
		}
		read := len(window)
		if only := q.req.Only; only != nil && read == size {
			q.hidden = q.hidden || !slices.ContainsFunc(window, func(c candidate) bool { return only.Matches(c.topic) })
		}
		window = slices.DeleteFunc(window, func(c candidate) bool { return !q.topics.allows(c.topic) })
		q.backlogged = q.backlogged || read-len(window) >= minBacklog
		if read == size && len(window) < read {
			buried = append(buried, t)
		}
		if q.req.Only != nil {
			due = append(due, window...)
		} else if err := q.restore(ctx, window, t.dueBy(q.now), stateReady); err != nil {
			return nil, nil, err
		}
	}
	return due, buried, nil
}

// findDue reads past the other topics in a buried timer, for as long as the budget lasts.
func (q *search) findDue(ctx context.Context, t timer) ([]candidate, error) {
	reading, cancel := context.WithTimeout(ctx, q.time.left())
	defer cancel()
	due, err := q.readDue(reading, t, match(q.topics.condition()), match(q.isFree()), limit(q.size))
	if err != nil && (q.hasTime() || ctx.Err() != nil) {
		return nil, err
	}
	return q.findIn(ctx, due)
}

func (q *search) restore(ctx context.Context, due []candidate, from bson.D, to string) error {
	if len(due) == 0 {
		return nil
	}
	q.forgetReady()
	q.found[readyIndex.Name], q.again = true, true
	_, err := q.time.inSteps(unparkStep, wideWindow, func(size int) (bool, error) {
		step := due[:min(size, len(due))]
		due = due[len(step):]
		all, err := q.moveUnlocked(ctx, step, from, to)
		return all && len(due) > 0, err
	})
	return err
}

// restoreMisdated makes ready the messages at the front of a timer whose time is not a single
// date. Otherwise every survey would report that something is due.
func (q *search) restoreMisdated(ctx context.Context, t timer) error {
	misdated, err := q.readWindow(ctx, timedIndex.Name, match(t.filter), sortBy(timedIndex.Key), limit(minWindow),
		match(doc("$expr", op("$ne", doc("$type", "$"+t.field), "date"))))
	if err != nil {
		return err
	}
	return q.restore(ctx, misdated, t.filter, stateReady)
}
