package schedule

import (
	"maps"
	"slices"
	"time"
)

// claimLane paces one series of claims. Healthy routes share a lane. A route that is backlogged or
// paused uses its own lane, so that it delays no other route.
type claimLane struct {
	due, notBefore time.Time
	lastAsked      time.Time
	// unanswered counts the claims in progress. newest is the latest claim, until it is answered.
	unanswered int
	newest     *Batch
	failures   int

	// When all the keys of a backlog are in flight, an empty claim costs as much as a full one. These
	// are the time of the last empty claim and the number of messages then in flight. For a second
	// after it, while as many are in flight, a full claim is not followed at once by another.
	emptyAt   time.Time
	emptyHeld int
}

// claimLinger is how long a claim waits for enough budget for a whole batch, which is much cheaper
// than several small batches.
const claimLinger = 50 * time.Millisecond

// Under heavy traffic a claim could follow every few commits, and take the database's time from
// the producers. So a claim that brought several messages is followed by a short pause.
const (
	busyClaim           = 4
	busyPausePerMessage = 400 * time.Microsecond
	longestBusyPause    = 10 * time.Millisecond
)

func (l *claimLane) wakeBy(t time.Time) {
	if t.Before(l.due) {
		l.due = t
	}
}

// mayClaim reports whether the lane may now make a claim that is due at the given time.
func (s *Scheduler) mayClaim(l *claimLane, due, now time.Time) bool {
	if l.newest != nil {
		// A dead connection may never return an error, so an overdue claim is joined by another. The
		// overdue claim is not cancelled, because it may still commit.
		return l.unanswered < int(StoreTimeout/storeOverdue) && s.reached(l.lastAsked.Add(s.store.claims.Limit()), now)
	}
	return s.reached(l.notBefore, now) && s.reached(due, now)
}

func (s *Scheduler) planClaims(now time.Time) {
	// A store keeps some memory for each message until its whole batch ends. This limit bounds that
	// memory when a few slow messages keep many large batches open.
	if s.planSuspectClaim(now) || s.openMessages >= 64*max(s.config.MaxInFlight, s.config.BatchSize) {
		return
	}
	for _, r := range s.routes {
		s.planProbe(r, now)
		if !r.skipped() {
			clear(r.skippedTopics)
		} else if !r.outages.routePaused() && s.mayClaim(&r.lane, r.lane.due, now) {
			s.planOrdinary(&r.lane, r, now)
		}
	}
	if s.mayClaim(&s.shared, s.shared.due, now) {
		s.planOrdinary(&s.shared, nil, now)
	}
}

// planOrdinary claims for one route, or for all that are not skipped.
func (s *Scheduler) planOrdinary(lane *claimLane, only *route, now time.Time) {
	var (
		want          load
		whole, served int
		last          *route
	)
	for _, r := range s.routes {
		if r == only || only == nil && !r.skipped() {
			demand := r.demand()
			want.messages, want.bytes = want.messages+demand.messages, want.bytes+demand.bytes
			whole, served, last = whole+r.backlog(), served+1, r
		}
	}
	if want.messages == 0 || want.messages < min(s.config.BatchSize, (whole+1)/2) && !s.reached(lane.lastAsked.Add(claimLinger), now) {
		return
	}
	b := s.open(Ordinary, want, now)
	if served == 1 {
		b.sizedFor = last
	}
	if only != nil {
		b.Only, b.Route = len(s.routes) > 1, only.index
		s.fitSuspects(b, only)
	}
	s.skip(b, func(r *route) bool { return r != only && r.skipped() }, func(*failures) bool { return true })
	s.startClaim(lane, b, now)
}

// Begin opens a claim that the caller asks for: a Round, Named, Peek or Alone. It returns nil while a
// suspect is being published alone, and for Alone while other batches are open.
func (s *Scheduler) Begin(kind Kind, now time.Time) *Batch {
	if s.turns.isolating || kind == Alone && len(s.batches) > 0 {
		return nil
	}
	return s.openUnpaced(kind, now)
}

// openUnpaced opens a claim that belongs to no lane. Any of its messages may serve as a probe.
func (s *Scheduler) openUnpaced(kind Kind, now time.Time) *Batch {
	var free load
	for _, r := range s.routes {
		free.messages, free.bytes = free.messages+r.budget.free().messages, free.bytes+r.budget.free().bytes
	}
	b := s.open(kind, load{free.messages, max(free.bytes, 1)}, now)
	switch kind {
	case Named:
		b.SuspectGap = s.config.SuspectGap
	case Peek, Alone:
		b.Limit, s.turns.isolating = 1, kind == Alone
	default:
		for _, r := range s.routes {
			s.fitSuspects(b, r)
		}
	}
	waits := func(f *failures) bool { return now.Before(f.probeAt) }
	s.skip(b, func(r *route) bool {
		// A suspect that is published alone stops all other work, so it must not wait long for its
		// route's rate limit.
		return r.outages.routePaused() && waits(r.outages.route) || (kind == Peek || kind == Alone) && r.tokenWait(now) > suspectTurn
	}, waits)
	return b
}

func (s *Scheduler) open(kind Kind, want load, now time.Time) *Batch {
	b := &Batch{
		Kind: kind, Limit: min(want.messages, s.config.BatchSize), MaxBytes: min(want.bytes, s.store.bytes), SuspectGap: s.aloneGap(),
		asked: now, leasedAt: now, // Counted from before the request, the lease expires here before it does in the store.
		heldWhenAsked: s.held(),
	}
	s.batches = append(s.batches, b)
	return b
}

// skip leaves some routes out of a claim, and some of the other routes' paused topics.
func (s *Scheduler) skip(b *Batch, skipRoute func(*route) bool, skipTopic func(*failures) bool) {
	for _, r := range s.routes {
		if skipRoute(r) {
			b.SkipRoutes = append(b.SkipRoutes, r.index)
			b.SkipTopics = slices.AppendSeq(b.SkipTopics, maps.Keys(r.skippedTopics))
			continue
		}
		for topic, f := range r.outages.topics {
			if f.paused && skipTopic(f) {
				b.SkipTopics = append(b.SkipTopics, topic)
			}
		}
	}
}

func (s *Scheduler) startClaim(l *claimLane, b *Batch, now time.Time) {
	if l.newest != nil {
		s.store.shrink()
	}
	if b.Kind == Ordinary {
		l.due = now.Add(StoreTimeout + s.config.PollInterval) // claimEnded sets the real time.
	}
	b.lane, l.newest, l.lastAsked = l, b, now
	l.unanswered++
	s.next.Claim = append(s.next.Claim, b)
}

func (l *claimLane) answered(b *Batch) {
	if l.unanswered--; l.newest == b {
		l.newest = nil
	}
}

// claimEnded decides from what a claim found how soon another is worth making.
func (s *Scheduler) claimEnded(b *Batch, now time.Time) {
	l := b.lane
	if l == nil {
		return
	}
	l.answered(b)
	l.failures, l.notBefore = 0, now
	if b.Kind != Ordinary {
		return
	}
	if b.size >= busyClaim && !b.full {
		l.notBefore = now.Add(min(time.Duration(b.size)*busyPausePerMessage, longestBusyPause))
	}
	pause := s.config.PollInterval
	if b.size == 0 {
		l.emptyAt, l.emptyHeld = now, b.heldWhenAsked
	} else if pause = min(pause, claimLinger); b.heldWhenAsked >= l.emptyHeld {
		l.emptyHeld = 0
	}
	if b.full && (l.emptyHeld == 0 || s.held()+b.size < l.emptyHeld || now.Sub(l.emptyAt) >= time.Second) {
		pause = 0
	}
	l.wakeBy(now.Add(pause))
	if r := b.sizedFor; !b.full && r != nil && r.backlogged && l == &r.lane {
		r.backlogged = false
		s.shared.wakeBy(now.Add(pause))
	}
}

// ClaimFailed closes a batch whose claim returned an error.
func (s *Scheduler) ClaimFailed(b *Batch, err error, now time.Time) {
	if l := b.lane; l != nil {
		l.answered(b)
		l.wakeBy(now)
		// Wake-ups must not turn a failing database into a busy loop.
		l.notBefore = now.Add(RetryPause(l.failures))
		l.failures++
	}
	if b.probes != nil {
		b.probes.probeAt = now
	}
	s.store.claimFailed(b, err, now)
	s.Closed(b, now)
}

func (s *Scheduler) held() (messages int) {
	for _, r := range s.routes {
		messages += r.budget.used.messages
	}
	return messages
}
