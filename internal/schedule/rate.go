package schedule

import (
	"time"

	"golang.org/x/time/rate"
)

// burst is a fiftieth of a second's worth, which makes up for timers that fire late.
func burst(perSecond float64) int { return int(min(max(perSecond/50, 1), 1e6)) }

// ShareRate divides the route's rate limit equally among that many relays.
func (s *Scheduler) ShareRate(route, relays int, now time.Time) {
	if limiter := s.routes[route].rate; limiter != nil {
		part := s.config.Routes[route].Rate / float64(relays)
		limiter.SetLimitAt(now, rate.Limit(part))
		limiter.SetBurstAt(now, burst(part))
	}
}

// RouteState is a route's rate limit and last success.
type RouteState struct {
	// Rate is the limit for all relays together. Limited says that a message waited for it in the last
	// second.
	Rate    float64
	Limited bool

	LastSuccess time.Time
}

// Route returns the state of the route with that index.
func (s *Scheduler) Route(route int, now time.Time) RouteState {
	r := s.routes[route]
	return RouteState{Rate: s.config.Routes[route].Rate, Limited: now.Sub(r.limitedUntil) < time.Second, LastSuccess: r.outages.lastSuccess}
}

// tokenWait is how long it is until the rate allows an attempt.
func (r *route) tokenWait(now time.Time) time.Duration {
	if r.rate == nil {
		return 0
	}
	seconds := (1 - r.rate.TokensAt(now)) / float64(r.rate.Limit())
	return time.Duration(min(max(seconds, 0), 3600) * float64(time.Second))
}
