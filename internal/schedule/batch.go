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
	Round         // What a caller who does not wait for Start can deliver now.
	Named         // A round of given IDs, which takes no suspect.
	Peek          // Whether there is a suspect who must go alone.
	Alone         // That suspect.
)

// Batch is a claim to make, and then the messages that it brought.
type Batch struct {
	Ref any // The caller's.

	Kind                        Kind
	Limit, MaxBytes, SuspectGap int
	SkipTopics                  []string
	SkipRoutes                  []int
	// Only says that the claim is just for Route, or for Topic if that is set.
	Only, Newest bool
	Route        int
	Topic        string

	// TurnedAway says that the claim brought too many suspects, and all were given back.
	TurnedAway bool
	// AckedByClaim says that a later claim stored the ack, and left nothing waiting behind it.
	AckedByClaim bool

	lane *claimLane
	// sizedFor is the route whose appetite set the limit, if it was just one's.
	sizedFor *route
	probes   *failures

	asked, leasedAt, cutOffAt time.Time
	answered, full, halted    bool
	size, heldWhenAsked       int
	settleTrouble             trouble

	queues   []*keyQueue
	live     int // The queues that have not ended.
	outcomes []*Message
}

// Message is a claimed message, and what became of it.
type Message struct {
	Ref any // The caller's.

	ID, Topic string
	Key       string // Empty if the message has no place in a line.
	Route     int
	// Refused marks a message that must fail unsent. It needs no route.
	Refused bool

	Priority, Size int
	// Finished and Failed are its counters, and Crashes its uncleared gap before the claim.
	Finished, Failed, Crashes int

	Result Result
	// Delay is when the message is next due. For a plain failure the caller sets it.
	Delay time.Duration
	Probe bool

	queue *keyQueue
	route *route // Set while the message takes up room.
}

// Result is how a message's time in the relay ended.
type Result struct {
	Class      Class
	Err        error
	RetryAfter time.Duration
}

// Class is a kind of [Result].
type Class int

// Those from Interrupted on were attempts, and those after it ran to their end.
const (
	Untried Class = iota
	Refused
	PutOff // Untried, and to be kept from the next claims.
	Interrupted
	Published
	Failed
	Permanent
	Unavailable
)

// keyQueue is one batch's messages of one key, which go one after the other, or one
// message that has no place in a line.
type keyQueue struct {
	batch    *Batch
	messages []*Message // Not yet begun.
	arrival  int
	attempt  attempt
	// group is the route among whose suspects it counts, if any.
	group *route

	// While it waits for its turn, these say where.
	heap  *queueHeap
	index int
}

// conclude queues a message to be settled as its result says.
func (s *Scheduler) conclude(b *Batch, m *Message) {
	if b.outcomes = append(b.outcomes, m); len(b.outcomes) == 1 {
		s.next.Settle = append(s.next.Settle, b)
	}
}

// giveBackFrom concludes the messages of a queue from that place on.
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

// Renewed says that the batch's lease began again no earlier than that.
func (b *Batch) Renewed(at time.Time) { b.leasedAt = at }

// Settled frees the room of messages that were stored, or never will be.
func (s *Scheduler) Settled(b *Batch, msgs []*Message, now time.Time) {
	for _, m := range msgs {
		if m.Delay > 0 {
			s.expectRetry(now.Add(m.Delay))
		}
		if r := m.route; r != nil {
			r.room.add(m, -1)
			r.outages.awaitRetry(m, now)
		}
	}
	b.settleTrouble, s.link.progressAt = trouble{}, now
	s.watchStore(now)
	if !b.AckedByClaim && s.mayHaveBlocked(b, msgs) {
		s.Wake(now)
	}
}

// mayHaveBlocked reports whether other messages may have been waiting for these. If a claim
// brought all there was, and none has been made since, one now would only be in the way of
// the next commit's. The one that follows every claim by claimLinger makes sure.
func (s *Scheduler) mayHaveBlocked(b *Batch, msgs []*Message) bool {
	const few = 8 // A store may have cut a longer batch short.
	return b.lane != &s.shared || b.size > few || b.full || s.shared.lastAsked.After(b.asked) ||
		slices.ContainsFunc(msgs, func(m *Message) bool { return m.Result.Class != Published || m.Finished > 0 })
}

// LongestAckDelay lets an ack wait for the claim that follows every claim by claimLinger.
const LongestAckDelay = claimLinger + 10*time.Millisecond

// MayDeferAck reports whether a published batch may keep its room until the next claim.
func (s *Scheduler) MayDeferAck(b *Batch) bool {
	needsRoom := func(r *route) bool {
		return r.room.used.messages > r.room.limit.messages/4 || r.room.used.bytes > r.room.limit.bytes/4
	}
	return s.running && b.lane == &s.shared && !b.full && !b.halted && !s.turns.isolating &&
		s.config.Lease >= 10*LongestAckDelay && !slices.ContainsFunc(s.routes, needsRoom)
}

// Closed forgets a batch whose outcomes are all settled.
func (s *Scheduler) Closed(b *Batch, now time.Time) {
	s.batches = slices.DeleteFunc(s.batches, func(open *Batch) bool { return open == b })
	s.remembered -= b.size
	s.suspectClaimClosed(b, now)
}
