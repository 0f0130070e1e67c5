package memory

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// SetPaused pauses or resumes a topic for every relay.
func (s *table) SetPaused(ctx context.Context, topic string, paused bool) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.mu.Unlock()
	if _, ok := evtoutbox.PausedPattern(topic); ok {
		if s.pausedPatterns = slices.DeleteFunc(s.pausedPatterns, func(entry string) bool { return entry == topic }); paused {
			s.pausedPatterns = append(s.pausedPatterns, topic)
		}
	}
	if paused {
		s.paused[topic] = true
		return nil
	}
	delete(s.paused, topic)
	s.wakeListeners()
	return nil
}

func (s *table) isPaused(topic string) bool {
	return s.paused[topic] || len(evtoutbox.PausedBy(s.pausedPatterns, topic)) > 0
}

// PausesPatterns implements [evtoutbox.PatternPauser].
func (s *table) PausesPatterns() bool { return true }

// PausedTopics returns the paused topics, sorted.
func (s *table) PausedTopics(ctx context.Context) ([]string, error) {
	return locked(ctx, s, func(time.Time) []string { return slices.Sorted(maps.Keys(s.paused)) })
}
