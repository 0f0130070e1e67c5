package dashboard

import (
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
)

const (
	// chartWindow is the furthest back that a chart goes.
	chartWindow = 15 * time.Minute

	// reportLife is how long a relay's rates hold. One that runs has reported again by then.
	reportLife = 20 * time.Second
)

// history is a table's recent readings.
type history struct {
	mu     sync.Mutex
	points lines

	// failures has each route's count, as of its relay's latest report.
	failures map[relayRoute]failureCount
}

// lines are in messages, seconds, and messages a second.
type lines struct{ backlog, oldest, slowest, published, failed []point }

type relayRoute struct{ relay, subscription, topic string }

type failureCount struct {
	// uptime tells a relay's reports apart. Their times move a little with each reading.
	uptime    time.Duration
	count     int64
	perSecond float64
}

func withPoint(line []point, now time.Time, value float64) []point {
	if n := len(line); n >= 2 && now.Sub(line[n-2].at) < 2*time.Second {
		line = line[:n-1] // That bounds their number, whatever the interval.
	}
	return append(recent(line, now), point{now, value})
}

func recent(line []point, now time.Time) []point {
	return slices.DeleteFunc(line, func(p point) bool { return now.Sub(p.at) > chartWindow })
}

func (h *history) add(now time.Time, counts evtoutbox.Counts) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.points.backlog = withPoint(h.points.backlog, now, float64(inspect.Backlog(counts)))
	h.points.oldest = withPoint(h.points.oldest, now, counts.OldestUndelivered.Seconds())
}

func (h *history) lines(now time.Time) lines {
	h.mu.Lock()
	defer h.mu.Unlock()
	own := func(line []point) []point { return recent(slices.Clone(line), now) }
	return lines{own(h.points.backlog), own(h.points.oldest), own(h.points.slowest), own(h.points.published), own(h.points.failed)}
}

// goesByFleet reports whether throughput is taken from the relays' records. Hooks stand in
// where no relay keeps one.
func (t *table) goesByFleet(diagnosis inspect.Diagnosis) bool {
	return diagnosis.FleetUnknown == "" && (len(diagnosis.Fleet.Live) > 0 || t.activity.since().IsZero())
}

func (t *table) noteFlow(now time.Time, diagnosis inspect.Diagnosis) {
	here, hooked := t.activity.takeTally(now)
	span, byFleet := now.Sub(here.since), t.goesByFleet(diagnosis)
	hooked = hooked && (span <= longestGap || here.published+here.failed == 0) // A longer one says little of the present.

	h := &t.history
	h.mu.Lock()
	defer h.mu.Unlock()
	if hooked && here.published > 0 {
		h.points.slowest = withPoint(h.points.slowest, now, here.slowest.Seconds())
	}
	var published, failed float64
	switch {
	case byFleet:
		published, failed = h.fleetRates(diagnosis.Fleet.Live, t.covers)
	case hooked:
		published, failed = float64(here.published)/span.Seconds(), float64(here.failed)/span.Seconds()
	default:
		return
	}
	h.points.published, h.points.failed = withPoint(h.points.published, now, published), withPoint(h.points.failed, now, failed)
}

// fleetRates sums the routes' rates. A record has none for failures, so that is taken from its last two reports.
func (h *history) fleetRates(relays []evtoutbox.RelayRecord, covers func(subscription string) bool) (published, failed float64) {
	before := h.failures
	h.failures = map[relayRoute]failureCount{}
	for _, relay := range relays {
		for _, route := range relay.Routes {
			if !covers(route.Subscription) {
				continue
			}
			key := relayRoute{relay.ID, route.Subscription, route.Topic}
			latest, last := failureCount{uptime: relay.Reported.Sub(relay.Started), count: route.Failed + route.Abandoned}, before[key]
			if latest.count < last.count { // The route has begun again.
				last.count = 0
			}
			if span := latest.uptime - last.uptime; span <= 0 {
				latest = last
			} else if span <= longestGap {
				latest.perSecond = float64(latest.count-last.count) / max(span, time.Second).Seconds()
			}
			if h.failures[key] = latest; time.Since(relay.Reported) <= reportLife {
				failed += max(latest.perSecond, 0)
			}
			published += rateOf(relay, route)
		}
	}
	return published, failed
}

// rateOf is the route's publishes a second, or none if its relay has fallen silent.
func rateOf(relay evtoutbox.RelayRecord, route evtoutbox.RouteRecord) float64 {
	if relay.Stopped || time.Since(relay.Reported) > reportLife {
		return 0
	}
	return min(max(route.PerSecond, 0), 1e9) // Any program may have written it.
}
