package schedule

import (
	"maps"
	"slices"
	"time"
)

// claimLane paces one series of claims. The routes that are doing well share a lane, and
// each has one of its own for when it is crowded or paused, so that it delays no other.
type claimLane struct {
	due, notBefore time.Time
	lastAsked      time.Time
	// unanswered counts claims in progress, and newest is the last of them to be made.
	unanswered int
	newest     *Batch
	failures   int

	// A backlog whose keys are all in flight makes an empty claim as costly as a full
	// one. So for a second after an empty one, while as much is held, none is hurried.
	emptyAt   time.Time
	emptyHeld int
}

// claimLinger is how long a claim waits for room for a whole batch, which is much
// cheaper than several small ones.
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

// mayAsk reports whether the lane may make a claim that is due at that time.
func (s *Scheduler) mayAsk(l *claimLane, due, now time.Time) bool {
	if l.newest != nil {
		// A dead connection may never say so. The claim is not cut off, as it may yet commit.
		return l.unanswered < int(StoreTimeout/storeOverdue) && s.reached(l.lastAsked.Add(s.link.claims.Limit()), now)
	}
	return s.reached(l.notBefore, now) && s.reached(due, now)
}

func (s *Scheduler) planClaims(now time.Time) {
	// A store remembers a little of each message until its whole batch ends, so a few
	// slow messages in many large batches must not add up without bound.
	if s.planSuspectClaim(now) || s.remembered >= 64*max(s.config.MaxInFlight, s.config.BatchSize) {
		return
	}
	for _, r := range s.routes {
		s.planProbe(r, now)
		if !r.skipped() {
			clear(r.skippedTopics)
		} else if !r.outages.routePaused() && s.mayAsk(&r.lane, r.lane.due, now) {
			s.planOrdinary(&r.lane, r, now)
		}
	}
	if s.mayAsk(&s.shared, s.shared.due, now) {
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
			appetite := r.appetite()
			want.messages, want.bytes = want.messages+appetite.messages, want.bytes+appetite.bytes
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
	s.ask(lane, b, now)
}

// Begin opens a claim that its caller asks for: a Round, Named, Peek or Alone. It returns
// nil if that would disturb a suspect who must go alone, or if such a suspect cannot.
func (s *Scheduler) Begin(kind Kind, now time.Time) *Batch {
	if s.turns.isolating || kind == Alone && len(s.batches) > 0 {
		return nil
	}
	return s.openUnpaced(kind, now)
}

// openUnpaced opens a claim outside the lanes, in which any message may serve as a probe.
func (s *Scheduler) openUnpaced(kind Kind, now time.Time) *Batch {
	var free load
	for _, r := range s.routes {
		free.messages, free.bytes = free.messages+r.room.free().messages, free.bytes+r.room.free().bytes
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
		// No other work may wait while a suspect waits for its route's rate.
		return r.outages.routePaused() && waits(r.outages.route) || (kind == Peek || kind == Alone) && r.tokenWait(now) > suspectTurn
	}, waits)
	return b
}

func (s *Scheduler) open(kind Kind, want load, now time.Time) *Batch {
	b := &Batch{
		Kind: kind, Limit: min(want.messages, s.config.BatchSize), MaxBytes: min(want.bytes, s.link.bytes), SuspectGap: s.aloneGap(),
		asked: now, leasedAt: now, // The lease is reckoned from before the request, so it runs out here first.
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

func (s *Scheduler) ask(l *claimLane, b *Batch, now time.Time) {
	if l.newest != nil {
		s.link.shrink()
	}
	if b.Kind == Ordinary {
		l.due = now.Add(StoreTimeout + s.config.PollInterval) // Its answer sets the real time.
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
	if r := b.sizedFor; !b.full && r != nil && r.crowded && l == &r.lane {
		r.crowded = false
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
	s.link.claimFailed(b, err, now)
	s.Closed(b, now)
}

func (s *Scheduler) held() (messages int) {
	for _, r := range s.routes {
		messages += r.room.used.messages
	}
	return messages
}
