package schedule

import (
	"slices"
	"time"
)

// row is a stored message, with what the simulation knows about it.
type row struct {
	id, topic      string
	line           *line
	route          int
	priority, size int
	place          int // On its line.
	written        time.Time

	due                                time.Time
	owner                              *lease
	started, finished, failed, cleared int
	gone, abandoned                    bool

	arrived bool
	// excused says that a crash or a fault has held it, so its wait proves nothing.
	excused bool
	// kills counts the relays that it killed. lastCrashAlone is about any crash that held it.
	kills          int
	lastCrashAlone bool
}

func (r *row) crashes() int { return r.started - r.finished - r.cleared }

// line is one key.
type line struct {
	key              string
	trait            trait
	topic            string
	route, priority  int
	written, arrived int
	// blockedIn is the last claim that could not take one of its messages.
	blockedIn int
	excused   bool
	// held says that one of its messages was abandoned.
	held bool
}

type lease struct {
	until time.Time
	rows  []*row
}

// simStore is the store's contract, with no thought for speed.
type simStore struct {
	rows   []*row
	leases []*lease
	// hints says whether it honours them.
	hints          bool
	claims, writes int
}

func (s *simStore) allows(b *Batch, r *row, now time.Time) bool {
	alone := b.Kind == Peek || b.Kind == Alone
	switch {
	case r.owner != nil || r.abandoned || r.due.After(now) || r.crashes() >= b.SuspectGap != alone:
		return false
	case !s.hints:
		return true
	case b.Only:
		return r.route == b.Route && (b.Topic == "" || b.Topic == r.topic)
	}
	return !slices.Contains(b.SkipRoutes, r.route)
}

func (s *simStore) claim(b *Batch, until, now time.Time) *lease {
	s.claims++
	s.rows = slices.DeleteFunc(s.rows, func(r *row) bool { return r.gone })
	skipped := map[string]bool{}
	for _, topic := range b.SkipTopics {
		skipped[topic] = true
	}
	var ready []*row
	for _, r := range s.rows {
		if r.line.blockedIn == s.claims {
			continue
		}
		allowed := s.allows(b, r, now) && !skipped[r.topic]
		if allowed {
			ready = append(ready, r)
		}
		if r.line.key != "" && (!allowed || b.Limit == 1) {
			r.line.blockedIn = s.claims
		}
	}
	if b.Newest && s.hints {
		slices.Reverse(ready)
	}
	slices.SortStableFunc(ready, func(a, b *row) int { return b.priority - a.priority })

	l, bytes := &lease{until: until}, 0
	for _, r := range ready[:min(len(ready), b.Limit)] {
		if bytes += r.size; bytes > b.MaxBytes && len(l.rows) > 0 {
			break
		}
		l.rows = append(l.rows, r)
		if b.Kind != Peek || !s.hints {
			r.owner = l
			r.started++
			s.writes++
		}
	}
	if len(l.rows) > 0 {
		s.leases = append(s.leases, l)
	}
	return l
}

func (s *simStore) settle(l *lease, m *Message, now time.Time) {
	r := rowOf(m)
	if r.owner != l {
		return
	}
	s.writes++
	r.owner = nil
	if m.Result.Class == Untried {
		r.started--
		return
	}
	r.finished++
	r.due, r.gone, r.abandoned = now.Add(m.Delay), m.Result.Class == Published, m.Result.Class == Refused
	r.line.held = r.line.held || r.abandoned
	if m.Result.Class == Failed {
		r.failed++
	}
	if m.Result.Class > Interrupted && s.hints {
		r.cleared = r.started - r.finished
	}
}

// free ends a lease, as a close does if its messages are untried, and otherwise as a recovery does.
func (s *simStore) free(l *lease, untried bool) (freed int) {
	for _, r := range l.rows {
		if r.owner == l {
			r.owner = nil
			freed++
			if untried {
				r.started--
			}
		}
	}
	s.leases = slices.DeleteFunc(s.leases, func(open *lease) bool { return open == l })
	return freed
}

func (s *simStore) recoverStuck(now time.Time) (freed int) {
	for _, l := range slices.Clone(s.leases) {
		if l.until.Before(now) {
			freed += s.free(l, false)
		}
	}
	return freed
}

func rowOf(m *Message) *row {
	r, _ := m.Ref.(*row)
	return r
}
