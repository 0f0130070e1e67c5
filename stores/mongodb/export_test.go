package mongodb

import "time"

// TrustTheClock stops the check for a move, whose number of commands depends on timing.
func (s *table) TrustTheClock() { s.clockGoodUntil.Store(new(time.Now().Add(time.Hour))) }

// SampleSooner divides the sizes that steer an estimate, so that a test needs fewer
// messages.
func (s *table) SampleSooner(by int64) {
	s.sampling = sampling{s.sampling.exactUpTo / by, s.sampling.size / by, s.sampling.smallPart / by / 10, s.sampling.front / by}
}
