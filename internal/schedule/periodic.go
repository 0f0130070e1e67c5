package schedule

import (
	"slices"
	"time"
)

const (
	// checkInterval is how often the scheduler checks for timeouts, hung attempts and outages.
	checkInterval = 100 * time.Millisecond
	// overdueGrace is how long a transport may take to notice that its context ended.
	overdueGrace = time.Second
	// slowKey is the age of a batch from which a key's waiting messages are released if the budget is
	// nearly used up.
	slowKey = time.Second
)

func (s *Scheduler) checkPeriodically(now time.Time) {
	hung := make([][]*attempt, len(s.routes))
	for _, b := range s.batches {
		b.queues = slices.DeleteFunc(b.queues, func(q *keyQueue) bool { return q.heap == nil && q.attempt.message == nil })
		for _, q := range b.queues {
			if q.heap != nil {
				s.checkWaiting(q, now)
			} else if m := q.attempt.message; s.checkRunning(q, now) {
				hung[m.Route] = append(hung[m.Route], &q.attempt)
			}
		}
	}
	for i, r := range s.routes {
		r.concurrency.review(hung[i], now)
		s.releaseExcess(r)
		if r.outages.review(now) {
			s.Wake(now)
		}
	}
	s.watchStore(now)
}

func (s *Scheduler) checkWaiting(q *keyQueue, now time.Time) {
	m := q.messages[0]
	m.route.outages.keepUntil(m.Topic, now)
	if m.route.concurrency.stalled && m.route.budget.scarce() {
		s.giveBackFrom(q, 1)
	}
}

// checkRunning reports whether the queue's attempt hangs. It gives up on a transport
// that ignores its context, whose goroutine is then left to end by itself.
func (s *Scheduler) checkRunning(q *keyQueue, now time.Time) bool {
	b, m, age := q.batch, q.attempt.message, now.Sub(q.attempt.began)
	switch {
	case !b.cutOffAt.IsZero() && now.Sub(b.cutOffAt) >= overdueGrace:
		s.Finished(m, Result{Class: Interrupted, Err: s.config.Overdue.Err}, now)
		return false
	case age >= s.config.PublishTimeout+overdueGrace:
		s.Finished(m, s.config.Overdue, now)
		return false
	}
	r := m.route
	r.outages.keepUntil(m.Topic, now)
	hangs := age >= r.concurrency.hangsAfter()
	if (hangs || now.Sub(b.asked) >= slowKey) && slices.ContainsFunc(q.messages, holdsScarceBudget) {
		s.giveBackFrom(q, 0)
	}
	if !hangs {
		return false
	}
	q.leaveGroup() // A hung suspect must not keep the next suspects waiting.
	r.outages.noteSilence(m, q.attempt.began, now)
	return true
}

func holdsScarceBudget(m *Message) bool { return m.route != nil && m.route.budget.scarce() }

// releaseExcess releases the messages that a route holds and cannot send soon.
func (s *Scheduler) releaseExcess(r *route) {
	retries := &r.waiting.retries
	if r.concurrency.hung > 0 {
		// Released retries would be the first in the next claim, so they are postponed.
		if most := r.budget.limit.messages / 8; r.budget.scarce() && retries.messages > most {
			for _, q := range retries.lastFirst() {
				if retries.messages > most {
					q.messages[0].postpone()
					s.end(q)
				}
			}
		}
		return
	}
	for _, waiting := range []*queueHeap{&r.waiting.fresh, retries} {
		if waiting.messages <= 4*r.backlog() {
			continue
		}
		for _, q := range waiting.lastFirst() {
			if excess := waiting.messages - 2*r.backlog(); excess > 0 && q.batch.Kind == Ordinary {
				if keep := len(q.messages) - excess; keep > 0 {
					s.giveBackFrom(q, keep)
				} else {
					s.end(q)
				}
			}
		}
	}
}
