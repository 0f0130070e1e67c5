package schedule

import (
	"cmp"
	"container/heap"
	"slices"
)

// waitingKeys are the key queues that wait for a route's slot or rate.
type waitingKeys struct {
	fresh, retries queueHeap
	freshIsNext    bool
	canariesSent   int
}

func (w *waitingKeys) add(q *keyQueue) {
	if q.heap = &w.fresh; q.messages[0].Finished > 0 {
		q.heap = &w.retries
	}
	q.heap.messages += len(q.messages)
	heap.Push(q.heap, q)
}

func (q *keyQueue) leaveHeap() {
	if q.heap != nil {
		q.heap.messages -= len(q.messages)
		heap.Remove(q.heap, q.index)
		q.heap = nil
	}
}

// best returns the queue to serve next, or nil. At one priority, fresh messages and
// retries take turns, so that neither starves the other.
func (w *waitingKeys) best(allowRetry bool) *keyQueue {
	fresh, retry := w.fresh.first(), w.retries.first()
	switch {
	case retry == nil || !allowRetry:
		return fresh
	case fresh == nil:
		return retry
	}
	if lead := retry.messages[0].Priority - fresh.messages[0].Priority; lead > 0 || lead == 0 && !w.freshIsNext {
		return retry
	}
	return fresh
}

// canary returns an untried queue that is unlikely to resemble the hanging ones, which were the oldest.
// It alternates between the newest queue and an arbitrary one.
func (w *waitingKeys) canary() *keyQueue {
	queues := w.fresh.queues
	if len(queues) == 0 {
		return nil
	}
	if w.canariesSent%2 == 1 {
		const stride = 7919 // A prime, so that it visits every place.
		return queues[w.canariesSent%len(queues)*stride%len(queues)]
	}
	return slices.MaxFunc(queues, func(a, b *keyQueue) int { return cmp.Compare(a.arrival, b.arrival) })
}

// queueHeap has the highest priority first, then the least tried, then the oldest.
type queueHeap struct {
	queues   []*keyQueue
	messages int
}

func compareQueues(a, b *keyQueue) int {
	x, y := a.messages[0], b.messages[0]
	return cmp.Or(y.Priority-x.Priority, x.Finished-y.Finished, a.arrival-b.arrival)
}

func (h *queueHeap) first() *keyQueue {
	if len(h.queues) == 0 {
		return nil
	}
	return h.queues[0]
}

// lastFirst returns the queues in the reverse of the order in which they would go.
func (h *queueHeap) lastFirst() []*keyQueue {
	return slices.SortedFunc(slices.Values(h.queues), func(a, b *keyQueue) int { return compareQueues(b, a) })
}

func (h *queueHeap) Len() int           { return len(h.queues) }
func (h *queueHeap) Less(i, j int) bool { return compareQueues(h.queues[i], h.queues[j]) < 0 }

func (h *queueHeap) Swap(i, j int) {
	h.queues[i], h.queues[j] = h.queues[j], h.queues[i]
	h.queues[i].index, h.queues[j].index = i, j
}

func (h *queueHeap) Push(queue any) {
	q, _ := queue.(*keyQueue)
	q.index, h.queues = len(h.queues), append(h.queues, q)
}

func (h *queueHeap) Pop() any {
	h.queues = slices.Delete(h.queues, len(h.queues)-1, len(h.queues))
	return nil
}
