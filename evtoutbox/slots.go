package evtoutbox

import "context"

// slots limits concurrent publishes. A message that waits for one has not been
// tried, and its publish timeout has not begun. The nil value limits nothing.
type slots struct {
	all     chan struct{}
	byRoute map[*route]chan struct{}
}

func newSlots(limit int, routes []*route) *slots {
	if limit == 0 {
		return nil
	}
	s := &slots{all: make(chan struct{}, limit), byRoute: map[*route]chan struct{}{}}
	for _, r := range routes {
		// A route that hangs leaves one slot for each of the others.
		s.byRoute[r] = make(chan struct{}, max(limit-len(routes)+1, 1))
	}
	return s
}

// take reports whether it got a slot before either context ended.
func (s *slots) take(r *route, a, b context.Context) bool { //nolint:revive // Neither context comes first.
	enter := func(gate chan struct{}) bool {
		select {
		case gate <- struct{}{}:
			return true
		case <-a.Done():
		case <-b.Done():
		}
		return false
	}
	if !enter(s.byRoute[r]) {
		return false
	}
	if !enter(s.all) {
		<-s.byRoute[r]
		return false
	}
	return true
}

func (s *slots) give(r *route) {
	<-s.all
	<-s.byRoute[r]
}
