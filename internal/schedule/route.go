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
	index       int
	budget      inFlightBudget
	concurrency concurrencyLimit
	rate        *rate.Limiter // Nil if there is no limit.
	waiting     waitingKeys
	outages     outageTracker

	// limitedUntil is when the rate limit last allowed, or will allow, a message that had to wait.
	limitedUntil time.Time

	// backlogged says that the store has more for the route than it can take. Shared claims then skip the
	// route, and it makes claims of its own size until it has caught up.
	backlogged bool
	lane       claimLane
	// skippedTopics replace the route's pattern in claims, if the store ignores patterns.
	skippedTopics map[string]bool

	suspects      int  // How many of the keys in flight have suspects.
	hasSuspects   bool // The store may have more. This stays true at least until suspectsUntil.
	suspectsUntil time.Time
}

// maxTopics bounds each set of a route's topics.
const maxTopics = 1024

func newRoute(cfg Config, index int, changes *[]Outage) *route {
	limits := cfg.Routes[index]
	budget := load{limits.MaxInFlight, max(cfg.MaxInFlightBytes/len(cfg.Routes), 1)}
	r := &route{
		index:         index,
		budget:        inFlightBudget{whole: budget, limit: budget},
		concurrency:   newConcurrencyLimit(limits),
		outages:       outageTracker{index: index, changes: changes, topics: map[string]*failures{}},
		skippedTopics: map[string]bool{},
	}
	if limits.Rate > 0 {
		r.rate = rate.NewLimiter(rate.Limit(limits.Rate), burst(limits.Rate))
	}
	return r
}

// skipped reports whether shared claims leave the route out.
func (r *route) skipped() bool { return r.backlogged || r.hasSuspects || r.outages.routePaused() }

// backlog is how many messages the route should hold waiting: as many as it can send in a second. Any
// more would be kept from other relays, would delay higher priorities, and would become suspects in a
// crash.
func (r *route) backlog() int {
	perSecond := float64(r.concurrency.limit) * max(1/r.concurrency.typical.Seconds(), 1)
	if r.rate != nil {
		perSecond = min(perSecond, float64(r.rate.Limit()))
	}
	return int(min(max(perSecond, 1), float64(r.budget.limit.messages)))
}

// demand is how much the next claim should take for the route.
func (r *route) demand() load {
	free, backlog, waiting := r.budget.free(), r.backlog(), r.waiting.fresh.messages
	if r.concurrency.hung == 0 { // Otherwise retries may wait long, and must not keep fresh work out.
		waiting += r.waiting.retries.messages
	}
	switch {
	case r.concurrency.stalled: // A healthy key may be anywhere behind those that hang.
	case waiting > backlog/2:
		return load{}
	case r.outages.retriesKeepFailing: // Too few keys fail for a pause, but claiming their queues would be wasted work.
		free.messages = min(free.messages, 1)
	default:
		free.messages = min(free.messages, backlog-waiting+min(max(r.concurrency.limit-r.concurrency.counted, 0), backlog))
	}
	return free
}

type load struct{ messages, bytes int }

// inFlightBudget bounds what a route holds, from the claim until the outcome is stored. limit equals
// whole, unless the relay's share of a group's budget is smaller.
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

// scarce reports whether at most a quarter of the budget is free, so that other messages may be
// waiting for it.
func (b *inFlightBudget) scarce() bool {
	free := b.free()
	return free.messages <= b.limit.messages/4 || free.bytes <= b.limit.bytes/4
}
