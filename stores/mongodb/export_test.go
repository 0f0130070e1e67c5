package mongodb

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// TrustTheClock stops the check for a move, whose number of commands depends on timing.
func (s *table) TrustTheClock() { s.clockGoodUntil.Store(new(time.Now().Add(time.Hour))) }

// SampleSooner divides the sizes that steer an estimate, so that a test needs fewer
// messages.
func (s *table) SampleSooner(by int64) {
	s.sampling = sampling{s.sampling.exactUpTo / by, s.sampling.size / by, s.sampling.smallPart / by / 10, s.sampling.front / by}
}

// HasMoreToSetAside reports whether a claim has left that for RecoverStuck.
func (s *table) HasMoreToSetAside() bool {
	return s.backlogFor.Load() != nil || s.backlogForOnly.Load() != nil
}

// KeepBookmarks stops those that exist from expiring on a slow machine.
func (s *table) KeepBookmarks() {
	for _, mark := range s.bookmarks.byName {
		if !mark.expires.IsZero() {
			mark.keepFor(time.Hour)
		}
	}
}

// PostponeTheSurvey keeps claims reading only the arrivals, however slow this machine is.
func (s *table) PostponeTheSurvey() {
	s.arrivals.mu.Lock()
	defer s.arrivals.mu.Unlock()
	if !s.arrivals.expires.IsZero() {
		s.arrivals.expires = time.Now().Add(10 * time.Minute)
	}
}

// ExpireTheSurvey does what the passing of a second would.
func (s *table) ExpireTheSurvey() {
	s.arrivals.mu.Lock()
	defer s.arrivals.mu.Unlock()
	s.arrivals.expires = time.Now()
}

// WaitOutEveryTurn keeps a slow machine from looking like a dead connection.
func (s *table) WaitOutEveryTurn() { s.maxTurn = time.Hour }

// FindWithNoTimeToSpare returns what a claim would choose if its budget were used up at once.
func (s *table) FindWithNoTimeToSpare(ctx context.Context, req evtoutbox.ClaimRequest) ([]string, error) {
	chosen, err := s.choose(ctx, req.WithDefaults(), newBudget(ctx, 0))
	return column(chosen, func(c candidate) string { return c.id.String() }), err
}
