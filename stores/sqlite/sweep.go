package sqlite

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// sweepTime is for how long one recovery goes on sweeping.
	sweepTime = 500 * time.Millisecond

	// A view that sets nothing aside is never done, so its steps are few and short.
	readingSweeps, readingStep = 4, 5000

	// idleSweepsKept is how many recoveries a view outlasts unused.
	idleSweepsKept = 3
)

// sweepSome is the search cache's share of a recovery: it adds shelves that other processes may
// have made, and sweeps the views that are in use. Running out of time is no error, so it
// reports whether it got as far as the shelves.
func (s *table) sweepSome(ctx context.Context, shelves []shelf) (added bool, err error) {
	// This ends waits for other claims and writers. It must not end a read, since the driver
	// drops a connection that was interrupted, and with it a database in memory.
	began, waiting := time.Now(), ctx
	if deadline, limited := ctx.Deadline(); limited {
		var cancel func()
		waiting, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	var views []*view
	err = s.searchCache.use(waiting, func() error {
		views, added = s.searchCache.refresh(shelves), true
		return nil
	})
	for round, stepped := 1, false; len(views) > 0; round++ {
		views = slices.DeleteFunc(views, func(v *view) bool {
			if err != nil || stepped && time.Since(began) > sweepTime {
				return true
			}
			more := false
			stepped = true
			err = s.searchCache.use(waiting, func() (err error) {
				if v.setsAside() {
					more, err = s.sweep(waiting, v)
				} else if round <= readingSweeps {
					more, err = s.sweep(ctx, v)
				}
				return err
			})
			return !more
		})
	}
	if waiting.Err() != nil && ctx.Err() == nil {
		err = nil
	}
	return added, err
}

// refresh returns the views that claims have used since its last call.
func (f *searchCache) refresh(shelves []shelf) (used []*view) {
	if f.shelves != nil {
		f.addShelves(shelves)
	}
	maps.DeleteFunc(f.views, func(_ string, v *view) bool {
		if v.idleSweeps++; v.idleSweeps == 1 {
			used = append(used, v)
		}
		return v.idleSweeps > idleSweepsKept
	})
	return used
}

// sweep takes one step through what a view's claims jump over. Messages that can go become
// exceptions of the bookmark. The rest are set aside, unless the view is for one route. The caller
// holds the search cache.
func (s *table) sweep(ctx context.Context, v *view) (more bool, err error) {
	if len(v.marks) == 0 && (!v.dueWasCutShort || !v.setsAside()) {
		return false, nil
	}
	in, most := s.read, fewRows
	if v.setsAside() {
		in, most = s.writeWithCache, asideStep
	}
	err = in(ctx, func(db *session) {
		found := s.searchCache.newSearch(db, v.asked, true)
		switch {
		case found == nil:
			return
		case len(found.view.marks) > 0:
			more = found.rereadBookmarked(most)
		case found.view.setsAside():
			found.offerFirst(dueSQL, sortStep)
			found.remember(false)
		}
		moves := found.moves()
		more = more || len(moves) > 0 && found.view.dueWasCutShort
		s.searchCache.setStates(db, moves[:min(len(moves), most)])
	})
	return more, err
}

// rereadBookmarked reports whether it stopped short of the bookmark's end.
func (s *search) rereadBookmarked(most int) (more bool) {
	var (
		v          = s.view
		at         = v.swept
		exceptions []rank
	)
	for _, priority := range slices.Backward(slices.Sorted(maps.Keys(v.marks))) {
		if priority > at.priority {
			continue
		}
		if priority < at.priority {
			at = rank{priority, math.MinInt64}
		}
		fromStart, read := at.seq == math.MinInt64, 0
		for m := range s.candidates(restOfPrioritySQL, at.priority, at.seq) {
			if more = v.hides(m.rank) && read >= most; more || !v.hides(m.rank) {
				break
			}
			if at, read = m.rank, read+1; s.passOver(m) {
				v.notePassed(s.passed[len(s.passed)-1])
			} else {
				exceptions = append(exceptions, m.rank)
			}
		}
		if s.db.err != nil {
			return false
		}
		if more {
			break
		}
		if most -= read; v.setsAside() || fromStart && read <= fewRows {
			delete(v.marks, priority)
		}
	}
	switch {
	case len(v.marks) == 0:
		v.bookmark = newBookmark()
		return false
	case !more:
		v.swept = topRank
	case len(s.moves()) > 0: // The same place has other rows next time.
	case v.setsAside():
		v.swept = at
	default:
		v.swept = rank{at.priority, s.skim(at, readingStep)}
	}
	v.addExceptions(exceptions)
	return more
}
