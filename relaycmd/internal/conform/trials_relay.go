package conform

import (
	"fmt"
	"net/http"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func independent(t *trial) {
	t.webhook.follow(hangOn("hanging"))
	t.commit(message{name: "hanging", key: "a"}, message{name: "beside", key: "b"})
	t.startRelay()
	t.awaitRequest("hanging", 1)
	t.commit(message{name: "later", key: "c"})
	for _, name := range []string{"beside", "later"} {
		t.await("the message "+name+" to be sent and settled while another key's hung", func() bool { return t.webhook.has(name) && t.settled(name) })
	}
}

// hangingMessages is more than a webhook is usually sent at once, and less than a relay
// usually has room for.
const hangingMessages = 200

func manyHang(t *trial) {
	t.webhook.follow(func(r *request) reply {
		if r.name == "healthy" {
			return accept()
		}
		return hang()
	})
	msgs := numbered("hanging", hangingMessages, message{})
	for i, m := range msgs {
		msgs[i].key = m.name
	}
	t.commit(msgs...)
	t.startRelay()
	t.await("a first request", func() bool { return len(t.webhook.allRequests()) > 0 })
	t.commit(message{name: "healthy", key: "healthy"})
	t.await(fmt.Sprintf("a message to be sent and settled while %d other keys hung", len(msgs)), func() bool { return t.webhook.has("healthy") && t.settled("healthy") })
}

func prompt(t *trial) {
	t.config.poll = forever
	t.commit(message{name: "waiting"})
	t.startRelay()
	t.awaitRequest("waiting", 1)
	for _, name := range []string{"second", "third"} {
		t.pause(time.Second) // A relay may look a few more times after it has found something.
		t.commit(message{name: name})
		t.await("a commit to wake the relay", func() bool { return t.webhook.has(name) })
	}
}

func graceful(t *trial) {
	if !canSignal {
		t.skip("this system has no SIGTERM")
	}
	t.webhook.follow(func(*request) reply { return hang() })
	// One waits for its turn on a key, and many may wait for a connection.
	msgs := append([]message{{name: "sending", key: "a"}, {name: "next", key: "a"}}, numbered("other", hangingMessages, message{})...)
	t.commit(msgs[:2]...)
	stopping := t.startRelay()
	t.awaitRequest("sending", 1)
	t.commit(msgs[2:]...)
	t.pause(t.slowed(500 * time.Millisecond))
	stopping.mayExit = true
	stopping.signal(terminateGroup)
	t.pause(t.slowed(500 * time.Millisecond))
	if stopping.exited() {
		t.failf("on SIGTERM the command ended (%s) without waiting for a publish; a script that wraps the relay should exec it", stopping.state)
	}
	t.webhook.follow(func(*request) reply { return accept() })
	begun := t.webhook.allRequests()
	for _, r := range begun {
		r.answer(http.StatusOK)
	}
	t.await("the relay to exit after SIGTERM", stopping.exited)
	if late := len(t.webhook.allRequests()) - len(begun); late > 0 {
		t.failIfRepeatedf("requests began after SIGTERM, %d in all", late)
	}
	if !stopping.state.Success() {
		t.failf("after SIGTERM the relay ended with %s, and not with 0", stopping.state)
	}
	for _, m := range msgs {
		switch record, sent := t.record(m.name), t.webhook.has(m.name); {
		case sent && !t.settled(m.name):
			t.failf("a message that was delivered during the stop was left %s", describe(record))
		case !sent && (record.Status != evtoutbox.StatusPending || record.Attempts.Gap() != 0):
			t.failf("a message that was not tried was left %s", describe(record))
		}
	}
	t.startRelay()
	if report := t.awaitAll(); len(report.Duplicates) > 0 {
		t.failf("the message %s was sent again after the stop", report.Duplicates[0])
	}
}

func resilient(t *trial) {
	t.config.table += "_missing"
	relay := t.startRelay()
	relay.mayExit = true
	t.await("a relay whose outbox does not exist to stop", relay.exited)
	if relay.state.Success() {
		t.failCertainf("a relay whose outbox does not exist exited with 0")
	}
}

func retained(t *trial) {
	t.config.retention = t.slowed(2 * time.Second)
	t.commit(message{name: "kept"}, message{name: "undelivered", deliverAfter: t.now().Add(forever)})
	keeping := t.startRelay()
	t.awaitRequest("kept", 1)
	var record evtoutbox.Record
	t.await("a delivered message to be marked as published", func() bool {
		if record = t.record("kept"); record.Status == "" {
			t.failIfRepeatedf("a published message was deleted at once, though the retention was %v", t.config.retention)
		}
		return record.Status == evtoutbox.StatusPublished
	})
	if kept := record.ExpiresAt.Sub(record.PublishedAt); (kept - t.config.retention).Abs() > t.config.retention/4 {
		t.failCertainf("a published message was set to expire after %v, and not %v", kept, t.config.retention)
	}
	t.await(fmt.Sprintf("a published message to be purged after %v", t.config.retention), func() bool { return t.record("kept").Status == "" })
	if early := record.ExpiresAt.Sub(t.now()); early > clockSlack {
		t.failCertainf("a published message was purged %v early", early.Round(time.Millisecond))
	}
	if t.record("undelivered").Status == "" && !t.webhook.has("undelivered") {
		t.failCertainf("a message that had not been delivered was purged")
	}
	keeping.kill()

	t.config.retention = 0
	t.commit(message{name: "deleted"})
	t.startRelay()
	t.await("a published message to be deleted, with no retention", func() bool { return t.webhook.has("deleted") && t.record("deleted").Status == "" })
}
