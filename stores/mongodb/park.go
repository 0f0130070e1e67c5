package mongodb

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// A claim reads past what cannot go yet. So that it need not do so for long, such
// messages are kept out of the ready index:
//
//   - waiting, or pending with a deliver_after: until their time comes;
//   - shelved: once claims have skipped their topic;
//   - parked: while they are behind a blocked message on their key.
//
// This only steers what a claim finds. Order never depends on it.

const (
	// minBacklog is the fewest messages that are worth shelving or parking.
	minBacklog = 16
	// stalledAfter is the age from which a claim no longer counts as about to end.
	stalledAfter = 900 * time.Millisecond
	// unparkStep is the most messages of one key to bring back at a time.
	unparkStep = 256
	// sweepStep is the number of parked keys that one sweep looks at.
	sweepStep = 1000

	// idleUpkeep and recoveryUpkeep are the time for setting aside in a claim that has
	// found nothing, and in RecoverStuck.
	idleUpkeep     = 100 * time.Millisecond
	recoveryUpkeep = time.Second
)

func (s *table) move(ctx context.Context, messages []candidate, from bson.D, to string) error {
	if len(messages) == 0 {
		return nil
	}
	var change any = set(doc("status", to))
	if to == statePending {
		change = completion
	}
	_, err := s.messages.update(ctx, join(haveIDs(ticketsFor(messages)), from), change)
	s.arrivals.forget()
	switch to { // A write that failed may have moved some.
	case stateReady, statePending:
		s.bookmarks.moveBack(readyIndex.Name, messages)
	case stateShelved:
		s.bookmarks.moveBack(shelvedIndex.Name, messages)
		s.addToShelf(column(messages, func(c candidate) string { return c.topic }))
	}
	return err
}

// noteBacklog asks RecoverStuck to set aside the backlog that was in this search's way. A claim with
// Only relies on its bookmark instead, except when the backlog is too varied for a bookmark, or is
// other topics' due messages, which there may be no ordinary claim to move.
func (q *search) noteBacklog() {
	switch {
	case q.req.Only == nil && q.backlogged:
		q.backlogFor.Store(q.topics.req)
	case q.req.Only == nil:
		q.backlogFor.Store(nil)
	case q.hidden:
		q.hiddenFor.Store(q.topics.req)
	case q.backlogged && q.tooVaried:
		q.backlogForOnly.Store(q.topics.req)
	}
}

// setAsideNoted sets aside what was in the way of the latest claims.
func (s *table) setAsideNoted(ctx context.Context) error {
	within := newBudget(ctx, recoveryUpkeep)
	for _, note := range []*atomic.Pointer[evtoutbox.ClaimRequest]{&s.backlogFor, &s.hiddenFor, &s.backlogForOnly} {
		req := note.Load()
		if req == nil || within.left() <= 0 {
			continue
		}
		q, err := s.newSearch(ctx, *req, within)
		if err != nil {
			return err
		}
		if finished, err := q.setAside(ctx, within); err != nil {
			return err
		} else if finished {
			note.CompareAndSwap(req, nil)
		}
	}
	return nil
}

// setAside shelves or parks the backlogs at the fronts of the timers and the sources.
func (q *search) setAside(ctx context.Context, within budget) (finished bool, err error) {
	if !q.settingAside.TryLock() {
		return false, nil
	}
	defer q.settingAside.Unlock()
	q.forgetReady()
	return within.inSteps(minWindow, wideWindow, func(size int) (more bool, err error) {
		if more, err = q.shelveDue(ctx, size); err != nil {
			return false, err
		}
		shelves, err := q.shelves(ctx)
		if err != nil {
			return false, err
		}
		for _, src := range append(shelves[:min(len(shelves), 1)], readySource) {
			backlogged, err := q.clearFront(ctx, src, size)
			if more = more || backlogged; err != nil {
				return false, err
			}
		}
		return more, nil
	})
}

func (q *search) shelveDue(ctx context.Context, size int) (more bool, err error) {
	for _, t := range q.dueTimers() {
		due, err := q.readDue(ctx, t, limit(size))
		due = slices.DeleteFunc(due, func(c candidate) bool { return c.topic == "" || q.topics.allows(c.topic) })
		if err == nil {
			more = more || len(due) >= minBacklog
			_, err = q.moveUnlocked(ctx, due, t.dueBy(q.now), stateShelved)
		}
		if err != nil {
			return false, err
		}
	}
	return more, nil
}

func (q *search) clearFront(ctx context.Context, src source, size int) (more bool, err error) {
	front, err := q.readFront(ctx, src, size)
	if err != nil {
		return false, err
	}
	seen, err := q.classify(ctx, front)
	if q.req.Only != nil {
		seen.skipped = nil // Other claims may be taking those.
	}
	if err != nil {
		return false, err
	}
	if err := q.move(ctx, seen.skipped, src.where(nil), stateShelved); err != nil {
		return false, err
	}
	if err := q.move(ctx, seen.stalled, src.where(nil), stateParked); err != nil {
		return false, err
	}
	// A settle looks for parked messages after its write, and this looks for
	// settled heads after its own, so one of the two sees the other.
	keys, _ := split(column(seen.stalled, queueOf))
	return len(seen.skipped)+len(seen.stalled) >= minBacklog, q.unpark(ctx, keys)
}

// unpark brings back the next few messages of each key whose first in line is
// parked. When none of them has anything parked, it costs one command.
func (s *table) unpark(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	parked, err := s.messages.heads(ctx, parkedIndex, in("ordering_key", keys), len(keys))
	if err != nil {
		return err
	}
	return s.unparkHeads(ctx, parked)
}

// sweepParked unparks the keys that no settle will: those whose first message was deleted by hand, or
// whose relay died between settling and unparking. Each call goes on from the last. MongoDB 7.0
// reads ahead here, by up to one index entry for every parked key.
func (s *table) sweepParked(ctx context.Context) error {
	after := *cmp.Or(s.sweptTo.Swap(nil), new(""))
	parked, err := s.messages.heads(ctx, parkedIndex, doc("ordering_key", doc("$gt", after)), sweepStep)
	if err != nil {
		return err
	}
	if len(parked) == sweepStep {
		s.sweptTo.Store(new(slices.Max(slices.Collect(maps.Keys(parked)))))
	}
	return s.unparkHeads(ctx, parked)
}

// unparkHeads is given the first parked message of each key.
func (s *table) unparkHeads(ctx context.Context, parked map[string]sequence) error {
	if len(parked) == 0 {
		return nil
	}
	keys := slices.Sorted(maps.Keys(parked))
	heads, err := s.messages.heads(ctx, lineIndex, in("ordering_key", keys), len(keys))
	if err != nil {
		return err
	}
	keys = slices.DeleteFunc(keys, func(key string) bool { return heads[key] < parked[key] })
	for len(keys) > 0 {
		asked := keys[:min(len(keys), unparkStep)]
		next, err := s.readWindow(ctx, parkedIndex.Name, match(isParked, in("ordering_key", asked)), sortBy(byLine), limit(unparkStep))
		if err != nil {
			return err
		}
		if err := s.move(ctx, next, isParked, stateReady); err != nil {
			return err
		}
		last := asked[len(asked)-1]
		if len(next) == unparkStep {
			last = next[unparkStep-1].key
		}
		keys = keysAfter(keys, max(last, asked[0]))
	}
	return nil
}

const (
	unlimited time.Duration = math.MaxInt64
	// A step under quickStep makes the next larger, and one over slowStep smaller.
	quickStep = 50 * time.Millisecond
	slowStep  = 500 * time.Millisecond
)

// budget is the time for work that grows with a backlog, and can be left unfinished.
type budget struct {
	began  time.Time
	length time.Duration
}

// newBudget takes at most a third of the time that the context has left.
func newBudget(ctx context.Context, most time.Duration) budget {
	if deadline, limited := ctx.Deadline(); limited {
		most = min(most, time.Until(deadline)/3)
	}
	return budget{time.Now(), most}
}

func (b budget) used() time.Duration { return time.Since(b.began) }
func (b budget) left() time.Duration { return b.length - b.used() }

// inSteps calls step until it has no more to do, or another would not fit the budget.
// It always takes the first. Steps start small and grow while they are quick, so that
// none is long on a slow server.
func (b budget) inSteps(size, most int, step func(size int) (more bool, err error)) (finished bool, err error) {
	for {
		began := time.Now()
		if more, err := step(size); err != nil || !more {
			return err == nil, err
		}
		took := time.Since(began)
		if took > b.left() {
			return false, nil
		}
		if took < quickStep {
			size = min(2*size, most)
		} else if took > slowStep {
			size = max(size/2, 2*minBacklog)
		}
	}
}

// withHalfTheTime gives work half of the time that the context has left, since a budget cannot
// stop a step that the server is slow over. Running out of that is no error.
func withHalfTheTime(ctx context.Context, work func(context.Context) (finished bool, err error)) (finished bool, err error) {
	deadline, limited := ctx.Deadline()
	if !limited {
		return work(ctx)
	}
	half, cancel := context.WithTimeout(ctx, time.Until(deadline)/2)
	defer cancel()
	if finished, err = work(half); mongo.IsTimeout(err) && ctx.Err() == nil {
		return false, nil
	}
	return finished, err
}
