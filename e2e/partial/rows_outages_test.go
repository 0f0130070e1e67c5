//go:build unix

package partial

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

// The rows in which a destination or the store is down, wrong or far away.

func brokerDown(t *trial) {
	box := t.outboxAt(t.ownDatabase(), t.binary)
	broker := box.newBroker()
	box.startRelay(broker.URL()).awaitReady()
	broker.Stop()
	count := scaled(t, 20_000, 100)
	waiting := box.write(backlog{name: "waiting", messages: count, keys: count / 10, topics: 20})

	t.besideOthers(func() {
		time.Sleep(scaled(t, 30*time.Second, time.Second/2))
		window := scaled(t, time.Minute, time.Second/2)
		t.count("WAL-KiB/s", box.logBytesDuring(window)/1024/window.Seconds(), 50)
	})
	broker.Start()
	back := time.Now()
	broker.collect()
	first, last := box.span(waiting)
	t.timed("resumed-s", max(0, first.Sub(back).Seconds()), 5)
	t.note("drained-s", last.Sub(back).Seconds())
	box.checkDelivery(0)
}

// deadRoute answers 503 on one route, beside a healthy one.
func deadRoute(topics int) func(*trial) {
	return func(t *trial) {
		const perSecond = 50
		box := t.newOutbox()
		dead := box.newWebhook(always(http.StatusServiceUnavailable))
		box.startRoutedRelay(box.newWebhook(accept), "dead", dead).awaitReady()
		clean := box.cleanMedian(perSecond)

		count := scaled(t, 20_000, 100)
		waiting := box.write(backlog{name: "dead", messages: count, keys: count / 2, topics: topics})
		onset := box.trickleFor(scaled(t, 4*time.Second, 0), perSecond)
		began := time.Now()
		settled := box.trickleFor(scaled(t, 8*time.Second, time.Second/2), perSecond)
		t.count("probes/s", float64(dead.requestsSince(began))/time.Since(began).Seconds(), 30)

		back := dead.switchTo(accept)
		middle, _ := box.waits(settled)
		_, worst := box.waits(slices.Concat(onset, settled))
		t.timed("healthy-p50-ratio", middle/clean, 3)
		t.note("healthy-worst-s", worst)
		first, last := box.span(waiting)
		t.timed("resumed-s", first.Sub(back).Seconds(), 5)
		t.note("drained-s", last.Sub(back).Seconds())
		box.checkDelivery(0)
	}
}

// allRefused is a bad deploy, or a wrong secret.
func allRefused(status int) func(*trial) {
	return func(t *trial) {
		box := t.newOutbox()
		hook := box.newWebhook(always(status))
		r := box.startRelay(hook.URL).awaitReady()
		keys := scaled(t, 100, 5)
		refused := box.write(backlog{name: "refused", messages: 5 * keys, keys: keys})

		t.besideOthers(func() {
			hook.awaitFirstRequest(t)
			began, lasts := time.Now(), scaled(t, 15*time.Second, time.Second/2)
			noticed := t.await("the relay is not ready", func() bool { return r.isUnready() || time.Since(began) > lasts })
			t.timed("unready-after-s", noticed.Sub(began).Seconds(), 10)
			time.Sleep(time.Until(began.Add(lasts)))

			back := hook.switchTo(accept)
			abandoned := box.stored(evtoutbox.StatusAbandoned)
			t.count("abandoned", float64(abandoned), 0)
			require.Zero(t, abandoned, "delivery cannot resume unaided")
			first, last := box.span(refused)
			t.note("resumed-s", first.Sub(back).Seconds())
			t.note("drained-s", last.Sub(back).Seconds())
			box.checkDelivery(0)
		})
	}
}

// outageSeenByThree ends the outage for one relay, so the others never see a success.
func outageSeenByThree(t *trial) {
	box := t.newOutbox()
	hook := box.newWebhook(always(http.StatusServiceUnavailable))
	var relays []*relay
	for i := range 3 {
		relays = append(relays, box.startRelay(fmt.Sprint(hook.URL, "/", i)).awaitReady())
	}
	waiting := box.write(backlog{name: "waiting", messages: 30, keys: 30})
	countUnready := func() (count int) {
		for _, r := range relays {
			if r.isUnready() {
				count++
			}
		}
		return count
	}

	t.besideOthers(func() {
		began := time.Now()
		seen := t.await("all three report the outage", func() bool { return countUnready() == len(relays) })
		t.timed("all-unready-s", seen.Sub(began).Seconds(), 10)
		hook.switchTo(func(r request) int {
			if r.URL.Path != "/0" {
				return http.StatusServiceUnavailable
			}
			return http.StatusOK
		})
		_, last := box.span(waiting)
		var unready int
		over := t.await("none reports it, or half a minute has passed", func() bool {
			unready = countUnready()
			return unready == 0 || time.Since(last) > scaled(t, 30*time.Second, 0)
		})
		t.count("still-unready", float64(unready), 0)
		t.timed("all-ready-s", over.Sub(last).Seconds(), 10)
		box.checkDelivery(0)
	})
}

// noStandby leaves commits waiting for a replica, and so claims unanswered.
func noStandby(t *trial) {
	address, holdReplication := t.replicatedDatabase()
	box := t.outboxAt(address, t.binary)
	r := box.startRelay(box.newWebhook(accept).URL).awaitReady()
	each := backlog{name: "waiting", messages: scaled(t, 10_000, 50), keys: 2000}
	var before, after []string
	r.whileFrozen(func() { before = box.write(each) })
	clean := box.drainSeconds(before)
	box.checkDelivery(0)

	r.whileFrozen(func() {
		after = box.write(each)
		holdReplication(true)
	})
	t.besideOthers(func() { time.Sleep(scaled(t, 5*time.Minute, time.Second)) })
	holdReplication(false)
	back := time.Now()
	defer func() { // Also if it never drains.
		t.count("suspects", r.suspects(), 0)
		t.count("abandoned", float64(box.stored(evtoutbox.StatusAbandoned)), 0)
	}()
	first, _ := box.span(after)
	t.timed("resumed-s", first.Sub(back).Seconds(), 5)
	t.timed("drain-time-ratio", box.drainSeconds(after)/clean, 1.5)
	box.checkDelivery(0)
}

func (t *trial) replicatedDatabase() (address string, holdReplication func(bool)) {
	var cluster interface {
		URL() string
		CutReplication()
		RestoreReplication()
	}
	switch t.store {
	case postgres:
		cluster = pgtest.WithStandby(t)
	case mysql:
		cluster = mysqltest.WithReplica(t)
	default:
		set := mongotest.Members(t, 2)
		primary, err := set.Primary()
		require.NoError(t, err)
		return set.URL(), func(hold bool) { require.NoError(t, set.HoldReplication(primary, hold)) }
	}
	return cluster.URL(), func(hold bool) {
		if hold {
			cluster.CutReplication()
		} else {
			cluster.RestoreReplication()
		}
	}
}

const (
	linkBytesPerSecond = 500_000
	largeMessageBytes  = 100_000
)

func slowStoreLink(t *trial) {
	box := t.newOutbox()
	box.drainOverLink(box.newWebhook(accept).URL, "--store", t.throttled(box.url))
}

func slowWebhookLink(t *trial) {
	box := t.newOutbox()
	box.drainOverLink(t.throttled(box.newWebhook(accept).URL))
}

// throttled returns the server's URL by way of a slow link.
func (t *trial) throttled(server string) string {
	parsed, err := url.Parse(server)
	require.NoError(t, err)
	link := testkit.NewProxy(t, parsed.Host)
	link.Throttle(linkBytesPerSecond)
	return strings.Replace(server, parsed.Host, link.Addr(), 1)
}

func (o *outbox) drainOverLink(transport string, flags ...string) {
	count := scaled(o.t, 200, 2)
	large := o.write(backlog{name: "large", messages: count, keys: 100, bytes: largeMessageBytes})
	r := o.startRelay(transport, flags...)
	o.t.besideOthers(func() {
		_, last := o.span(large)
		linkSeconds := float64(count*largeMessageBytes) / linkBytesPerSecond
		o.t.timed("link-time-ratio", last.Sub(r.started).Seconds()/linkSeconds, 2)
		o.checkDelivery(0)
	})
}
