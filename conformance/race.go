package conformance

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// The "raced" cases run two operations on the same messages at once, for every pair that
// can meet. The kit cannot stop a call halfway, so it makes an overlap likely: one side is
// a single long call on all the messages, and the other is several short calls, each on a
// part, whose starts are spread over the time that the long call last took.
//
// Timing decides only which faults are found. Whatever it is, each message must end as
// the calls would have left it in some order.

// pair is two operations, and the messages on which they can meet.
type pair struct {
	ops   [2]*operation
	kinds []subject

	rounds, messages, parts int
}

// raceCases pairs each of its own operations with itself, with the rest of them and with
// each of the common ones.
func raceCases(common, own []*operation) []storeCase {
	var cases []storeCase
	for i, second := range own {
		for _, first := range slices.Concat(common, own[:i+1]) {
			if p := newPair(first, second); len(p.kinds) > 0 {
				cases = append(cases, storeCase{
					name: fmt.Sprintf("raced/%s_against_%s", first.name, second.name),
					run:  p.run, options: p.options(), overlaps: p.has(opLateCommit),
				})
			}
		}
	}
	return cases
}

func newPair(a, b *operation) *pair {
	p := &pair{ops: [2]*operation{a, b}, rounds: 2, messages: 24, parts: 4}
	if !p.possible() {
		return p
	}
	failures := []evtoutbox.Failure{retryNow}
	if p.has(opFail) {
		failures = append(failures, holdKey, freeKey)
	}
	for _, start := range raceStarts() {
		start.state.leaseOver = start.state.owner == firstClaim && p.has(opRecover)
		if start.state.status == evtoutbox.StatusPublished && p.has(opAckDeleting) || start.state.owner != firstClaim && p.has(opHandler) {
			continue
		}
		for _, failure := range failures {
			if kind := (subject{start: start, failure: failure}); meets(a, b, &kind) || meets(b, a, &kind) {
				p.kinds = append(p.kinds, kind)
			}
		}
	}
	switch {
	case p.has(opExtend) && p.has(opRecover): // A renewal is one short write, whatever its claim holds.
		p.rounds, p.messages, p.parts = 4, 48, 16
	case p.has(opLateCommit) && p.has(opClaim): // There is one commit to a round.
		p.rounds, p.messages = 12, 48
	case p.has(opHandler): // Each message costs a transaction.
		p.rounds, p.messages = 4, 8
	case p.has(opPurge) || p.has(opRecover) || p.has(opClaim) && (a.action != "" || b.action != ""):
		p.rounds = 4 // These read before they write.
	}
	return p
}

func (p *pair) possible() bool {
	a, b := p.ops[0], p.ops[1]
	switch {
	case a.throughBatch && b.throughBatch:
	case a.name == opLateCommit && (b == a || b.inserts): // Producers do not meet on a message that only one has.
	case p.has(opPurge) && p.has(opAckDeleting):
	case p.has(opPurge) && p.has(opMarkSeen): // MarkSeen may itself purge, so any result is allowed.
	default:
		return true
	}
	return false
}

// meets reports whether a changes the message, and b would change it too, before or after.
func meets(a, b *operation, m *subject) bool {
	next, changes := a.change(m.start.state, m)
	_, before := b.change(m.start.state, m)
	_, after := b.change(next, m)
	if (a.name == opClaim || a.name == opLateCommit) && next == m.start.state {
		// It takes only the follower, which matters if b makes the message hold its key again.
		changed, _ := b.change(next, m)
		return changes && before && changed.holdsKey()
	}
	return changes && (before || after || b.readsAll)
}

func (p *pair) has(name string) bool { return p.ops[0].name == name || p.ops[1].name == name }

func (p *pair) rivalOf(op *operation) *operation {
	if op == p.ops[0] {
		return p.ops[1]
	}
	return p.ops[0]
}

func (p *pair) options() StoreOptions {
	switch {
	case p.has(opPurge):
		return StoreOptions{Retention: moment}
	case p.has(opAckDeleting):
		return StoreOptions{}
	}
	return keepPublished
}

// race is one round of a pair.
type race struct {
	*scenario
	*pair

	inbox       inboxScenario
	round       int
	long, short *operation
	lease       time.Duration
	subjects    []*subject
	first       []*claim
	late        *scenarioTx

	began time.Time
	took  time.Duration

	mu      sync.Mutex
	taken   []*claim
	swept   int
	handled []string
}

func (p *pair) run(s *scenario) {
	if p.ops[0].action != "" || p.ops[1].action != "" {
		s.admin()
	}
	lengths, turns := map[*operation]time.Duration{}, map[*operation]int{}
	for round := range p.rounds {
		r := &race{scenario: s, pair: p, round: round, long: p.ops[round%2], short: p.ops[1-round%2]}
		if r.long.name == opExtend || r.long.name == opLateCommit { // Neither can be made long.
			r.long, r.short = r.short, r.long
		}
		if inbox, ok := s.Store.(*consumer); ok {
			r.inbox = inboxScenario{scenario: s, inbox: inbox, effects: &effects{prefix: fmt.Sprint("round-", round, "-")}}
		}
		s.stepLog = []string{fmt.Sprintf("round %d of %s against %s", round+1, r.long.name, r.short.name)}
		aWrite := r.setUp()
		if turns[r.long] == 0 {
			lengths[r.long] = aWrite
		}
		lengths[r.long] = r.run(lengths[r.long], turns[r.long])
		turns[r.long]++
		r.finish(r.judge())
	}
}

// setUp brings the round's messages to their starts, and returns how long it took to write them.
func (r *race) setUp() time.Duration {
	var drafts, late []draft
	for i := range r.messages {
		m := r.kinds[(i+r.round)%len(r.kinds)]
		m.draft = note(fmt.Sprintf("r%d-m%d", r.round+1, i))
		if i%5 != 4 {
			m.Key = "key-" + m.ID
		}
		if m.start.state.status == evtoutbox.StatusScheduled {
			m.draft = m.after(farAhead)
		}
		if m.start.state.status != "" {
			drafts = append(drafts, m.draft)
		}
		// A message that is inserted again would be behind its follower.
		if m.Key != "" && !r.long.inserts && !r.short.inserts {
			m.follower = m.ID + "-follower"
			drafts = append(drafts, note(m.follower).key(m.Key))
		}
		if m.Key != "" && r.has(opLateCommit) {
			m.late = m.ID + "-late"
			late = append(late, note(m.late).key(m.Key))
		}
		r.subjects = append(r.subjects, &m)
	}
	if len(late) > 0 {
		r.late = r.begin("the late producer")
		r.late.enqueue(late...)
	}
	began := time.Now()
	r.commit(drafts...)
	took := time.Since(began)
	r.settleStarts()
	r.claimStarts()
	return took
}

func (r *race) settleStarts() {
	settled := r.startingAs(r.subjects, func(st raceState) bool { return st.attempts.Finished > 0 })
	for _, c := range r.claimEach(settled, forever) {
		for _, failure := range []*evtoutbox.Failure{nil, &retryLater, &holdKey, &freeKey} {
			switch ids := subjectIDs(slices.DeleteFunc(slices.Clone(settled), func(m *subject) bool { return m.claim != c || m.start.failure != failure })); {
			case len(ids) == 0:
			case failure == nil:
				c.ack(ids...)
			default:
				c.fail(*failure, ids...)
			}
		}
		c.close()
	}
}

func (r *race) claimStarts() {
	switch r.lease = forever; {
	case r.has(opRecover) && r.has(opExtend):
		r.lease = span // A renewal starts the same lease again, and that must outlast the race.
	case r.has(opRecover):
		r.lease = moment
	}
	size := r.messages
	if r.short.throughBatch {
		size /= r.parts
	}
	for part := range slices.Chunk(r.subjects, size) {
		r.first = append(r.first, r.claimEach(r.startingAs(part, func(st raceState) bool { return st.owner == firstClaim }), r.lease)...)
	}
	switch {
	case r.has(opRecover):
		r.wait(r.lease)
	case r.has(opPurge):
		r.wait(moment)
	}
}

func (*race) startingAs(part []*subject, picks func(raceState) bool) []*subject {
	return slices.DeleteFunc(slices.Clone(part), func(m *subject) bool { return !picks(m.start.state) })
}

// claimEach does not call RecoverStuck, which would free the claims that it has made.
func (r *race) claimEach(left []*subject, lease time.Duration) (claims []*claim) {
	for left = slices.Clone(left); len(left) > 0; {
		req := claimRequest{Limit: len(left), IDs: subjectIDs(left), Lease: lease}
		c := r.claimOnce(req)
		if c.empty() && r.outwaitHiding() {
			c = r.claimOnce(req)
		}
		if c.empty() {
			r.failExpecting("the claim takes something, since a message is ready", "nothing")
		}
		left = slices.DeleteFunc(left, func(m *subject) bool {
			at := slices.Index(c.ids, m.ID)
			if at >= 0 {
				m.claim, m.claimed = c, c.Messages()[at]
			}
			return at >= 0
		})
		claims = append(claims, c)
	}
	return claims
}

// run starts the calls, given how long the long one is likely to be and how often it
// has been the long one, and returns how long it was.
func (r *race) run(length time.Duration, turn int) (measured time.Duration) {
	length = min(length, span/4)
	parts := slices.Collect(slices.Chunk(r.subjects, r.messages/r.parts))
	if r.short.name == opLateCommit || r.short.name == opRecover { // The first call would leave nothing for the next.
		parts = [][]*subject{r.subjects}
	}
	// The short calls begin from a little before the long one, and elsewhere in each round.
	lead := length / 4
	_, phase := math.Modf(2.5 + float64(turn-1)*math.Phi) // The first turn with a measured length aims at the middle.
	r.began = time.Now()
	r.together(len(parts)+1, func(_ context.Context, i int) {
		if i == len(parts) {
			time.Sleep(time.Until(r.began.Add(lead)))
			when := r.timed(func() { r.long.call(r, r.long, r.subjects) })
			measured = when.ended - when.began
			return
		}
		time.Sleep(time.Until(r.began.Add(time.Duration(float64(lead+length) * (float64(i) + phase) / float64(len(parts))))))
		r.short.call(r, r.short, parts[i])
	})
	r.took = time.Since(r.began)
	return measured
}

func (r *race) timed(call func()) interval {
	began := time.Since(r.began)
	call()
	return interval{began, time.Since(r.began)}
}

func (r *race) note(m *subject, step raceStep) {
	r.mu.Lock()
	defer r.mu.Unlock()
	m.steps = append(m.steps, step)
}
