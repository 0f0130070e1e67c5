package schedule

import (
	"slices"
	"time"
)

// Kind says what a claim is for.
type Kind int

// The kinds of claim.
const (
	Ordinary Kind = iota
	Probe         // One message of a paused topic or route.
	Round         // One batch for PublishOnce, which needs no Start.
	Named         // The given IDs, for Deliver. It takes no suspect.
	Peek          // Asks whether a suspect must be published alone.
	Alone         // Claims that suspect.
)

// Batch is a claim to make, and afterwards the messages that the claim returned.
type Batch struct {
	Ref any // For the caller's own use.

	Kind                        Kind
	Limit, MaxBytes, SuspectGap int
	SkipTopics                  []string
	SkipRoutes                  []int
	// Only says that the claim is just for Route, or for Topic if that is set.
	Only, Newest bool
	Route        int
	Topic        string

	// TooManySuspects says that the claim returned more suspects than a group holds, so the whole batch was
	// released.
	TooManySuspects bool
	// AckedByClaim says that a later claim stored the ack, and that no message was left waiting.
	AckedByClaim bool

	lane *claimLane
	// sizedFor is the route whose demand set the limit. It is nil if several routes did.
	sizedFor *route
	probes   *failures

	asked, leasedAt, cutOffAt time.Time
	answered, full, halted    bool
	size, heldWhenAsked       int
	settleErrors              errorStreak

	queues   []*keyQueue
	live     int // The queues that have not ended.
	outcomes []*Message
}

// Message is a claimed message, and what became of it.
type Message struct {
	Ref any // For the caller's own use.

	ID, Topic string
	Key       string // Empty if the message is unordered.
	Route     int
	// Refused marks a message that must fail unsent. It needs no route.
	Refused bool

	Priority, Size int
	// Finished and Failed are the message's counters. Crashes counts the earlier attempts that never
	// reported back and have not been cleared.
	Finished, Failed, Crashes int

	Result Result
	// Delay is when the message is next due. For a plain failure the caller sets it.
	Delay time.Duration
	Probe bool

	queue *keyQueue
	route *route // Set while the message counts against the route's budget.
}

// Result is how a message's time in the relay ended.
type Result struct {
	Class      Class
	Err        error
	RetryAfter time.Duration
}

// Class is a kind of [Result].
type Class int

// The order matters: Interrupted and the later classes mean that an attempt began, and the classes
// after Interrupted mean that it ran to its end.
const (
	Untried Class = iota
	Refused
	Postponed // Untried, and delayed so that the next claims skip it.
	Interrupted
	Published
	Failed
	Permanent
	Unavailable
)

// keyQueue holds a batch's messages of one key, which are published one after the other. An unordered
// message has a queue of its own.
type keyQueue struct {
	batch    *Batch
	messages []*Message // Not yet begun.
	arrival  int
	attempt  attempt
	// group is the route whose group of suspects includes this queue, or nil.
	group *route

	// While the queue waits to be published, these are its heap and its index there.
	heap  *queueHeap
	index int
}

// conclude queues a message to be settled as its result says.
func (s *Scheduler) conclude(b *Batch, m *Message) {
	if b.outcomes = append(b.outcomes, m); len(b.outcomes) == 1 {
		s.next.Settle = append(s.next.Settle, b)
	}
}

// giveBackFrom releases the queue's messages from that index on.
func (s *Scheduler) giveBackFrom(q *keyQueue, place int) {
	if place >= len(q.messages) {
		return
	}
	if q.heap != nil {
		q.heap.messages -= len(q.messages) - place
	}
	for _, m := range q.messages[place:] {
		s.conclude(q.batch, m)
	}
	q.messages = slices.Delete(q.messages, place, len(q.messages))
}

// end gives back what is left of a queue that has no attempt running.
func (s *Scheduler) end(q *keyQueue) {
	q.leaveHeap()
	q.leaveGroup()
	s.giveBackFrom(q, 0)
	if q.batch.live--; q.batch.live == 0 {
		s.next.Settle = append(s.next.Settle, q.batch)
	}
}

// Halt gives back every message of the batch that has not begun.
func (s *Scheduler) Halt(b *Batch) {
	b.halted = true
	for _, q := range b.queues {
		if q.heap != nil {
			s.end(q)
		} else {
			s.giveBackFrom(q, 0)
		}
	}
}

// CutOff says that the contexts of the batch's attempts have ended.
func (s *Scheduler) CutOff(b *Batch, now time.Time) {
	b.cutOffAt = now
	s.Halt(b)
}

// Ended reports whether every message of the batch has its result.
func (b *Batch) Ended() bool { return b.live == 0 }

// TakeOutcomes returns the messages that have got their results since the last call.
// The caller stores them, and then calls Settled.
func (b *Batch) TakeOutcomes() (outcomes []*Message) {
	outcomes, b.outcomes = b.outcomes, nil
	return outcomes
}

// Renewed reports that the batch's lease was renewed at that time or later.
func (b *Batch) Renewed(at time.Time) { b.leasedAt = at }

// Settled frees the budget of messages whose outcomes were stored, or never will be.
func (s *Scheduler) Settled(b *Batch, msgs []*Message, now time.Time) {
	for _, m := range msgs {
		if m.Delay > 0 {
			s.expectRetry(now.Add(m.Delay))
		}
		if r := m.route; r != nil {
			r.budget.add(m, -1)
			r.outages.awaitRetry(m, now)
		}
	}
	b.settleErrors, s.store.progressAt = errorStreak{}, now
	s.watchStore(now)
	if !b.AckedByClaim && s.mayHaveBlocked(b, msgs) {
		s.Wake(now)
	}
}

// mayHaveBlocked reports whether other messages may have been waiting behind these. If the batch's
// claim took everything and was the last claim, an immediate claim would only delay the one for the
// next commit. Anything missed is found by the claim that follows after claimLinger.
func (s *Scheduler) mayHaveBlocked(b *Batch, msgs []*Message) bool {
	const few = 8 // A store may have cut a longer batch short.
	return b.lane != &s.shared || b.size > few || b.full || s.shared.lastAsked.After(b.asked) ||
		slices.ContainsFunc(msgs, func(m *Message) bool { return m.Result.Class != Published || m.Finished > 0 })
}

// LongestAckDelay is long enough for a deferred ack to meet the next claim, which follows a claim that
// found messages within claimLinger.
const LongestAckDelay = claimLinger + 10*time.Millisecond

// MayDeferAck reports whether the ack of a published batch may wait for the next claim. The batch uses
// its budget until then.
func (s *Scheduler) MayDeferAck(b *Batch) bool {
	isBusy := func(r *route) bool {
		return r.budget.used.messages > r.budget.limit.messages/4 || r.budget.used.bytes > r.budget.limit.bytes/4
	}
	return s.running && b.lane == &s.shared && !b.full && !b.halted && !s.turns.isolating &&
		s.config.Lease >= 10*LongestAckDelay && !slices.ContainsFunc(s.routes, isBusy)
}

// Closed forgets a batch whose outcomes are all settled.
func (s *Scheduler) Closed(b *Batch, now time.Time) {
	s.batches = slices.DeleteFunc(s.batches, func(open *Batch) bool { return open == b })
	s.openMessages -= b.size
	s.suspectClaimClosed(b, now)
}
