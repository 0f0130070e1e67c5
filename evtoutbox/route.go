package evtoutbox

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/internal/schedule"
)

// Route sends some topics to a transport. Each route has its own share of
// [Config.MaxInFlight], so a route that hangs holds up the others only on keys that they
// share. Order per key holds across routes.
type Route struct {
	// Topic is a pattern in which each * stands for any text, dots included:
	// "orders.*" matches "orders.eu.created".
	Topic string

	// Transport publishes the route's messages.
	Transport Transport

	// Backoff replaces [Config.Backoff] for this route.
	Backoff Backoff

	// Rate replaces [Config.Rate] for this route.
	Rate float64

	// Concurrency is the most publishes at once on this route, in this relay. It is never
	// exceeded, and retries use at most three quarters of it. The default is the
	// transport's, if that is a [SoftLimiter], and otherwise no limit.
	Concurrency int

	// MaxInFlight is the route's share of [Config.MaxInFlight]. Routes that leave it at
	// zero divide the remainder equally.
	MaxInFlight int
}

// route is a Route with its defaults filled in.
type route struct {
	Route

	index  int
	topics TopicPattern
	// limited is true if the route or its transport has a concurrency limit. See
	// [IsLimited].
	limited bool

	outcomes outcomeCounts
}

func newRoutes(fallback Transport, cfg Config) ([]*route, error) {
	wanted := slices.Clone(cfg.Routes)
	if fallback != nil {
		wanted = append(wanted, Route{Topic: "*", Transport: fallback})
	}
	spare, sharing := cfg.MaxInFlight, 0
	routes := make([]*route, len(wanted))
	for i, want := range wanted {
		if i < len(cfg.Routes) {
			if field, problem := routeFault(want, routes[:i]); problem != "" {
				return nil, BadSetting(fmt.Sprintf("Routes[%d].%s", i, field), "%s", problem)
			}
		}
		if want.Backoff == nil {
			want.Backoff = cfg.Backoff
		}
		if spare -= want.MaxInFlight; want.MaxInFlight == 0 {
			sharing++
		}
		routes[i] = &route{Route: want, index: i, topics: TopicPattern{Pattern: want.Topic}}
		for _, earlier := range wanted[:i] {
			routes[i].topics.Except = append(routes[i].topics.Except, earlier.Topic)
		}
	}
	if spare < sharing {
		return nil, BadSetting("MaxInFlight", "is %d, and the routes need at least %d; raise it or lower theirs", cfg.MaxInFlight, cfg.MaxInFlight-spare+sharing)
	}
	for _, r := range routes {
		if r.MaxInFlight == 0 {
			r.MaxInFlight = spare / sharing
		}
	}
	return routes, nil
}

// routeLimits gathers the limits that the user, the store and the transports have set.
func routeLimits(routes []*route, cfg Config) []schedule.RouteConfig {
	limits := make([]schedule.RouteConfig, len(routes))
	pools := map[any]*schedule.Pool{}
	join := func(r *route, owner any, size int) {
		if pools[owner] == nil {
			pools[owner] = &schedule.Pool{Size: size}
		}
		pools[owner].Routes++
		limits[r.index].Pools = append(limits[r.index].Pools, pools[owner])
	}
	for i, r := range routes {
		limits[i] = schedule.RouteConfig{MaxInFlight: r.MaxInFlight, Rate: cmp.Or(r.Rate, cfg.Rate), Concurrency: r.Concurrency}
		if soft, ok := As[SoftLimiter](r.Transport); ok && r.Concurrency == 0 {
			limits[i].SoftConcurrency = max(soft.DefaultConcurrency(), 0)
		}
		if limiter, ok := As[Limiter](r.Transport); ok && limiter.MaxConcurrency() > 0 {
			var owner any = r
			if reflect.ValueOf(limiter).Comparable() {
				owner = limiter // Routes that share a transport share its limit.
			}
			join(r, owner, limiter.MaxConcurrency())
		}
		r.limited = r.Concurrency > 0 || limits[i].SoftConcurrency > 0 || len(limits[i].Pools) > 0
		if cfg.Concurrency > 0 {
			join(r, nil, cfg.Concurrency)
		}
	}
	return limits
}

// checkTransports requires at least one route, and a transport for each.
func checkTransports(routes []*route) error {
	if len(routes) == 0 {
		return fmt.Errorf("%w: there is nowhere to publish; give a transport or Config.Routes", ErrSetup)
	}
	for i, r := range routes {
		if r.Transport == nil {
			return BadSetting(fmt.Sprintf("Routes[%d].Transport", i), "is nil; give one")
		}
	}
	return nil
}

func routeFault(r Route, earlier []*route) (field, problem string) {
	switch {
	case r.Topic == "":
		return "Topic", `is empty; use "*" to match every one`
	case r.Topic == ">" || r.Topic == "#" || strings.HasSuffix(r.Topic, ".>") || strings.HasSuffix(r.Topic, ".#"):
		return "Topic", fmt.Sprintf("%q ends in a broker's wildcard; use *, which matches dots too", r.Topic)
	case cmp.Less(r.Rate, 0):
		return "Rate", fmt.Sprintf("is %v; make it positive, or zero for the relay's", r.Rate)
	case r.Concurrency < 0:
		return "Concurrency", fmt.Sprintf("is %d; make it positive, or zero for the transport's default", r.Concurrency)
	case r.MaxInFlight < 0:
		return "MaxInFlight", fmt.Sprintf("is %d; make it positive, or zero for an equal part", r.MaxInFlight)
	}
	// A pattern that matches another's text, stars and all, matches all its topics.
	if shadow := findRoute(earlier, r.Topic); shadow != nil {
		return "Topic", fmt.Sprintf("%q can never match, since %q comes before it; put the narrower one first", r.Topic, shadow.Topic)
	}
	return "", ""
}

// findRoute returns the first route that matches the topic, or nil.
func findRoute(routes []*route, topic string) *route {
	for _, r := range routes {
		if matchTopic(r.Topic, topic) {
			return r
		}
	}
	return nil
}
