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
	t.webhook.follow(hangOn("sending"))
	t.commit(message{name: "sending", key: "a"}, message{name: "next", key: "a"})
	stopping := t.startRelay()
	sending := t.awaitRequest("sending", 1)
	stopping.mayExit = true
	stopping.signal(terminateGroup)
	t.pause(500 * time.Millisecond)
	if stopping.exited() {
		t.failf("on SIGTERM the command ended (%s) without waiting for a publish; a script that wraps the relay should exec it", stopping.state)
	}
	sending.answer(http.StatusOK)
	t.await("the relay to exit after SIGTERM", stopping.exited)
	if !stopping.state.Success() {
		t.failf("after SIGTERM the relay ended with %s, and not with 0", stopping.state)
	}
	if !t.settled("sending") {
		t.failf("a message that was delivered during the stop was left %s", describe(t.record("sending")))
	}
	if next := t.record("next"); !t.settled("next") && (next.Status != evtoutbox.StatusPending || next.Attempts.Gap() != 0) {
		t.failf("a message that was not tried was left %s", describe(next))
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
		t.convictf("a relay whose outbox does not exist exited with 0")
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
			t.suspectf("a published message was deleted at once, though the retention was %v", t.config.retention)
		}
		return record.Status == evtoutbox.StatusPublished
	})
	if kept := record.ExpiresAt.Sub(record.PublishedAt); (kept - t.config.retention).Abs() > t.config.retention/4 {
		t.convictf("a published message was set to expire after %v, and not %v", kept, t.config.retention)
	}
	t.await(fmt.Sprintf("a published message to be purged after %v", t.config.retention), func() bool { return t.record("kept").Status == "" })
	if early := record.ExpiresAt.Sub(t.now()); early > clockSlack {
		t.convictf("a published message was purged %v early", early.Round(time.Millisecond))
	}
	if t.record("undelivered").Status == "" && !t.webhook.has("undelivered") {
		t.convictf("a message that had not been delivered was purged")
	}
	keeping.kill()

	t.config.retention = 0
	t.commit(message{name: "deleted"})
	t.startRelay()
	t.await("a published message to be deleted, with no retention", func() bool { return t.webhook.has("deleted") && t.record("deleted").Status == "" })
}
