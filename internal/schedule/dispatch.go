package schedule

import "time"

// enqueue makes a queue wait until its next message can be published, or ends the queue.
func (s *Scheduler) enqueue(q *keyQueue) {
	switch {
	case len(q.messages) == 0:
		s.end(q)
	case q.messages[0].Refused:
		q.messages[0].Result.Class = Refused
		s.end(q)
	default:
		q.messages[0].route.waiting.add(q)
	}
}

// dispatch starts every attempt that the limits allow. Routes take turns, since they may share a pool.
func (s *Scheduler) dispatch(now time.Time) {
	for idle := 0; idle < len(s.routes); s.nextRoute = (s.nextRoute + 1) % len(s.routes) {
		if idle++; s.serve(s.routes[s.nextRoute], now) {
			idle = 0
		}
	}
}

// serve starts an attempt for one of the route's queues, or releases a queue. It reports whether it
// did either.
func (s *Scheduler) serve(r *route, now time.Time) bool {
	var q *keyQueue
	atLimit := r.concurrency.counted >= r.concurrency.limit
	switch {
	case r.concurrency.atHardLimit():
	case !atLimit:
		q = r.waiting.best(r.concurrency.allowsRetry())
	case r.concurrency.canaries > 0:
		q = r.waiting.canary()
	}
	if q == nil {
		return false
	}
	m := q.messages[0]
	paused := r.outages.pauseOf(m.Topic)
	if now.Sub(q.batch.leasedAt) >= s.config.Lease || paused != nil && paused != q.batch.probes && now.Before(paused.probeAt) {
		s.end(q)
		return true
	}
	if r.rate != nil && !r.rate.AllowN(now, 1) {
		r.limitedUntil = now.Add(r.tokenWait(now) + time.Microsecond)
		s.reached(r.limitedUntil, now)
		return false
	}
	if m.Probe = paused != nil; m.Probe {
		paused.probeAt, q.batch.probes = now.Add(unansweredProbePause), nil
	}
	if atLimit {
		r.concurrency.canaries--
		r.waiting.canariesSent++
	}
	r.waiting.freshIsNext = m.Finished > 0 || m.Probe
	q.leaveHeap()
	q.messages[0], q.messages = nil, q.messages[1:] // So that the queue does not keep its payload.
	q.attempt = attempt{message: m, began: now}
	r.concurrency.begin(&q.attempt)
	s.next.Publish = append(s.next.Publish, m)
	return true
}

// Finished reports the result of an attempt, which is ignored if the attempt has already timed out.
// Untried means that the caller did not start the attempt.
func (s *Scheduler) Finished(m *Message, result Result, now time.Time) {
	q, r := m.queue, m.route
	if q.attempt.message != m {
		return
	}
	m.Result = result
	r.concurrency.finish(&q.attempt, result.Class, now)
	if r.outages.record(m, q.attempt.began, r.backlog, now) {
		s.Wake(now)
	}
	q.attempt = attempt{}
	s.conclude(q.batch, m)
	if result.Class == Published {
		s.enqueue(q)
	} else {
		s.end(q)
	}
}
