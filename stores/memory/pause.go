package memory

import (
	"context"
	"maps"
	"slices"
	"time"
)

// SetPaused pauses or resumes a topic for every relay.
func (s *table) SetPaused(ctx context.Context, topic string, paused bool) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.mu.Unlock()
	if paused {
		s.paused[topic] = true
		return nil
	}
	delete(s.paused, topic)
	s.wakeListeners()
	return nil
}

// PausedTopics returns the paused topics, sorted.
func (s *table) PausedTopics(ctx context.Context) ([]string, error) {
	return locked(ctx, s, func(time.Time) []string { return slices.Sorted(maps.Keys(s.paused)) })
}
