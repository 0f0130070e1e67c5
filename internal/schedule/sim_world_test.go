package schedule

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"time"
)

// trait is how the destination treats a key until the faults end.
type trait int

const (
	healthy trait = iota
	slow
	hangs
	refuses
	unavailable
	rateLimited
	poison // This one never ends.
)

const (
	faultsEnd  = 70 * time.Second
	trafficEnd = 80 * time.Second

	largestMessage = 100_000
)

type span struct{ from, to time.Duration }

// simRoute is a destination.
type simRoute struct {
	latency time.Duration
	// down is when it is unavailable to all, and deadTopics are so until the faults end.
	down       span
	deadTopics map[string]bool
	topics     []string
	lines      []*line // The healthy ones.
	// prompt says that its limits leave no reason for a healthy message to wait.
	prompt bool
	faulty bool
	probes int
}

// world is one seeded scenario, on a clock that jumps from each event to the next.
type world struct {
	dice       *rand.Rand
	start, now time.Time
	events     eventHeap
	scheduled  int
	failure    string

	// hangsAtStart has many keys hang before any answer has been timed, which chance seldom brings.
	hangsAtStart bool

	config   Config
	poolSize int
	routes   []*simRoute
	relays   []*simRelay
	rows     []*row

	store        simStore
	storeLatency time.Duration
	storeOutage  span
	linkSpeed    int
	lostReplies  float64

	// calmSince is when a fault that holds up everything last ended.
	calmSince time.Time
	judged    int // Healthy messages whose wait was checked.
}

func pick[T any](w *world, choices ...T) T { return choices[w.dice.IntN(len(choices))] }

func (w *world) within(d time.Duration) time.Duration { return time.Duration(w.dice.Int64N(int64(d))) }

func newWorld(seed uint64) *world {
	w := &world{dice: rand.New(rand.NewPCG(seed, 0)), start: time.Unix(1e9, 0), hangsAtStart: seed%12 == 11}
	w.now = w.start
	w.config = Config{
		BatchSize: pick(w, 500, 500, 50), MaxInFlight: 2000, MaxInFlightBytes: pick(w, 32<<20, 32<<20, 2<<20), SuspectGap: 2, PoisonGap: 4,
		PollInterval: time.Second, Lease: pick(w, 30*time.Second, 2*time.Second), PublishTimeout: 30 * time.Second,
	}
	w.store.hints = pick(w, true, true, true, false)
	w.storeLatency = pick(w, time.Millisecond, time.Millisecond, 5*time.Millisecond, 40*time.Millisecond)
	w.linkSpeed, w.lostReplies = pick(w, 100<<20, 100<<20, 500<<10), pick(w, 0, 0, 0.02)
	w.poolSize = pick(w, 0, 0, 0, 0, 8)
	if w.dice.IntN(4) == 0 {
		w.storeOutage.from = w.within(20 * time.Second)
		w.storeOutage.to = w.storeOutage.from + pick(w, 3*time.Second, 45*time.Second)
		w.after(w.storeOutage.to, func() { w.disturb(0) })
	}
	for count, i := pick(w, 1, 2, 3), 0; i < count; i++ {
		w.addRoute(w.config.MaxInFlight / count)
	}
	switch at := w.within(10 * time.Second); w.dice.IntN(6) {
	case 0:
		w.after(at, w.writeKeysAcrossRoutes)
	case 1:
		w.after(at, w.writeLargeMessages)
	}
	w.relays = make([]*simRelay, pick(w, 1, 1, 2))
	for slot := range w.relays {
		w.startRelay(slot)
	}
	// Two kills, a lease apart, make suspects of what was in flight at both.
	for kills, at := pick(w, 0, 0, 1, 2), w.within(10*time.Second); kills > 0; kills, at = kills-1, at+37*time.Second {
		w.after(at, func() {
			if relay := w.relays[0]; !relay.dead {
				relay.kill()
			}
		})
	}
	return w
}

func (w *world) addRoute(room int) {
	index := len(w.routes)
	limits := pick(w,
		RouteConfig{}, RouteConfig{SoftConcurrency: 64}, RouteConfig{SoftConcurrency: 64}, RouteConfig{SoftConcurrency: 64},
		RouteConfig{Concurrency: 16}, RouteConfig{SoftConcurrency: 64, Rate: 50})
	limits.MaxInFlight = room
	r := &simRoute{latency: pick(w, time.Millisecond, 10*time.Millisecond, 80*time.Millisecond), deadTopics: map[string]bool{}}
	r.prompt = limits.Concurrency == 0 && limits.Rate == 0 && w.poolSize == 0
	w.config.Routes, w.routes = append(w.config.Routes, limits), append(w.routes, r)
	for i := range pick(w, 1, 1, 4, 20, 1200) {
		r.topics = append(r.topics, fmt.Sprintf("r%d.t%d", index, i))
	}
	for range 40 {
		r.lines = append(r.lines, w.newLine(index, healthy, pick(w, r.topics...)))
	}

	onset, fault := pick(w, 0, w.within(10*time.Second)), w.dice.IntN(8)
	if w.hangsAtStart && index == 0 {
		fault = 8
	}
	switch r.faulty = fault > 0; fault {
	case 1, 2:
		r.down = span{onset, onset + pick(w, time.Second, 50*time.Second)}
		w.writeBacklog(onset, index, healthy, r.topics, pick(w, 30, 1500), pick(w, 1, 2))
	case 3:
		var topics []string
		for i := range pick(w, 1, 5) {
			topics = append(topics, fmt.Sprintf("r%d.dead%d", index, i))
			r.deadTopics[topics[i]] = true
		}
		w.writeBacklog(onset, index, healthy, topics, pick(w, 10, 1000), 2)
	case 4:
		w.writeBacklog(onset, index, slow, r.topics, pick(w, 1, 30), 20)
		w.writeBacklog(onset, index, pick(w, poison, refuses), r.topics, 1, 1)
	case 5, 6, 7:
		w.writeBacklog(onset, index, pick(w, hangs, hangs, refuses, unavailable, rateLimited), r.topics, pick(w, 1, 100, 500), pick(w, 1, 3))
	case 8:
		w.writeBacklog(0, index, hangs, r.topics, 500, 1)
	}
	for at, gap := time.Duration(0), pick(w, 200*time.Millisecond, time.Second, 8*time.Second); at < trafficEnd; at += w.within(2 * gap) {
		w.after(at, func() { w.write(pick(w, r.lines...), pick(w, 200, 200, 20_000)) })
	}
}

func (w *world) newLine(route int, trait trait, topic string) *line {
	l := &line{trait: trait, route: route, topic: topic, priority: pick(w, 0, 0, 0, 1)}
	if w.dice.IntN(8) > 0 {
		l.key = fmt.Sprint("k", w.dice.Uint64())
	}
	return l
}

func (w *world) writeBacklog(at time.Duration, route int, trait trait, topics []string, keys, each int) {
	w.after(at, func() {
		for range keys {
			l := w.newLine(route, trait, pick(w, topics...))
			l.priority = 0
			for range each {
				w.write(l, 500).excused = true
			}
		}
	})
}

func (w *world) writeKeysAcrossRoutes() {
	for i := range 50 {
		l := &line{key: fmt.Sprint("across", i), excused: true}
		for range 20 {
			l.route = w.dice.IntN(len(w.routes))
			l.topic = pick(w, w.routes[l.route].topics...)
			w.write(l, 500)
		}
	}
}

func (w *world) writeLargeMessages() {
	const count = 100
	w.disturb(w.storeOutage.to + 2*count*largestMessage*time.Second/time.Duration(w.linkSpeed))
	answered := healthy
	if w.config.MaxInFlightBytes < count*largestMessage { // Only slow ones fill the room.
		answered, w.routes[0].faulty = slow, true
		w.disturb(faultsEnd + 5*time.Second)
	}
	for range count {
		w.write(w.newLine(0, answered, w.routes[0].topics[0]), largestMessage).line.excused = true
	}
}

func (w *world) write(l *line, size int) *row {
	r := &row{id: fmt.Sprint("m", len(w.rows)), topic: l.topic, line: l, route: l.route, priority: l.priority, size: size, place: l.written, written: w.now}
	l.written++
	w.rows, w.store.rows = append(w.rows, r), append(w.store.rows, r)
	for _, relay := range w.relays {
		relay.later(time.Millisecond, func() { relay.scheduler.Wake(w.now) })
	}
	return r
}

func (w *world) during(s span) bool { return w.now.Sub(w.start) >= s.from && w.now.Sub(w.start) < s.to }
func (w *world) storeDown() bool    { return w.during(w.storeOutage) }
func (w *world) replyLost() bool    { return w.dice.Float64() < w.lostReplies }

func (w *world) storeDelay() time.Duration { return w.storeLatency/2 + w.within(w.storeLatency) }

// disturb excuses the wait of all that was written before it is over.
func (w *world) disturb(d time.Duration) {
	if until := w.now.Add(d); until.After(w.calmSince) {
		w.calmSince = until
	}
}

// answer is the destination.
func (w *world) answer(r *row) (Result, time.Duration) {
	route := w.routes[r.route]
	took, faults := route.latency/2+w.within(route.latency), w.during(span{0, faultsEnd})
	switch trait := r.line.trait; {
	case w.during(route.down) || faults && (route.deadTopics[r.topic] || trait == unavailable):
		return Result{Class: Unavailable, Err: errRefused}, took
	case !faults || trait == healthy:
		return Result{Class: Published}, took
	case trait == slow:
		return Result{Class: Published}, time.Second + w.within(4*time.Second)
	case trait == hangs:
		return Result{Class: Failed, Err: errRefused}, w.config.PublishTimeout
	case trait == rateLimited:
		return Result{Class: Unavailable, Err: errRefused, RetryAfter: pick(w, time.Second, 40*time.Second)}, took
	}
	return Result{Class: Failed, Err: errRefused}, took
}

type event struct {
	at    time.Time
	order int
	do    func()
}

type eventHeap []event

func (h *eventHeap) Len() int      { return len(*h) }
func (h *eventHeap) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }

func (h *eventHeap) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return a.at.Before(b.at) || a.at.Equal(b.at) && a.order < b.order
}

func (h *eventHeap) Push(e any) {
	pushed, _ := e.(event)
	*h = append(*h, pushed)
}

func (h *eventHeap) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}

func (w *world) after(d time.Duration, do func()) {
	w.scheduled++
	heap.Push(&w.events, event{w.now.Add(d), w.scheduled, do})
}

// runUntil plays events until that much time has passed since the start, or a check fails.
func (w *world) runUntil(d time.Duration) {
	for end := w.start.Add(d); w.failure == "" && w.events[0].at.Before(end); {
		next := w.events[0]
		heap.Pop(&w.events)
		w.now = next.at
		next.do()
		w.require(w.scheduled < 3_000_000, "liveness: the scheduler spins")
	}
}
