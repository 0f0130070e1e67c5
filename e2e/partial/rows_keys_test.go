//go:build unix

package partial

import (
	"net/http"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// The rows in which some keys fail or are held, beside healthy traffic.

// cleanMedian is the healthy traffic's median wait before anything fails.
func (o *outbox) cleanMedian(perSecond int) float64 {
	middle, _ := o.waits(o.trickleFor(scaled(o.t, 5*time.Second, 0), perSecond))
	o.t.note("clean-p50-ms", 1000*middle)
	return middle
}

// hangingKeys lasts through two publish timeouts, so that it covers the retries.
func hangingKeys(t *trial) {
	const perSecond = 20
	box := t.newOutbox()
	healed := make(chan struct{})
	hook := box.newWebhook(func(r request) int {
		if r.isOf("hanging") {
			select {
			case <-r.Context().Done():
				return http.StatusInternalServerError
			case <-healed:
			}
		}
		return http.StatusOK
	})
	box.startRelay(hook.URL).awaitReady()
	clean := box.cleanMedian(perSecond)

	keys := scaled(t, 500, 5)
	hanging := box.write(backlog{name: "hanging", messages: 2 * keys, keys: keys})
	healthy := box.trickleFor(scaled(t, 70*time.Second, time.Second/2), perSecond)
	sent, repeats := hook.tried(hanging)
	close(healed)

	t.besideOthers(func() {
		middle, worst := box.waits(healthy)
		t.timed("healthy-p50-ratio", middle/clean, 3)
		t.timed("healthy-worst-s", worst, 10)
		t.note("keys-tried", float64(sent))
		t.note("retries", float64(repeats))
		box.checkDelivery(0)
	})
}

// retryAfter answers 429 for an hour to some keys on the healthy traffic's topic.
func retryAfter(keys int) func(*trial) {
	return func(t *trial) {
		keys := scaled(t, keys, min(keys, 5))
		box := t.newOutbox()
		hook := box.newWebhook(func(r request) int {
			if !r.isOf("limited") {
				return http.StatusOK
			}
			r.reply.Set("Retry-After", "3600")
			return http.StatusTooManyRequests
		})
		box.startRelay(hook.URL).awaitReady()
		limited := box.write(backlog{name: "limited", messages: 2 * keys, keys: keys})

		t.besideOthers(func() {
			hook.awaitFirstRequest(t)
			_, worst := box.waits(box.trickleFor(scaled(t, 20*time.Second, time.Second/2), 5))
			t.timed("healthy-worst-s", worst, 5)
			_, repeats := hook.tried(limited)
			t.count("sent-early", float64(repeats), 0)

			t.await("a message waits out its Retry-After", func() bool { return box.stored(evtoutbox.StatusRetrying) > 0 })
			records, err := box.store.Outbox.Lookup(t.Context(), limited...)
			require.NoError(t, err)
			waiting := records[slices.IndexFunc(records, func(r evtoutbox.Record) bool { return r.Status == evtoutbox.StatusRetrying })]
			asked := hook.switchTo(accept)
			box.command("retry", waiting.ID)
			freed, _ := box.span([]string{waiting.ID})
			t.timed("retry-s", freed.Sub(asked).Seconds(), 2)

			t.await("the rest are retried", func() bool {
				if box.stored(evtoutbox.StatusRetrying) > 0 {
					box.command("retry", "--status", "retrying")
				}
				return box.undelivered() == 0
			})
			box.checkDelivery(0)
		})
	}
}

// rejectionsAfterOutage has a second's outage, and then messages that are refused
// for good ahead of one that is not.
func rejectionsAfterOutage(t *trial) {
	box := t.newOutbox()
	hook := box.newWebhook(always(http.StatusServiceUnavailable))
	count := scaled(t, 1000, 10)
	box.writeHeld(backlog{name: "rejected", messages: count, keys: count})
	good := box.write(backlog{name: "good", messages: 1, keys: 1})
	box.startRelay(hook.URL)
	hook.awaitFirstRequest(t)
	time.Sleep(time.Second)

	back := hook.switchTo(func(r request) int {
		if r.isOf("rejected") {
			return http.StatusUnprocessableEntity
		}
		return http.StatusOK
	})
	arrived, _ := box.span(good)
	t.timed("good-wait-s", arrived.Sub(back).Seconds(), 5)
	judged := t.await("the rejected are abandoned", func() bool { return box.stored(evtoutbox.StatusAbandoned) == count })
	t.note("all-abandoned-s", judged.Sub(back).Seconds())
	box.checkDelivery(count)
}

func pausedBacklog(t *trial) {
	box := t.newOutbox()
	box.command("pause", "held.0")
	held := box.writeHeld(backlog{name: "held", messages: scaled(t, 200_000, 200), keys: 10_000, topics: 1})
	box.passBacklog(len(held))
}

// blockedBacklog puts the messages behind others that failed, and wait an hour.
func blockedBacklog(keys int) func(*trial) {
	return func(t *trial) {
		keys := scaled(t, keys, min(keys, 10))
		box := t.newOutbox()
		box.writeHeld(backlog{name: "held", messages: keys, keys: keys})
		failing := box.startRelay(box.newWebhook(always(http.StatusInternalServerError)).URL, "--backoff-min", "1h", "--backoff-max", "1h")
		t.await("the first message of each key has failed", func() bool { return box.stored(evtoutbox.StatusRetrying) == keys })
		failing.stop()
		held := box.writeHeld(backlog{name: "held", messages: scaled(t, 200_000, 200), keys: keys})
		box.passBacklog(keys + len(held))
	}
}

// passBacklog starts a relay on a backlog that none has seen. The first healthy
// message is timed from the start of the process.
func (o *outbox) passBacklog(held int) {
	first := o.write(backlog{name: "first", messages: 1, keys: 1})
	r := o.startRelay(o.newWebhook(accept).URL)
	arrived, _ := o.span(first)
	o.t.timed("first-healthy-s", arrived.Sub(r.started).Seconds(), 2)
	middle, worst := o.waits(o.trickleFor(scaled(o.t, 3*time.Second, 0), 20))
	o.t.note("later-p50-ms", 1000*middle)
	o.t.timed("later-worst-s", worst, 2)
	o.checkDelivery(held)
}
