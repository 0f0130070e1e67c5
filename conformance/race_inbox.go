package conformance

import (
	"errors"
	"fmt"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func inboxOperations() []*operation {
	return []*operation{
		{name: "Receive", rule: "received", change: afterInsert, call: raceReceive, inserts: true},
		{name: opMarkSeen, rule: "seen", change: afterMarkSeen, call: raceMarkSeen, inserts: true},
		{name: opHandler, rule: "handled", change: afterHandler, call: raceHandler, readsAll: true},
	}
}

func raceReceive(r *race, op *operation, part []*subject) {
	var (
		arrivals []evtoutbox.Arrival
		when     interval
	)
	r.persist("Receive", func() (err error) {
		if when = r.timed(func() { arrivals, err = r.inbox.tryReceive(r.ctx, copiesOf(part)...) }); err != nil {
			for _, m := range part {
				r.noteFailedReceive(op, m, when, err)
			}
		}
		return err
	})
	for i, m := range part {
		r.noteInsert(op, m, when, fmt.Sprint("Receive → ", arrivals[i].State), arrivals[i].State == evtoutbox.ArrivalNew)
	}
}

// noteFailedReceive allows for either outcome, since a Receive may fail part of the way.
func (r *race) noteFailedReceive(op *operation, m *subject, when interval, err error) {
	r.note(m, raceStep{interval: when, said: fmt.Sprint("Receive fails: ", err), leaves: func(st raceState) []raceState {
		next, isNew := op.change(st, m)
		return append(onlyIf(isNew, next), st)
	}})
}

func afterMarkSeen(st raceState, _ *subject) (raceState, bool) {
	return raceState{status: evtoutbox.StatusPublished, seen: true, swept: st.swept}, st.status == ""
}

func raceMarkSeen(r *race, op *operation, part []*subject) {
	seen := make([]bool, len(part))
	when := r.timed(func() {
		r.persist("the transaction", func() error {
			return r.inbox.inbox.transact(r.ctx, func(w work) (err error) {
				for i := 0; i < len(part) && err == nil; i++ {
					seen[i], err = w.markSeen(w.ctx, part[i].ID)
				}
				return err
			})
		})
	})
	r.did("a transaction marks %s as seen, and commits", brief(subjectIDs(part)))
	for i, m := range part {
		r.noteInsert(op, m, when, fmt.Sprintf("MarkSeen and commit → seen before: %t", seen[i]), !seen[i])
	}
}

func afterHandler(st raceState, m *subject) (raceState, bool) {
	st.marked = true
	return afterAck(st, m)
}

func raceHandler(r *race, op *operation, part []*subject) {
	transport := r.inbox.handler(nil)
	for _, m := range part {
		var err error
		when := r.timed(func() { err = r.retried("Publish", func() error { return transport.Publish(r.ctx, m.claimed) }) })
		r.did("%s: a handler of %q writes → %v", m.claim.name, m.ID, err)
		if !errors.Is(err, evtoutbox.ErrClaimLost) {
			r.wantNoError("the handler's Publish", err)
			r.mu.Lock()
			r.handled = append(r.handled, m.ID)
			r.mu.Unlock()
		}
		r.note(m, raceStep{interval: when, said: fmt.Sprintf("%s: a handler's Publish → %v", m.claim.name, err), leaves: func(st raceState) []raceState {
			next, owned := op.change(st, m)
			if err != nil {
				return onlyIf(!owned, st)
			}
			return onlyIf(owned, next)
		}})
	}
}
