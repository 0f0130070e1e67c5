package evtoutbox

import "time"

// suspectTurn is how long the relay goes on from one suspect to the next before
// ordinary work has its turn.
const suspectTurn = time.Second

// peekAtSuspects tells whether emptying the relay is worth it, which only a claim can.
// The suspect is given back meanwhile, so that it is not blamed for another's crash.
func (r *Relay) peekAtSuspects(life lifetime) (claimYield, error) {
	request := ClaimRequest{Limit: 1, Suspect: true}
	peek, err := r.claim(life, request)
	if err != nil {
		return emptyClaim, err
	}
	defer peek.close()
	return peek.yield(request), nil
}

// trySuspects runs suspects one at a time, with nothing else in flight: at least
// one if there is any, and more until the turn is over.
func (r *Relay) trySuspects(life lifetime, turn time.Duration) (sum Outcomes, err error) {
	began := time.Now()
	if !r.room.isolate(life.claiming) {
		return sum, nil
	}
	defer r.bell.ring()
	defer r.room.reopen()

	for life.claiming.Err() == nil {
		f, err := r.claim(life, ClaimRequest{Limit: 1, Suspect: true})
		if err != nil {
			return sum, err
		}
		for _, p := range f.unstarted {
			r.report.suspect(life.settling, p.ClaimedMessage)
		}
		f.alone, f.onSettled = true, sum.add
		f.start()
		f.finish()
		if f.err != nil || f.size == 0 || time.Since(began) >= turn {
			return sum, f.err
		}
	}
	return sum, nil
}

// suspectSchedule says when to look for suspects: soon while there are signs of
// them, seldom otherwise, and never so that they take over half of the time.
type suspectSchedule struct {
	poll time.Duration

	next time.Time
	// earliest is when ordinary work has had as long as the last turn took.
	earliest time.Time
	misses   int
}

func (s *suspectSchedule) due(now time.Time, claimsWereFreed bool) bool {
	if claimsWereFreed {
		s.next, s.misses = s.earliest, 0
	}
	return !now.Before(s.next)
}

func (s *suspectSchedule) turnEnded(began, now time.Time, found bool) {
	s.earliest = now.Add(now.Sub(began))
	s.next = s.earliest
	if found {
		s.misses = 0
		return
	}
	s.next = s.next.Add(doubled(s.poll, 16*s.poll, s.misses))
	s.misses++
}
