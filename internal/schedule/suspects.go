package schedule

import "time"

// A message that was in flight at several crashes may be their cause. At SuspectGap it is published in
// a small group, beside other work, so that one more crash leaves few suspects. Those suspects are
// then published alone, and only a crash at that point marks a message as poison.

const (
	// suspectGroup is the most keys with suspects that a route holds at once.
	suspectGroup = 64
	// suspectTurn is how long suspects are published alone, one after another, before other work
	// resumes. The turn is longer if draining the relay for it took longer.
	suspectTurn = time.Second
)

// aloneGap is the gap from which a suspect is published alone.
func (s *Scheduler) aloneGap() int { return min(s.config.SuspectGap+1, s.config.PoisonGap-1) }

// fitSuspects makes a claim small enough for the route's group, or else free of suspects.
func (s *Scheduler) fitSuspects(b *Batch, r *route) {
	switch {
	case !r.hasSuspects:
	case r.suspects <= suspectGroup/2:
		b.Limit = min(b.Limit, suspectGroup-r.suspects)
	default:
		b.SuspectGap = s.config.SuspectGap
	}
}

// screenSuspects releases a whole batch if its suspects would overfill a group. If some were sent
// before the others had been released, a crash would count against them all.
func (s *Scheduler) screenSuspects(b *Batch, msgs []*Message, now time.Time) {
	if b.Kind != Ordinary && b.Kind != Round || b.SuspectGap == s.config.SuspectGap {
		return
	}
	found, keys := make([]int, len(s.routes)), map[string]bool{}
	for _, m := range msgs {
		if !m.Refused && m.Crashes >= s.config.SuspectGap && !keys[m.Key] {
			keys[m.Key] = m.Key != ""
			found[m.Route]++
		}
	}
	for i, r := range s.routes {
		if found[i] > 0 {
			// A claim that runs before these are released finds no suspects, so its answer is ignored.
			r.hasSuspects, r.suspectsUntil = true, now.Add(s.store.claims.Limit())
			r.lane.wakeBy(now)
			b.TooManySuspects = b.TooManySuspects || r.suspects+found[i] > suspectGroup
		} else if r.hasSuspects && r.suspects == 0 && b.asked.After(r.suspectsUntil) && (b.lane == &r.lane || b.Kind == Round) {
			r.hasSuspects = false
			s.shared.wakeBy(now)
		}
	}
}

// leaveGroup frees the queue's place in its group of suspects.
func (q *keyQueue) leaveGroup() {
	if q.group != nil {
		q.group.suspects--
		q.group = nil
	}
}

// suspectTurns says when to look for suspects that must be published alone: soon while there are signs
// of them, and seldom otherwise. They never get more than half of the relay's time.
type suspectTurns struct {
	next time.Time
	// earliest is when other work has had as long as the last turn took.
	earliest time.Time
	misses   int

	peek      *Batch
	isolating bool
	// began is when other work was halted for this turn, and emptied is when the last other batch
	// closed.
	began, emptied time.Time
}

// Recovered says that expired claims were freed, so there may be new suspects.
func (s *Scheduler) Recovered(now time.Time) {
	s.turns.next, s.turns.misses = s.turns.earliest, 0
	s.Wake(now)
}

// planSuspectClaim reports whether all other claims must wait.
func (s *Scheduler) planSuspectClaim(now time.Time) bool {
	t := &s.turns
	switch {
	case t.isolating && len(s.batches) == 0:
		if t.emptied.Before(t.began) {
			t.emptied = now
		}
		s.next.Claim = append(s.next.Claim, s.openUnpaced(Alone, now))
	case !t.isolating && t.peek == nil && s.reached(t.next, now):
		t.peek = s.openUnpaced(Peek, now)
		t.next = now.Add(Doubled(s.config.PollInterval, 16*s.config.PollInterval, t.misses))
		t.misses++
		s.next.Claim = append(s.next.Claim, t.peek)
	}
	return t.isolating
}

func (s *Scheduler) suspectClaimClosed(b *Batch, now time.Time) {
	t := &s.turns
	switch {
	case b == t.peek:
		if t.peek = nil; b.size > 0 && s.running {
			t.isolating, t.began = true, now
			for _, other := range s.batches {
				s.Halt(other)
			}
		}
	case b.Kind == Alone && (b.size == 0 || !s.running || now.Sub(t.emptied) >= max(suspectTurn, t.emptied.Sub(t.began))):
		t.isolating = false
		if !t.began.IsZero() {
			t.earliest = now.Add(max(now.Sub(t.began), suspectTurn))
			t.next, t.misses, t.began = t.earliest, 0, time.Time{}
		}
		s.Wake(now)
	}
}
