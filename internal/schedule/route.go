package schedule

import (
	"time"

	"golang.org/x/time/rate"
)

// RouteConfig is one route's limits. Zero is none, except for MaxInFlight.
type RouteConfig struct {
	MaxInFlight int
	Rate        float64
	// Concurrency is a hard limit. SoftConcurrency does not count attempts that hang.
	Concurrency, SoftConcurrency int
	Pools                        []*Pool
}

// route is all that the relay knows of one destination.
type route struct {
	index   int
	room    inFlightBudget
	slots   concurrencyLimit
	rate    *rate.Limiter // Nil if there is no limit.
	waiting waitingKeys
	outages outageTracker

	// limitedUntil is when the rate lets the message go that last had to wait for it.
	limitedUntil time.Time

	// A crowded route has more waiting in the store than it can take. Shared claims
	// skip it, and it gets claims of its own size until it has caught up.
	crowded bool
	lane    claimLane
	// skippedTopics stand in for the route's pattern, with a store that ignores patterns.
	skippedTopics map[string]bool

	suspects      int  // The keys that it holds with suspects.
	hasSuspects   bool // Whether the store may have more, which holds at least until suspectsUntil.
	suspectsUntil time.Time
}

// maxTopics bounds each set of a route's topics.
const maxTopics = 1024

func newRoute(cfg Config, index int, news *[]Outage) *route {
	limits := cfg.Routes[index]
	room := load{limits.MaxInFlight, max(cfg.MaxInFlightBytes/len(cfg.Routes), 1)}
	r := &route{
		index:         index,
		room:          inFlightBudget{whole: room, limit: room},
		slots:         newConcurrencyLimit(limits),
		outages:       outageTracker{index: index, news: news, topics: map[string]*failures{}},
		skippedTopics: map[string]bool{},
	}
	if limits.Rate > 0 {
		r.rate = rate.NewLimiter(rate.Limit(limits.Rate), burst(limits.Rate))
	}
	return r
}

// skipped reports whether shared claims leave the route out.
func (r *route) skipped() bool { return r.crowded || r.hasSuspects || r.outages.routePaused() }

// backlog is how many messages should wait for their turn: those that can go within a
// second. More would be kept from other relays and from higher priorities, and would
// share the blame for a crash.
func (r *route) backlog() int {
	perSecond := float64(r.slots.limit) * max(1/r.slots.typical.Seconds(), 1)
	if r.rate != nil {
		perSecond = min(perSecond, float64(r.rate.Limit()))
	}
	return int(min(max(perSecond, 1), float64(r.room.limit.messages)))
}

// appetite is how much the route should be brought now.
func (r *route) appetite() load {
	free, backlog, waiting := r.room.free(), r.backlog(), r.waiting.fresh.messages
	if r.slots.hung == 0 { // Otherwise retries may wait long, and must not keep fresh work out.
		waiting += r.waiting.retries.messages
	}
	switch {
	case r.slots.stalled: // A healthy key may be anywhere behind those that hang.
	case waiting > backlog/2:
		return load{}
	case r.outages.futile: // Too few keys for a pause, but their queues would be claimed in vain.
		free.messages = min(free.messages, 1)
	default:
		free.messages = min(free.messages, backlog-waiting+min(max(r.slots.limit-r.slots.counted, 0), backlog))
	}
	return free
}

type load struct{ messages, bytes int }

// inFlightBudget bounds what a route holds, from the claim until the outcome is stored.
// Its limit is its whole, unless the relay has a smaller share of a group's room.
type inFlightBudget struct{ whole, limit, used load }

func (b *inFlightBudget) add(m *Message, sign int) {
	b.used.messages += sign
	b.used.bytes += sign * m.Size
}

func (b *inFlightBudget) free() load {
	if b.used.messages >= b.limit.messages || b.used.bytes >= b.limit.bytes {
		return load{}
	}
	return load{b.limit.messages - b.used.messages, b.limit.bytes - b.used.bytes}
}

// scarce reports whether other messages may be waiting for this room.
func (b *inFlightBudget) scarce() bool {
	free := b.free()
	return free.messages <= b.limit.messages/4 || free.bytes <= b.limit.bytes/4
}
