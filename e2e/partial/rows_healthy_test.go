//go:build unix

package partial

import (
	"time"
)

// The rows in which nothing fails.

// A destination returns its URL, and a function that notes what has arrived.
type destination func(*outbox) (url string, collect func())

func toNATS(o *outbox) (string, func()) {
	b := o.newBroker()
	return b.URL(), b.collect
}

func toWebhook(o *outbox) (string, func()) { return o.newWebhook(accept).URL, func() {} }

// noise is how far a ratio of equals strays from one.
const noise = 0.05

// againstRelease has the two binaries take turns, with the other going first in
// each round. The figures are medians of the rounds.
func againstRelease(to destination) func(*trial) {
	return func(t *trial) {
		binaries := [2]string{t.binary, t.binary}
		if !t.tiny {
			binaries[1] = buildRelease(t)
		}
		var rates, medians, drainRatios, waitRatios []float64
		for round := range scaled(t, 5, 1) {
			var rate, wait [2]float64
			for _, i := range []int{round % 2, 1 - round%2} {
				rate[i], wait[i] = t.healthyTurn(binaries[i], to)
			}
			rates, drainRatios = append(rates, rate[0]), append(drainRatios, rate[1]/rate[0])
			medians, waitRatios = append(medians, wait[0]), append(waitRatios, wait[0]/wait[1])
		}
		t.Logf("by round, the drain's ratios are %.2f and the median's %.2f", drainRatios, waitRatios)
		t.note("msgs/s", median(rates))
		t.timed("drain-time-ratio", median(drainRatios), 1+noise)
		t.note("p50-ms", 1000*median(medians))
		t.timed("p50-ratio", median(waitRatios), 1+noise)
	}
}

// healthyTurn drains a backlog from a new outbox, and then times a trickle.
func (t *trial) healthyTurn(binary string, to destination) (perSecond, medianWait float64) {
	defer t.cleanUp()
	box := t.outboxAt(t.sharedDatabase(), binary)
	url, collect := to(box)
	count := scaled(t, map[string]int{postgres: 25_000, mongodb: 10_000, sqlite: 10_000}[t.store], 50)
	waiting := box.write(backlog{name: "waiting", messages: count, keys: 5000, topics: 1})
	box.startRelay(url)
	collect()
	perSecond = float64(count) / box.drainSeconds(waiting)
	box.checkDelivery(0)

	healthy := box.trickleFor(scaled(t, 1500*time.Millisecond, 0), 100)
	collect()
	medianWait, _ = box.waits(healthy)
	box.checkDelivery(0)
	return perSecond, medianWait
}
