package conform

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func counted(t *trial) {
	t.config.lease = t.slowed(shortLease)
	t.webhook.follow(hangOn("tried"))
	t.commit(message{name: "tried"})
	during := func(attempt int, when string, want evtoutbox.Attempts) *request {
		r := t.awaitRequest("tried", attempt)
		if record := t.record("tried"); record.Attempts != want {
			t.failIfRepeatedf("during the attempt %s, the message was %s; expected %d, %d and %d", when, describe(record), want.Started, want.Finished, want.Failed)
		}
		return r
	}
	relay := t.startRelay()
	during(1, "that came first", evtoutbox.Attempts{Started: 1}).answer(http.StatusInternalServerError)
	during(2, "after a failure", evtoutbox.Attempts{Started: 2, Finished: 1, Failed: 1})
	relay.kill()
	t.startRelay()
	during(3, "after a crash", evtoutbox.Attempts{Started: 3, Finished: 1, Failed: 1})
}

// poisonGap is the number of crashes after which a message is abandoned.
const poisonGap = 4

func isolated(t *trial) {
	// The others are slow enough to die with the poison, unless they are sent apart.
	const othersTake = 500 * time.Millisecond
	t.config.lease = t.slowed(time.Second)
	t.webhook.follow(func(r *request) reply {
		if r.name == "poison" {
			return hang()
		}
		return reply{status: http.StatusOK, delay: othersTake}
	})
	t.commit(message{name: "poison"}, message{name: "mate1"}, message{name: "mate2"})
	for attempt := 1; attempt < poisonGap; attempt++ {
		t.startUntilAttempt("poison", attempt, fmt.Sprintf("after only %d crashes", attempt-1)).kill()
	}

	last := t.startUntilAttempt("poison", poisonGap, fmt.Sprintf("after only %d crashes", poisonGap-1))
	fatal := t.awaitRequest("poison", poisonGap)
	t.commit(message{name: "newcomer"})
	t.pause(othersTake)
	for _, r := range t.webhook.allRequests() {
		if r != fatal && r.relay == fatal.relay && r.at.Add(othersTake).After(fatal.at) {
			t.failCertainf("the message %s was in flight beside a suspect that must be sent alone, since one more crash would abandon it", r.name)
		}
	}
	last.kill()

	t.startRelay()
	t.awaitAbandoned("poison", evtoutbox.ReasonPoison, poisonGap)
	for _, other := range []string{"mate1", "mate2", "newcomer"} {
		t.await("the poison message's batch-mates", func() bool {
			if t.record(other).Status == evtoutbox.StatusAbandoned {
				t.failIfRepeatedf("a message was abandoned for the crashes that another in its batch caused")
			}
			return t.settled(other)
		})
	}
}

// cleared has a message in flight at as many crashes as would abandon it, but lets it
// report back between them.
func cleared(t *trial) {
	const reportsBack = 3
	t.config.lease = t.slowed(time.Second)
	t.webhook.follow(func(r *request) reply {
		if r.attempt == reportsBack {
			return reply{status: http.StatusInternalServerError}
		}
		return hang()
	})
	t.commit(message{name: "unlucky"})
	for attempt := 1; attempt <= poisonGap+2; attempt++ {
		if attempt != reportsBack {
			t.startUntilAttempt("unlucky", attempt, "though it had reported back between its crashes").kill()
		}
	}
}

// startUntilAttempt starts a relay, and returns it once it is sending the message.
func (t *trial) startUntilAttempt(name string, attempt int, ifAbandoned string) *child {
	relay := t.startRelay()
	t.await(fmt.Sprintf("attempt %d at a message that was in flight when relays were killed", attempt), func() bool {
		if t.record(name).Status == evtoutbox.StatusAbandoned {
			t.failIfRepeatedf("a message was abandoned %s", ifAbandoned)
		}
		return len(t.webhook.requestsFor(name)) >= attempt
	})
	return relay
}

func backoff(t *trial) {
	const shortest = 250 * time.Millisecond
	t.config.backoffMin, t.config.backoffMax, t.config.maxFailures = shortest, 4*shortest, 4
	t.webhook.follow(func(*request) reply { return reply{status: http.StatusInternalServerError} })
	t.commit(message{name: "failing"})
	t.startRelay()
	for failures := 1; failures < t.config.maxFailures; failures++ {
		before := t.awaitRequest("failing", failures)
		waited, least := t.awaitRequest("failing", failures+1).at.Sub(before.at), (shortest<<(failures-1))*8/10
		if waited < least-clockSlack {
			t.failCertainf("the wait after failure %d was %v, and should be at least %v", failures, waited.Round(time.Millisecond), least)
		}
	}
	t.awaitAbandoned("failing", evtoutbox.ReasonExhausted, t.config.maxFailures)
}

func classified(t *trial) {
	// With a budget of one, each class has an outcome of its own.
	t.config.maxFailures = 1
	delivered, unavailable := []int{200, 201, 202, 204}, []int{429, 502, 503, 504, 521, 522, 523, 530}
	permanent, plain := []int{413, 422}, []int{302, 307, 400, 401, 404, 409, 415, 500}
	nameOf := func(status int) string { return fmt.Sprint("answered-", status) }
	statuses := map[string]int{}
	var msgs []message
	for _, class := range [][]int{delivered, permanent, plain, unavailable} {
		for _, status := range class {
			statuses[nameOf(status)] = status
			msgs = append(msgs, message{name: nameOf(status), topic: "conform." + nameOf(status)})
		}
	}
	t.webhook.follow(func(r *request) reply {
		if r.attempt > 1 {
			return accept()
		}
		return reply{status: statuses[r.name], header: http.Header{"Location": {t.webhook.urlFor(r.relay)}}}
	})
	t.commit(msgs...)
	t.startRelay()

	for _, status := range permanent {
		t.awaitAbandoned(nameOf(status), evtoutbox.ReasonPermanent, 1)
	}
	for _, status := range plain {
		t.awaitAbandoned(nameOf(status), evtoutbox.ReasonExhausted, 1)
	}
	for requests, class := range map[int][]int{1: delivered, 2: unavailable} {
		for _, status := range class {
			name := nameOf(status)
			t.await("the message "+name+" to be settled", func() bool {
				t.requireNotAbandoned(name)
				return t.settled(name)
			})
			if n := len(t.webhook.requestsFor(name)); n != requests {
				t.failf("the message %s was sent %s, and should have been sent %s", name, times(n), times(requests))
			}
		}
	}
}

func (t *trial) requireNotAbandoned(name string) {
	if record := t.record(name); record.Status == evtoutbox.StatusAbandoned {
		t.failCertainf("the message %s was abandoned as %.32q, though it had used none of its budget", name, record.Reason)
	}
}

func abandoned(t *trial) {
	t.webhook.follow(func(r *request) reply {
		if strings.HasPrefix(r.name, "refused") {
			return reply{status: http.StatusUnprocessableEntity}
		}
		return accept()
	})
	t.commit(message{name: "refused1", key: "a"}, message{name: "held", key: "a"})
	holding := t.startRelay()
	if record := t.awaitAbandoned("refused1", evtoutbox.ReasonPermanent, 1); record.LastError == "" || record.Attempts.Finished != 1 {
		t.failf("an abandoned message was %s, and its last error was %.40q", describe(record), record.LastError)
	}
	t.pause(3 * t.config.poll)
	holding.kill()

	// The first key stays held, since the choice is stored on the message.
	t.config.skipAbandoned = true
	t.commit(message{name: "refused2", key: "b"}, message{name: "freed", key: "b"})
	t.startRelay()
	t.awaitAbandoned("refused2", evtoutbox.ReasonPermanent, 1)
	t.awaitRequest("freed", 1)
	t.pause(3 * t.config.poll)
	if t.webhook.has("held") {
		t.failCertainf("a message was sent past an abandoned one that held its key")
	}
	t.awaitAbandoned("refused1", evtoutbox.ReasonPermanent, 1)
}
