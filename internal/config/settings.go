package config

import (
	"cmp"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/connect"
)

// Daemon is all that `evtoutbox relay` needs.
type Daemon struct {
	LogFormat, LogLevel string

	Listen           string
	DashboardToken   connect.Secret
	DashboardActions bool
	DashboardHosts   string

	Alarm    Alarm
	Outboxes []*Outbox
	Origin   Origin

	// FileFault says why the secrets that are written in the file cannot be followed at
	// present. It is nil if there are none.
	FileFault func() error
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

// Outbox is one outbox and its relay.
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
	Origin Origin
}

// Route is a destination, and the topics that go there.
type Route struct {
	Topic       string
	Transport   connect.TransportSettings
	Retry       Retry
	Rate        float64 // For each second. Zero is no limit.
	Concurrency int
	MaxInFlight int
	Origin      Origin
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
	probe := evtoutbox.Message{ID: "alarm", Topic: d.Alarm.Topic}
	if err := probe.Validate(); err != nil {
		return connect.Misuse("--alarm-topic: %v", err)
	}
	if !d.Alarm.Transport.URL.IsSet() && d.Alarm.Transport != (connect.TransportSettings{}) {
		return connect.Misuse("--alarm-transport is required by the other settings of the alarm's destination")
	}
	if d.Listen == "" && d.DashboardActions {
		return connect.Misuse("--dashboard-actions needs --listen, without which there is no dashboard")
	}
	return cmp.Or(
		atLeast("--alarm-interval", d.Alarm.Interval, time.Millisecond),
		atLeast("--alarm-outage-after", d.Alarm.OutageAfter, time.Millisecond),
	)
}

func (o *Outbox) validate() error {
	return cmp.Or(
		atLeast("--lease", o.Relay.Lease, 100*time.Millisecond),
		atLeast("--poll", o.Relay.PollInterval, time.Millisecond),
		atLeast("--publish-timeout", o.Relay.PublishTimeout, time.Millisecond),
		atLeast("--shutdown-timeout", o.Relay.ShutdownTimeout, time.Millisecond),
		atLeast("--concurrency", o.Relay.Concurrency, 0),
		atLeast("--max-in-flight", o.Relay.MaxInFlight, 0),
		atLeast("--retention", o.Store.Retention, 0),
		o.Retry.validate(),
	)
}

func (r Retry) validate() error {
	if r.Max < r.Min {
		return connect.Misuse("--backoff-max is %v; give at least %v, which is --backoff-min", r.Max, r.Min)
	}
	return cmp.Or(atLeast("--backoff-min", r.Min, time.Millisecond), atLeast("--max-failures", r.MaxFailures, 1))
}

func atLeast[T int | time.Duration](flag string, value, least T) error {
	if value < least {
		return connect.Misuse("%s is %v; give at least %v", flag, value, least)
	}
	return nil
}
