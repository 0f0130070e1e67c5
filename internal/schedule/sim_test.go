package schedule

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The simulation drives the scheduler through seeded mixes of faults. This file has what
// must hold in all of them. sim_world_test.go makes a mix from a seed, and the other two
// files stand in for a store and for the shell.

var (
	firstSeed = flag.Uint64("seed", 0, "the first seed of the simulation")
	seeds     = flag.Uint64("seeds", 120, "how many seeds to simulate")
)

// longestWait is the most that a healthy message may wait, whatever fails beside it.
const longestWait = 10 * time.Second

func TestSimulation(t *testing.T) {
	t.Parallel()
	judged, count := 0, *seeds
	if testing.Short() {
		count = 20
	}
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		w := newWorld(seed)
		w.play()
		require.Empty(t, w.failure, "replay it with -seed %d -seeds 1", seed)
		judged += w.judged
	}
	assert.Greater(t, judged, 20*(int(count)-10), "healthy messages whose wait was checked")
}

func TestSimulationRepeatsItself(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		first, second := newWorld(seed), newWorld(seed)
		first.play()
		second.play()
		require.Equal(t, first.scheduled, second.scheduled, "seed %d", seed)
	}
}

func (w *world) require(ok bool, format string, args ...any) {
	if !ok && w.failure == "" {
		w.failure = fmt.Sprintf(format, args...) + fmt.Sprintf(" (at %v)", w.now.Sub(w.start))
	}
}

func (w *world) play() {
	for _, r := range w.routes {
		w.watchOutage(r)
	}
	const limit = 30 * time.Minute
	elapsed, waiting := trafficEnd, func(r *row) bool { return !r.gone && !r.line.held }
	for w.runUntil(elapsed); elapsed < limit && slices.ContainsFunc(w.rows, waiting); w.runUntil(elapsed) {
		elapsed += 10 * time.Second
	}
	w.runUntil(elapsed + 70*time.Second)
	for _, r := range w.rows {
		w.require(r.gone && r.arrived || r.line.held, "liveness: %s was never delivered", r.id)
	}
	for _, r := range w.relays {
		w.require(len(r.reported) == 0, "health: an outage never ended")
		for _, route := range r.scheduler.routes {
			w.require(route.budget.used == load{} && route.concurrency.running == 0 && route.concurrency.counted == 0 && route.suspects == 0, "memory: a route's counts leaked")
		}
	}
}

// watchOutage checks the later part of a long outage of a whole route.
func (w *world) watchOutage(route *simRoute) {
	const window = 20 * time.Second
	index, settled := slices.Index(w.routes, route), route.down.to-window
	if settled < route.down.from+longestWait {
		return
	}
	w.after(settled, func() {
		probes, writes, began := route.probes, w.store.writes, w.now
		w.after(window-1, func() {
			if w.storeDown() || !w.calmSince.Before(began.Add(-longestWait)) {
				return
			}
			perSecond := float64(route.probes-probes) / window.Seconds() / float64(len(w.relays))
			w.require(perSecond < 3, "probes: %.0f a second", perSecond)
			w.require(len(w.routes) > 1 || w.store.writes-writes < 200, "probes: %d writes while nothing could go", w.store.writes-writes)
			reports := func(r *simRelay) bool {
				return slices.ContainsFunc(r.scheduler.Outages(), func(o Outage) bool { return o.Route == index })
			}
			w.require(slices.ContainsFunc(w.relays, reports), "health: route %d is down, and no relay says so", index)
		})
	})
}

func (r *simRelay) checkAttempt(m *Message) {
	row, limits := rowOf(m), r.config.Routes[m.Route]
	r.routes[m.Route].probes++
	r.require(row.line.key == "" || row.place <= row.line.arrived, "order: %s overtook another on its key", row.id)
	r.require(row.owner != nil && r.now.Before(row.owner.until), "lease: %s was sent after its lease ran out", row.id)

	r.require(limits.Concurrency == 0 || r.inFlight[m.Route] <= limits.Concurrency, "limits: a route's concurrency was passed")
	r.require(r.poolSize == 0 || len(r.running) <= r.poolSize, "limits: the relay's concurrency was passed")
	if limits.SoftConcurrency > 0 && !r.routes[m.Route].faulty {
		r.require(r.inFlight[m.Route] <= limits.SoftConcurrency, "limits: a default concurrency was passed though nothing hung")
	}
	if limits.Rate > 0 {
		r.begun[m.Route] = append(slices.DeleteFunc(r.begun[m.Route], func(t time.Time) bool { return r.now.Sub(t) >= time.Second }), r.now)
		r.require(float64(len(r.begun[m.Route])) <= limits.Rate+1, "limits: a route's rate was passed")
	}

	if m.Crashes >= r.config.PoisonGap-1 {
		r.require(len(r.running) == 1, "poison: %s may be convicted, and is not alone", row.id)
		r.disturb(r.config.PublishTimeout)
	}
}

func (r *simRelay) checkOutcome(m *Message) {
	row := rowOf(m)
	r.require(m.Delay >= m.Result.RetryAfter, "backoff: %s would be sent again early", row.id)
	// With a store that cannot peek, a crash may come while a suspect is being given back.
	if m.Result.Class == Refused && r.store.hints {
		r.require(row.lastCrashAlone, "poison: %s was convicted of a crash that it shared", row.id)
	}
}

// checkMemory counts what the scheduler holds, without its own books.
func (r *simRelay) checkMemory() {
	held, suspects := make([]load, len(r.routes)), 0
	for _, b := range r.scheduler.batches {
		for _, q := range b.queues {
			for _, m := range append(slices.Clip(q.messages), q.attempt.message) {
				if m != nil {
					held[m.Route].messages++
					held[m.Route].bytes += m.Size
				}
			}
			if len(q.messages) > 0 && q.messages[0].Crashes >= r.config.SuspectGap {
				suspects++
			}
		}
	}
	for i, l := range held {
		r.require(l.messages <= r.config.Routes[i].MaxInFlight, "memory: route %d holds %d messages", i, l.messages)
		r.require(l.bytes <= r.config.MaxInFlightBytes/len(held)+largestMessage, "memory: route %d holds %d bytes", i, l.bytes)
	}
	r.require(suspects <= 70*len(held), "poison: %d suspects wait together", suspects)
}

func (r *simRelay) checkOutage(o Outage) {
	key := Outage{Route: o.Route, Topic: o.Topic}
	r.require(r.reported[key] != o.Ended.IsZero(), "health: an outage began or ended twice")
	if delete(r.reported, key); o.Ended.IsZero() {
		r.reported[key] = true
		r.require(o.Err != nil, "health: an outage has no cause")
		r.require(o.Route == TheStore || r.routes[o.Route].faulty, "health: route %d is blamed, and never failed", o.Route)
		r.require(o.Route != TheStore || r.storeOutage.to > 0 || r.lostReplies > 0, "health: the store is blamed, and never failed")
	}
}

// arrive is a message's acceptance by its destination.
func (w *world) arrive(r *row) {
	if r.arrived {
		return
	}
	r.arrived = true
	r.line.arrived++
	route := w.routes[r.route]
	since := r.written
	if end := w.start.Add(route.down.to); end.After(since) {
		since = end
	}
	// Without hints, a probe finds a fresh key only by chance.
	if r.excused || r.line.excused || !route.prompt || route.faulty && !w.store.hints || w.calmSince.After(r.written) || w.storeDown() {
		return
	}
	w.judged++
	w.require(w.now.Sub(since) < longestWait, "independence: %s on route %d waited %v", r.id, r.route, w.now.Sub(since))
}
