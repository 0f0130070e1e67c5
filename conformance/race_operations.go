package conformance

import (
	"errors"
	"fmt"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// operation is something that can be done to a message while something else is.
type operation struct {
	name string

	// rule is the one at stake. Of two operations, the later in the table names it.
	rule string

	// change is what the operation does to a message when it runs alone, if anything.
	change func(raceState, *subject) (raceState, bool)

	// call runs it on some messages, and notes what it said of each.
	call func(r *race, op *operation, part []*subject)

	// action is set for a repair.
	action evtoutbox.Action

	// throughBatch marks a method of the first claim's batch. Two of those never overlap.
	throughBatch bool

	// inserts marks an operation that brings the message's ID again.
	inserts bool

	// readsAll marks one that reads messages which it does not change, and so could
	// act on another call's unfinished work.
	readsAll bool
}

// The names of the operations that a race treats specially.
const (
	opClaim       = "claim"
	opAckDeleting = "ack_without_retention"
	opFail        = "fail"
	opExtend      = "extend"
	opRecover     = "recovery"
	opPurge       = "purge"
	opLateCommit  = "late_commit"
	opHandler     = "handler"
	opMarkSeen    = "MarkSeen"
)

// storeOperations can be done to any store.
func storeOperations() []*operation {
	return []*operation{
		{name: opClaim, rule: "exclusive", change: afterClaim, call: raceClaim, readsAll: true},
		{name: "ack", rule: "fenced", change: afterAck, call: raceAck, throughBatch: true},
		{name: opFail, rule: "fenced", change: afterFail, call: raceFail, throughBatch: true},
		{name: "release", rule: "fenced", change: afterRelease, call: raceRelease, throughBatch: true},
		{name: opExtend, rule: "leased", change: afterExtend, call: raceExtend, throughBatch: true},
		{name: opRecover, rule: "leased", change: afterRecovery, call: raceRecovery},
		repairOperation(evtoutbox.ActionRetry),
		repairOperation(evtoutbox.ActionDiscard),
		repairOperation(evtoutbox.ActionCancel),
		repairOperation(evtoutbox.ActionReplay),
		{name: opPurge, rule: "retained", change: afterPurge, call: racePurge},
	}
}

func outboxOperations() []*operation {
	return []*operation{
		{name: opAckDeleting, rule: "fenced", change: afterAckDeleting, call: raceAck, throughBatch: true},
		{name: opLateCommit, rule: "complete", change: afterClaim, call: raceLateCommit},
		{name: "enqueue", rule: "idempotent", change: afterInsert, call: raceEnqueue, inserts: true, readsAll: true},
	}
}

// afterClaim also counts a claim of the follower as a change.
func afterClaim(st raceState, _ *subject) (raceState, bool) {
	if !st.ready() {
		return st, !st.holdsKey()
	}
	st.owner = racingClaim
	st.attempts.Started++
	return st, true
}

// raceClaim takes turns between the two ways in which a store finds messages.
func raceClaim(r *race, _ *operation, part []*subject) {
	req := claimRequest{Limit: 3 * len(part)}
	if first := slices.Index(r.subjects, part[0]); len(part) < len(r.subjects) && first/len(part)%2 == 0 {
		req.IDs = withFollowers(part)
	}
	var c *claim
	when := r.timed(func() { c = r.claimOnce(req) })
	r.mu.Lock()
	r.taken = append(r.taken, c)
	r.mu.Unlock()

	for _, m := range r.subjects {
		at, followerAt := slices.Index(c.ids, m.ID), slices.Index(c.ids, m.follower)
		ofItsKey := slices.DeleteFunc(slices.Clone(c.ids), func(id string) bool { return !m.has(id) })
		step := raceStep{interval: when, said: fmt.Sprintf("%s: Claim{%s} → of these, %s", c.name, describeRequest(req), brief(ofItsKey))}
		step.overtakes = followerAt >= 0 && (at < 0 || followerAt < at)
		if at >= 0 || step.overtakes {
			step.leaves = func(st raceState) []raceState {
				if at < 0 {
					return onlyIf(!st.holdsKey(), st)
				}
				next, _ := afterClaim(st, m)
				return onlyIf(st.ready() && !step.overtakes && c.Messages()[at].Attempts == next.attempts && c.Messages()[at].Replays == next.replays, next)
			}
		}
		if at >= 0 {
			step.said += fmt.Sprintf("; %q has %+v", m.ID, c.Messages()[at].Attempts)
		}
		r.note(m, step)
	}
}

// raceLateCommit commits a message that was written before the others on each key.
// Then it claims at once, as a relay that is woken does.
func raceLateCommit(r *race, op *operation, part []*subject) {
	when := r.timed(r.late.commit)
	raceClaim(r, op, part)
	for _, m := range part {
		if m.late != "" {
			r.note(m, raceStep{interval: when, said: fmt.Sprintf("commit %q, which was written first on its key", m.late)})
		}
	}
}

func afterAck(st raceState, _ *subject) (raceState, bool) {
	owned := st.owner == firstClaim
	st.owner, st.status = nobody, evtoutbox.StatusPublished
	st.attempts.Finished++
	return st, owned
}

func afterAckDeleting(st raceState, _ *subject) (raceState, bool) {
	return raceState{}, st.owner == firstClaim
}

func afterFail(st raceState, m *subject) (raceState, bool) {
	owned := st.owner == firstClaim
	st.owner, st.status, st.freesKey = nobody, evtoutbox.StatusRetrying, m.failure.FreesKey
	if m.failure.Abandon != "" {
		st.status = evtoutbox.StatusAbandoned
	}
	st.attempts.Finished++
	st.attempts.Failed++
	return st, owned
}

func afterRelease(st raceState, _ *subject) (raceState, bool) {
	owned := st.owner == firstClaim
	st.owner = nobody
	st.attempts.Started--
	return st, owned
}

func afterExtend(st raceState, _ *subject) (raceState, bool) {
	st.leaseOver = false
	return st, st.owner == firstClaim
}

func raceAck(r *race, op *operation, part []*subject) {
	r.throughBatches(op, "Ack", part, func(c *claim, own []*subject) error { return c.tryAck(subjectIDs(own)...) })
}

func raceRelease(r *race, op *operation, part []*subject) {
	r.throughBatches(op, "Release", part, func(c *claim, own []*subject) error {
		r.wantNoError("Release", c.tryRelease(subjectIDs(own)...))
		return nil
	})
}

func raceExtend(r *race, op *operation, part []*subject) {
	r.throughBatches(op, "Extend", part, func(c *claim, _ []*subject) error { return c.tryExtend() })
}

func raceFail(r *race, op *operation, part []*subject) {
	r.throughBatches(op, "Fail", part, func(c *claim, own []*subject) error {
		failures := make([]evtoutbox.Failure, len(own))
		for i, m := range own {
			failures[i] = m.failure
			failures[i].Message = m.claimed
		}
		r.did("%s: Fail %s", c.name, brief(subjectIDs(own)))
		return r.retried("Fail", func() error { return c.Fail(r.ctx, failures...) })
	})
}

// throughBatches makes one call for each first claim that has some of the messages.
func (r *race) throughBatches(op *operation, call string, part []*subject, do func(*claim, []*subject) error) {
	for _, c := range r.first {
		own := slices.DeleteFunc(slices.Clone(part), func(m *subject) bool { return m.claim != c })
		if len(own) == 0 {
			continue
		}
		var err error
		when := r.timed(func() { err = do(c, own) })
		lost := errors.Is(err, evtoutbox.ErrClaimLost)
		if !lost {
			r.wantNoError(call, err)
		}
		for _, m := range own {
			said := fmt.Sprintf("%s: %s → %v", c.name, call, err)
			if op.name == opFail {
				said = fmt.Sprintf("%s: Fail with %s → %v", c.name, describeFailure(m.failure), err)
			}
			r.note(m, raceStep{interval: when, said: said, leaves: func(st raceState) []raceState {
				next, owned := op.change(st, m)
				switch {
				case !owned:
					return onlyIf(lost || st.marked || call == "Release", st)
				case lost: // The claim was freed part of the way through the call.
					return onlyIf(st.leaseOver, st, next)
				case op.name == opExtend && r.took-when.began > r.lease-clockSlack: // So slow that the new lease may be over too.
					return []raceState{st}
				}
				return []raceState{next}
			}})
		}
	}
}

func afterRecovery(st raceState, _ *subject) (raceState, bool) {
	expired := st.owner == firstClaim && st.leaseOver
	st.owner = nobody
	st.swept++
	return st, expired
}

func afterPurge(st raceState, _ *subject) (raceState, bool) {
	return raceState{swept: st.swept + 1, marked: st.marked}, st.status == evtoutbox.StatusPublished
}

func raceRecovery(r *race, op *operation, _ []*subject) {
	r.sweep(op, "RecoverStuck", r.recoverStuck)
}

func racePurge(r *race, op *operation, part []*subject) {
	r.sweep(op, fmt.Sprintf("Purge(%d)", len(part)), func() int { return r.purge(len(part)) })
}

// sweep makes a call that says how many messages it changed, but not which.
func (r *race) sweep(op *operation, call string, do func() int) {
	var count int
	when := r.timed(func() { count = do() })
	r.mu.Lock()
	r.swept += count
	r.mu.Unlock()
	for _, m := range r.subjects {
		r.note(m, raceStep{interval: when, said: fmt.Sprintf("%s → %d", call, count), leaves: func(st raceState) []raceState {
			next, changed := op.change(st, m)
			return append(onlyIf(changed, next), st)
		}})
	}
}

func repairOperation(action evtoutbox.Action) *operation {
	return &operation{name: string(action), rule: "repaired", action: action, call: raceRepair, change: func(st raceState, _ *subject) (raceState, bool) {
		applies := slices.Contains(action.AppliesTo(), st.shownStatus()) && !st.seen
		next := raceState{status: evtoutbox.StatusPending, replays: st.replays, swept: st.swept, marked: st.marked}
		switch {
		case action == evtoutbox.ActionReplay:
			next.replays++
		case action != evtoutbox.ActionRetry:
			next.status, next.replays = "", 0
		case st.status == evtoutbox.StatusRetrying:
			next = st
			next.delayed = false
		}
		return next, applies
	}}
}

// raceRepair lists each message with the status that it has, or else with the one that
// the other operation is about to give it, as a listing from an earlier attempt would.
func raceRepair(r *race, op *operation, part []*subject) {
	listing := make([]evtoutbox.Record, len(part))
	for i, m := range part {
		st := m.start.state
		if _, applies := op.change(st, m); !applies {
			st, _ = r.rivalOf(op).change(st, m)
		}
		listing[i] = listedAs(m.ID, st.shownStatus())
	}
	var changed []string
	when := r.timed(func() { changed = r.repair(op.action, listing...) })
	r.wantOrder("the messages that Repair changes without being given them are", without(changed, subjectIDs(part)))
	for i, m := range part {
		step := raceStep{interval: when, said: fmt.Sprintf("Repair(%s), listed as %s → passed over", op.action, listing[i].Status)}
		if slices.Contains(changed, m.ID) {
			step.said = fmt.Sprintf("Repair(%s), listed as %s → changed", op.action, listing[i].Status)
			step.leaves = func(st raceState) []raceState {
				next, applies := op.change(st, m)
				return onlyIf(applies && st.shownStatus() == listing[i].Status, next)
			}
		}
		r.note(m, step)
	}
}

func afterInsert(st raceState, _ *subject) (raceState, bool) {
	return raceState{status: evtoutbox.StatusPending, swept: st.swept}, st.status == ""
}

func raceEnqueue(r *race, op *operation, part []*subject) {
	var receipts []evtoutbox.Receipt
	when := r.timed(func() {
		r.persist("the transaction", func() (err error) {
			tx := r.begin("a producer")
			if receipts, err = tx.try(copiesOf(part)...); err != nil {
				tx.giveUp()
				return err
			}
			return tx.tryCommit()
		})
	})
	r.wantEqual("the number of receipts", len(receipts), len(part))
	for i, m := range part {
		r.noteInsert(op, m, when, fmt.Sprintf("Enqueue and commit → Duplicate: %t", receipts[i].Duplicate), !receipts[i].Duplicate)
	}
}

func (r *race) noteInsert(op *operation, m *subject, when interval, said string, toldNew bool) {
	r.note(m, raceStep{interval: when, said: said, leaves: func(st raceState) []raceState {
		next, isNew := op.change(st, m)
		if !isNew {
			next = st
		}
		return onlyIf(isNew == toldNew, next)
	}})
}

// copiesOf returns the messages as they are sent again, with no delivery time.
func copiesOf(part []*subject) []draft {
	drafts := make([]draft, len(part))
	for i, m := range part {
		drafts[i] = note(m.ID).key(m.Key)
	}
	return drafts
}

func subjectIDs(part []*subject) []string { return draftIDs(copiesOf(part)) }

func withFollowers(part []*subject) []string {
	ids := subjectIDs(part)
	for _, m := range part {
		if m.follower != "" {
			ids = append(ids, m.follower)
		}
	}
	return ids
}
