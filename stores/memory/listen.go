package memory

import "context"

// Listen calls wake once at the start and then after each commit of new
// messages, until the context ends.
func (s *table) Listen(ctx context.Context, wake func()) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	bell := make(chan struct{}, 1)
	s.listeners[bell] = struct{}{}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.listeners, bell)
	}()

	for {
		wake()
		select {
		case <-bell:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *table) wakeListeners() {
	for bell := range s.listeners {
		select {
		case bell <- struct{}{}:
		default: // A wake-up is already pending, and covers this commit too.
		}
	}
}
