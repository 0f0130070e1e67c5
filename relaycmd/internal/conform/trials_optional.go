package conform

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// cancelled finds a relay that takes scheduled messages early, and keeps them until their time.
func cancelled(t *trial) {
	admin, ok := evtoutbox.As[evtoutbox.AdminStore](t.store.Outbox)
	if !ok {
		t.skip("the store cannot delete a scheduled message")
	}
	t.startRelay()
	t.warmUp()
	lead := t.slowed(3 * time.Second)
	due := t.now().Add(lead)
	t.commit(message{name: "cancelled", deliverAfter: due}, message{name: "kept", deliverAfter: due})
	t.pause(lead / 6)

	var deleted []string
	t.call("cancel a message", func(ctx context.Context) (err error) {
		listed := evtoutbox.Record{Message: evtoutbox.Message{ID: t.idOf("cancelled")}, Status: evtoutbox.StatusScheduled}
		deleted, err = admin.Repair(ctx, evtoutbox.ActionCancel, listed)
		return err
	})
	if len(deleted) == 0 {
		if t.now().After(due) {
			t.skip("the message came due before conform could cancel it")
		}
		t.failCertainf("a message could not be cancelled before its time, since the relay had taken it")
	}
	t.awaitRequest("kept", 1)
	t.pause(t.slowed(300 * time.Millisecond))
	if t.webhook.has("cancelled") {
		t.failCertainf("a message was sent after it had been cancelled")
	}
}

func subscribed(t *trial) {
	outbox, ok := evtoutbox.As[evtoutbox.SubscriptionStore](t.store.Outbox)
	if !ok {
		t.skip("the store has no subscriptions")
	}
	t.call("store a subscription", func(ctx context.Context) error {
		return outbox.Subscribe(ctx, evtoutbox.Subscription{Name: "all", Topic: "*"})
	})
	t.commit(message{name: "subscribed"})
	relay := t.startRelay()
	relay.mayExit = true
	t.await("a relay without subscriptions to stop, on an outbox that has one", func() bool {
		if t.webhook.has("subscribed") || t.settled("subscribed") {
			t.failCertainf("a relay without subscriptions took a message that was meant for one")
		}
		return relay.exited()
	})
	if relay.state.Success() {
		t.failCertainf("a relay without subscriptions exited with 0, on an outbox that has one")
	}
}
