package schedule

import (
	"slices"
	"time"
)

// Claimed reports the messages that a claim returned, in the store's order.
func (s *Scheduler) Claimed(b *Batch, msgs []*Message, now time.Time) {
	b.answered, b.size = true, len(msgs)
	s.openMessages += b.size
	bytes := 0
	for _, m := range msgs {
		bytes += m.Size
	}
	s.store.claimAnswered(b, bytes, now)
	b.full = b.size >= b.Limit || b.size > 0 && bytes >= b.MaxBytes/2
	s.claimEnded(b, now)
	if b.probes != nil {
		b.probes.probeClaimed(b, msgs, now)
	}
	if b.Kind != Peek {
		s.screenSuspects(b, msgs, now)
		s.admit(b, msgs, now)
	}
	s.watchStore(now)
}

// admit groups by key the messages that fit their routes' budgets, and releases the others.
func (s *Scheduler) admit(b *Batch, msgs []*Message, now time.Time) {
	allowance := make([]int, len(s.routes))
	for i, r := range s.routes {
		if allowance[i] = b.size; b.Kind == Ordinary && r != b.sizedFor {
			allowance[i] = r.demand().messages
		}
	}
	byKey, broken := make(map[string]*keyQueue, len(msgs)), map[string]bool{}
	for _, m := range msgs {
		q := byKey[m.Key]
		if broken[m.Key] || !m.Refused && !s.reserveBudget(b, m, allowance, now) || b.halted || b.TooManySuspects {
			if q != nil {
				m.Result = Result{} // Only the first message of a key is postponed.
			}
			broken[m.Key] = m.Key != ""
			s.conclude(b, m)
			continue
		}
		if q == nil {
			s.arrivals++
			q = &keyQueue{batch: b, arrival: s.arrivals}
			b.queues = append(b.queues, q)
			if m.Key != "" {
				byKey[m.Key] = q
			}
		}
		m.queue, q.messages = q, append(q.messages, m)
		if q.group == nil && m.route != nil && m.Crashes >= s.config.SuspectGap {
			q.group = m.route
			q.group.suspects++
		}
	}
	b.live = len(b.queues)
	for _, q := range b.queues {
		s.enqueue(q)
	}
}

func (s *Scheduler) reserveBudget(b *Batch, m *Message, allowance []int, now time.Time) bool {
	r := s.routes[m.Route]
	switch {
	case slices.Contains(b.SkipRoutes, m.Route):
		// The store ignores patterns, so claims must name each topic to skip. Once that list is full,
		// the message is postponed, because the next claim would return a released message again.
		if len(r.skippedTopics) < maxTopics || r.skippedTopics[m.Topic] {
			r.skippedTopics[m.Topic] = true
		} else {
			m.postpone()
		}
		return false
	case allowance[m.Route] == 0 || r.budget.free().messages == 0:
		if b.Kind == Ordinary && len(s.routes) > 1 {
			r.backlogged = true
			r.lane.wakeBy(now)
		}
		return false
	}
	allowance[m.Route]--
	m.route = r
	r.budget.add(m, 1)
	return true
}

func (m *Message) postpone() {
	m.Result.Class, m.Delay = Postponed, Doubled(firstRetryDelay, time.Minute, m.Finished)
}
