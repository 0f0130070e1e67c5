//go:build unix

package partial

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// The rows in which a relay is killed or stopped.

// twoKills is the worst that two unrelated kills can do. No relay runs until the lease
// is over, so the second kill finds the same messages in flight, and makes them suspects.
// The time that is compared is that for which a relay was running.
func twoKills(t *trial) {
	box := t.newOutbox()
	takes, count := scaled(t, time.Second, 300*time.Millisecond), scaled(t, 1500, 20)
	slow, healthy := box.newWebhook(acceptAfter(takes)), box.newWebhook(accept)
	each := backlog{name: "slow", messages: count, keys: count * 2 / 3, topics: 1}
	undisturbed := box.write(each)

	t.besideOthers(func() {
		r := box.startRoutedRelay(healthy, "slow", slow)
		_, last := box.span(undisturbed)
		clean := last.Sub(r.started)
		t.note("undisturbed-s", clean.Seconds())
		r.stop()

		disturbed := box.write(each)
		var running time.Duration
		for kill := range 2 {
			r = box.startRoutedRelay(healthy, "slow", slow)
			t.await("the relay is sending, and after a kill the same messages", func() bool {
				sent, repeats := slow.tried(disturbed)
				return sent > 0 && repeats >= kill
			})
			time.Sleep(takes / 2)
			r.Kill()
			running += time.Since(r.started)
			time.Sleep(t.lease() + time.Second/2)
		}

		r = box.startRoutedRelay(healthy, "slow", slow).awaitReady()
		stopTrickle := box.trickle(5)
		_, last = box.span(disturbed)
		_, worst := box.waits(stopTrickle())
		t.timed("drain-time-ratio", (running+last.Sub(r.started)).Seconds()/clean.Seconds(), 3)
		t.timed("other-route-worst-s", worst, 2)
		t.note("suspects", r.suspects())
		assert.True(t, r.suspects() > 0 || t.tiny, "the kills made no suspect, so this shows nothing")
		box.checkDelivery(0)
	})
}

// poison has the webhook kill the relay whenever it is sent one message.
func poison(t *trial) {
	box := t.newOutbox()
	half := scaled(t, 150, 10)
	box.write(backlog{name: "innocent", messages: half, keys: half * 2 / 3})
	killer := box.writeHeld(backlog{name: "poison", messages: 1, keys: 1})[0]
	box.write(backlog{name: "innocent", messages: half - 1, keys: half * 2 / 3})

	var (
		current = make(chan *relay, 1)
		company atomic.Int64 // The other requests that were open at the latest crash.
	)
	hook := box.newWebhook(nil)
	hook.switchTo(func(r request) int {
		if r.id != killer {
			return acceptAfter(100 * time.Millisecond)(r)
		}
		time.Sleep(50 * time.Millisecond) // Those that were sent with it have come by then.
		company.Store(int64(hook.openRequests() - 1))
		(<-current).Kill()
		return http.StatusInternalServerError
	})

	t.besideOthers(func() {
		const giveUpAt = 6
		began, crashes := time.Now(), 0
		for ; crashes < giveUpAt; crashes++ {
			r := box.startRelay(hook.URL)
			current <- r
			t.await("the relay crashes, or abandons a message", func() bool {
				time.Sleep(scaled(t, time.Second/2, 0)) // The store has others to serve.
				return r.hasExited() || box.stored(evtoutbox.StatusAbandoned) > 0
			})
			if !r.hasExited() {
				break
			}
		}
		t.count("crashes", float64(crashes), 4)
		t.count("beside-last-crash", float64(company.Load()), 0)
		t.note("abandoned-after-s", time.Since(began).Seconds())
		records, err := box.store.Outbox.Lookup(t.Context(), killer)
		require.NoError(t, err)
		require.Len(t, records, 1)
		require.Equal(t, evtoutbox.ReasonPoison, records[0].Reason)
		box.checkDelivery(1)
	})
}

// sigterm comes in the middle of the second wave of requests, which take two seconds.
func sigterm(t *trial) {
	const signalTravels = 100 * time.Millisecond
	box := t.newOutbox()
	takes := scaled(t, 2*time.Second, 400*time.Millisecond)
	hook := box.newWebhook(acceptAfter(takes))
	count := scaled(t, 1000, 100)
	ids := box.write(backlog{name: "slow", messages: count, keys: count / 2})
	r := box.startRelay(hook.URL)

	t.besideOthers(func() {
		hook.awaitFirstRequest(t)
		time.Sleep(takes * 3 / 2)
		signalled := time.Now()
		r.stop()
		t.note("stopped-s", time.Since(signalled).Seconds())
		t.count("begun-after", float64(hook.requestsSince(signalled.Add(signalTravels))), 0)

		hook.switchTo(accept)
		box.startRelay(hook.URL)
		box.checkDelivery(0)
		_, repeats := hook.tried(ids)
		t.count("repeated", float64(repeats), 0)
	})
}
