package config

import (
	"cmp"
	"errors"
	"math"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// Daemon is all that `evtoutbox relay` needs.
type Daemon struct {
	RelayName           string
	LogFormat, LogLevel string

	Listen           string
	DashboardToken   connect.Secret
	DashboardActions bool
	DashboardHosts   string

	Alarm    Alarm
	Outboxes []*Outbox
	Origin   connect.Origin

	// Group bounds what all the relays hold.
	Group    evtoutbox.RelayGroupConfig
	totalMiB int
}

// Alarm says where and when people are told of trouble.
type Alarm struct {
	Transport connect.TransportSettings
	Topic     string

	// Interval is the least time between two alarms about abandoned messages.
	Interval time.Duration

	// OutageAfter is how long an outage lasts before it raises one.
	OutageAfter time.Duration
}

// Outbox is one outbox and its relay, or an entry whose pattern stands for many.
type Outbox struct {
	Name    string
	Store   connect.StoreSettings
	Migrate bool

	// Relay has no routes, rate, backoff, hooks or logger.
	Relay evtoutbox.Config

	// Retry is for a message that matches no route.
	Retry Retry

	// Routes end with the outbox's own transport, if it has one.
	Routes []*Route

	// Subscriptions are in the file's order. An outbox that has any has no routes.
	Subscriptions []*Subscription

	// Entry is the name of the entry whose pattern found this outbox, if one did. Missing then
	// says that its schema or database has no such table yet.
	Entry   string
	Missing bool

	// Listed says that the file has it under outboxes, so that --outbox can name it.
	Listed bool

	// picked is the one tenant that --outbox asks for.
	picked string
}

// Subscription is a destination that gets its own copy of each message that matches.
type Subscription struct {
	Route

	Name string
}

// Stored returns it as an outbox stores it.
func (s *Subscription) Stored() evtoutbox.Subscription {
	return evtoutbox.Subscription{Name: s.Name, Topic: s.Topic}
}

func (s *Subscription) validateTopic() error {
	if s.Topic == "" {
		return s.Transport.Origin.Misuse(`the subscription has no topic; give a pattern such as "orders.*", or "*" for all`)
	}
	return s.Transport.Origin.Blame(s.Stored().Validate(), relayFields)
}

// Route is a destination, and the topics that go there.
type Route struct {
	Topic       string
	Transport   connect.TransportSettings
	Retry       Retry
	Rate        float64 // For each second. Zero is no limit.
	Concurrency int
	MaxInFlight int
}

// Retry is a retry policy.
type Retry struct {
	Min, Max    time.Duration
	MaxFailures int
}

// Backoff returns the policy as a schedule.
func (r Retry) Backoff() evtoutbox.Backoff {
	return evtoutbox.Exponential(r.Min, r.Max, r.MaxFailures)
}

func (d *Daemon) validate() error {
	const longestName = 255
	probe := evtoutbox.Message{ID: "alarm", Topic: d.Alarm.Topic}
	switch invalid, _ := errors.AsType[*evtoutbox.InvalidMessageError](probe.Validate()); {
	case invalid != nil:
		return d.Origin.Misuse("%s %s", connect.Flag("alarm-topic"), invalid.Problem)
	case len(d.RelayName) > longestName || d.RelayName != strings.TrimSpace(evtoutbox.CleanErrorText(d.RelayName)):
		return d.Origin.Misuse("%s must be one line of text, of at most %d bytes", connect.Flag("relay-name"), longestName)
	case !d.Alarm.Transport.URL.IsSet() && d.Alarm.Transport.IsSet():
		return d.Origin.Misuse("%s is required by the other settings of the alarm's destination", connect.Flag("alarm-transport"))
	case d.Listen == "" && d.DashboardActions:
		return d.Origin.Misuse("%s needs %s, without which there is no dashboard", connect.Flag("dashboard-actions"), connect.Flag("listen"))
	}
	d.Group.MaxInFlightBytes = min(d.totalMiB, math.MaxInt>>20) << 20
	return cmp.Or(
		atLeast(d.Origin, "total-in-flight", d.Group.MaxInFlight, 0),
		atLeast(d.Origin, "total-in-flight-mib", d.totalMiB, 0),
		atLeast(d.Origin, "alarm-interval", d.Alarm.Interval, time.Millisecond),
		atLeast(d.Origin, "alarm-outage-after", d.Alarm.OutageAfter, time.Millisecond),
	)
}

// validate is stricter than the relay, to which zero would mean a default.
func (o *Outbox) validate() error {
	origin := o.Store.Origin
	return cmp.Or(
		atLeast(origin, "lease", o.Relay.Lease, 100*time.Millisecond),
		atLeast(origin, "poll", o.Relay.PollInterval, time.Millisecond),
		atLeast(origin, "publish-timeout", o.Relay.PublishTimeout, time.Millisecond),
		atLeast(origin, "shutdown-timeout", o.Relay.ShutdownTimeout, time.Millisecond),
		atLeast(origin, "max-in-flight", o.Relay.MaxInFlight, 0),
		atLeast(origin, "retention", o.Store.Retention, 0),
		o.Retry.validate(origin),
	)
}

// RelayConfig returns the relay's settings with its routes, which have no transports.
func (o *Outbox) RelayConfig() evtoutbox.Config {
	cfg := o.Relay
	cfg.Backoff = o.Retry.Backoff()
	for _, r := range o.Routes {
		cfg.Routes = append(cfg.Routes, r.RelayRoute())
	}
	return cfg
}

// RelayRoute returns the route without its transport.
func (r *Route) RelayRoute() evtoutbox.Route {
	return evtoutbox.Route{Topic: r.Topic, Backoff: r.Retry.Backoff(), Rate: r.Rate, Concurrency: r.Concurrency, MaxInFlight: r.MaxInFlight}
}

// relayFields are those of a relay and of a route.
var relayFields = connect.Fields{"Topic": "topic", "Rate": "rate", "Concurrency": "concurrency", "MaxInFlight": "max-in-flight"}

// addRoute validates the routes so far, so that an error is always about the latest route.
func (o *Outbox) addRoute(route *Route) error {
	o.Routes = append(o.Routes, route)
	origin := route.Transport.Origin
	if route.Topic == "" {
		return origin.Misuse(`the route has no topic; give a pattern such as "orders.*"`)
	}
	unlimited := evtoutbox.Config{Routes: o.RelayConfig().Routes, MaxInFlight: math.MaxInt}
	return cmp.Or(route.Retry.validate(origin), origin.Blame(unlimited.Validate(), relayFields))
}

func (s *Subscription) validate() error {
	alone := new(Outbox)
	return cmp.Or(s.validateTopic(), alone.addRoute(&s.Route))
}

func (r Retry) validate(origin connect.Origin) error {
	if r.Max < r.Min {
		return origin.Misuse("%s is %v; give at least %v, which is %s", connect.Flag("backoff-max"), r.Max, r.Min, connect.Flag("backoff-min"))
	}
	return cmp.Or(atLeast(origin, "backoff-min", r.Min, time.Millisecond), atLeast(origin, "max-failures", r.MaxFailures, 1))
}

func atLeast[T int | time.Duration](origin connect.Origin, flag connect.Flag, value, least T) error {
	if value < least {
		return origin.Misuse("%s is %v; give at least %v", flag, value, least)
	}
	return nil
}
