package schedule

import (
	"slices"
	"time"
)

// Claimed takes what a claim brought, in the store's order.
func (s *Scheduler) Claimed(b *Batch, msgs []*Message, now time.Time) {
	b.answered, b.size = true, len(msgs)
	s.remembered += b.size
	bytes := 0
	for _, m := range msgs {
		bytes += m.Size
	}
	s.link.claimAnswered(b, bytes, now)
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

// admit forms the key queues of what there is room for, and gives back the rest.
func (s *Scheduler) admit(b *Batch, msgs []*Message, now time.Time) {
	allowance := make([]int, len(s.routes))
	for i, r := range s.routes {
		if allowance[i] = b.size; b.Kind == Ordinary && r != b.sizedFor {
			allowance[i] = r.appetite().messages
		}
	}
	byKey, broken := make(map[string]*keyQueue, len(msgs)), map[string]bool{}
	for _, m := range msgs {
		q := byKey[m.Key]
		if broken[m.Key] || !m.Refused && !s.takeRoom(b, m, allowance, now) || b.halted || b.TurnedAway {
			if q != nil {
				m.Result = Result{} // Only the head of a key is put off.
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

func (s *Scheduler) takeRoom(b *Batch, m *Message, allowance []int, now time.Time) bool {
	r := s.routes[m.Route]
	switch {
	case slices.Contains(b.SkipRoutes, m.Route):
		// The store ignores patterns, so it must be told each topic. Past the most that
		// a claim can name, giving a message back would only bring it here again.
		if len(r.skippedTopics) < maxTopics || r.skippedTopics[m.Topic] {
			r.skippedTopics[m.Topic] = true
		} else {
			m.putOff()
		}
		return false
	case allowance[m.Route] == 0 || r.room.free().messages == 0:
		if b.Kind == Ordinary && len(s.routes) > 1 {
			r.crowded = true
			r.lane.wakeBy(now)
		}
		return false
	}
	allowance[m.Route]--
	m.route = r
	r.room.add(m, 1)
	return true
}

func (m *Message) putOff() {
	m.Result.Class, m.Delay = PutOff, Doubled(firstRetryDelay, time.Minute, m.Finished)
}
