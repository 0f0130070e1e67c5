package conform

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// shortLease is for trials in which a lease must run out.
const shortLease = 1500 * time.Millisecond

func complete(t *trial) {
	if t.store.Driver.OneWriter {
		t.skip(t.store.Driver.Name + " has one writer at a time, so no commit can come late")
	}
	t.startRelay()
	t.warmUp()
	commitLate, _ := t.write(message{name: "late"})
	_, rollBack := t.write(message{name: "rolled-back"})
	rollBack()
	// A relay with a cursor has now moved it past the open transaction.
	for _, name := range []string{"second", "third"} {
		t.commit(message{name: name})
		t.awaitRequest(name, 1)
		t.pause(3 * t.config.poll)
	}
	commitLate()
	t.awaitAll()
}

func exclusive(t *trial) {
	// Each reply takes longer than a poll, so the other relays look meanwhile.
	t.webhook.follow(func(*request) reply { return reply{status: http.StatusOK, delay: 3 * t.config.poll / 2} })
	for range 3 {
		t.startRelay()
	}
	t.warmUp()
	// Some relays may be slow to start. They may also be standbys, which never send.
	senders := map[int]bool{}
	review := func() {
		for _, r := range t.webhook.allRequests() {
			if senders[r.relay] = true; r.attempt > 1 {
				t.failf("the message %s was sent twice, though nothing failed", r.name)
			}
		}
	}
	for wave := 0; wave < 5 || wave < 30 && len(senders) < 2; wave++ {
		t.commit(numbered(fmt.Sprint("wave", wave, "-"), 2, message{})...)
		t.pause(t.config.poll)
		review()
	}
	t.awaitAll()
	t.pause(3 * t.config.poll)
	review()
}

// numbered returns copies of a message, each with a name of its own.
func numbered(prefix string, n int, like message) []message {
	msgs := slices.Repeat([]message{like}, n)
	for i := range msgs {
		msgs[i].name = fmt.Sprint(prefix, i+1)
	}
	return msgs
}

func priority(t *trial) {
	// What a relay has in flight may arrive in any order, so the backlog is larger.
	const backlog, allowed = 3000, 2500
	t.commit(numbered("old", backlog, message{})...)
	t.commit(message{name: "urgent", priority: 1})
	t.startRelay()
	for seen := 0; seen <= allowed && !t.webhook.has("urgent"); seen = len(t.webhook.allRequests()) {
		t.await("more of the backlog", func() bool { return len(t.webhook.allRequests()) > seen })
	}
	if place := slices.IndexFunc(t.webhook.allRequests(), func(r *request) bool { return r.name == "urgent" }); place < 0 || place > allowed {
		t.failCertainf("over %d of %d older messages were sent before one with a higher priority", allowed, backlog)
	}
}

func ordered(t *trial) {
	const keys, rounds, fatal = 4, 8, "a5"
	t.config.lease = t.slowed(shortLease)
	t.webhook.follow(func(r *request) reply {
		switch {
		case r.attempt == 1 && r.name == fatal:
			return hang()
		case r.attempt == 1 && slices.Contains([]string{"a2", "b1", "c4", "c5"}, r.name):
			return reply{status: http.StatusInternalServerError}
		case r.name[1:] == "1":
			return reply{status: http.StatusOK, delay: 100 * time.Millisecond}
		}
		return accept()
	})
	t.startRelay()
	t.startRelay()
	var msgs []message
	for round := 1; round <= rounds; round++ {
		for key := range keys {
			name := string(rune('a' + key))
			msgs = append(msgs, message{name: fmt.Sprint(name, round), key: name, topic: fmt.Sprint("conform.topic", round%2), priority: round})
		}
		if round%2 == 0 { // Order within a transaction counts too.
			t.commit(msgs...)
			msgs = nil
		}
	}
	t.await("the message "+fatal, func() bool { return t.webhook.has(fatal) || len(t.ledger.Report().OutOfOrder) > 0 })
	if t.webhook.has(fatal) {
		t.relays[t.awaitRequest(fatal, 1).relay].kill()
	}
	t.awaitAll()
}

func scheduled(t *trial) {
	const delay = 1500 * time.Millisecond
	t.webhook.follow(func(r *request) reply {
		if r.name == "stuck" {
			return reply{status: http.StatusInternalServerError}
		}
		return accept()
	})
	t.config.backoffMin, t.config.backoffMax = forever, forever
	t.startRelay()
	t.warmUp()

	asked := time.Now() // No later than the database's reading, whatever its clock says.
	now := t.now()
	t.commit(
		message{name: "tomorrow", key: "a", deliverAfter: now.Add(24 * time.Hour)},
		message{name: "soon", key: "a", deliverAfter: now.Add(delay)},
		message{name: "behind-tomorrow", key: "a"},
		message{name: "stuck", key: "b"},
		message{name: "behind-stuck", key: "b", deliverAfter: now.Add(-time.Minute)},
	)
	if early := delay - t.awaitRequest("soon", 1).at.Sub(asked); early > clockSlack {
		t.failCertainf("a message was sent %v before its time", early.Round(time.Millisecond))
	}
	t.awaitRequest("behind-tomorrow", 1)
	t.awaitRequest("behind-stuck", 1)
	if t.webhook.has("tomorrow") {
		t.failCertainf("a message was sent a day before its time")
	}
}

// clockSlack allows for rounding, and for two clocks that drift.
const clockSlack = 20 * time.Millisecond

// hangInOneOfTwo has a relay hang in a publish, and then starts a second.
func (t *trial) hangInOneOfTwo(name string) (owner *child, hanging *request) {
	t.config.lease = t.slowed(shortLease)
	t.webhook.follow(hangOn(name))
	t.commit(message{name: name})
	owner = t.startRelay()
	hanging = t.awaitRequest(name, 1)
	t.startRelay()
	return owner, hanging
}

func leased(t *trial) {
	owner, _ := t.hangInOneOfTwo("slow")
	takenOver := func() bool { return len(t.webhook.requestsFor("slow")) > 1 }
	if t.within(5*t.config.lease/2, takenOver) {
		t.failIfRepeatedf("a message was sent again while its relay was alive and still sending it")
	}
	if canSignal {
		// Unlike a kill, this leaves its connections open, and any locks held.
		t.freeze(owner)
	} else {
		owner.kill()
	}
	t.await(fmt.Sprintf("another relay to take over from a frozen one, whose lease was %v", t.config.lease), takenOver)
}

func fenced(t *trial) {
	if !canSignal {
		t.skip("a process cannot be frozen on this system")
	}
	stale, first := t.hangInOneOfTwo("contested")
	t.freeze(stale)
	if !t.eventually(func() bool {
		return slices.ContainsFunc(t.webhook.requestsFor("contested"), func(r *request) bool { return r.relay != first.relay })
	}) {
		t.skip("no relay took over from a frozen one, so no claim was lost; see leased")
	}
	first.answer(http.StatusUnprocessableEntity)
	stale.signal(thawGroup)

	var record evtoutbox.Record
	if t.within(t.config.lease, func() bool {
		record = t.record("contested")
		return record.Status == "" || record.Status == evtoutbox.StatusAbandoned || record.Attempts.Finished > 0
	}) {
		t.failf("a relay that had lost its claim still stored its outcome (%s)", describe(record))
	}
	if len(t.webhook.requestsFor("contested")) > 2 {
		t.failIfRepeatedf("a relay that had lost its claim freed the message while another was sending it")
	}
}

func describe(r evtoutbox.Record) string {
	if r.Status == "" {
		return "the message is gone"
	}
	return fmt.Sprintf("%s, with started %d, finished %d and failed %d", r.Status, r.Attempts.Started, r.Attempts.Finished, r.Attempts.Failed)
}
