package evtoutbox

import (
	"cmp"
	"log/slog"
	"time"
)

// Config tunes a [Relay]. The zero value is ready to use.
type Config struct {
	// Name identifies this relay in `evtoutbox status` and the dashboard. The default is
	// the host's name and the process's ID. Choose a name that stays the same across
	// restarts.
	Name string

	// Routes send topics to transports. A message takes the first route that
	// matches, and otherwise the transport given to [NewRelay].
	Routes []Route

	// Subscriptions, by name, each get their own copy of every message that matches, with
	// their own order, retries and outages. They replace Routes, and the settings below
	// apply to each separately. Call [Relay.Subscribe] to store them before Run. See
	// [Subscription] for the rules.
	//
	// A mistake in one subscription's set-up stops the whole Run. To start and stop
	// subscriptions one at a time, see [NewCopier].
	Subscriptions map[string]Route

	// NoCopying makes the relay only deliver its subscriptions' copies. Another relay must
	// then make the copies. See [NewCopier].
	NoCopying bool

	// Group makes the relay share a budget of messages in flight with other relays in this
	// process.
	Group *RelayGroup

	// Backoff is the retry schedule. See [Exponential] for the default.
	Backoff Backoff

	// SkipAbandoned lets a key move on past a message that is abandoned. By
	// default the key waits until someone retries or discards that message.
	SkipAbandoned bool

	// PollInterval is how often an idle relay looks for messages. A store that is a
	// [Listener] wakes the relay sooner. The default is one second.
	PollInterval time.Duration

	// PollOnly stops the relay from listening for the store's wake-ups.
	PollOnly bool

	// Lease is how long the messages of a relay that has died wait for another relay. A
	// live relay renews the lease, so it may be shorter than a publish. The default is 30
	// seconds.
	Lease time.Duration

	// PublishTimeout bounds one attempt. If a transport ignores its context, the relay
	// stops waiting for it a second later. The default is 30 seconds.
	PublishTimeout time.Duration

	// ShutdownTimeout is how long publishes may go on after the context of Run
	// or PublishOnce ends. Storing their outcomes may take five seconds more.
	// The default is ten seconds.
	ShutdownTimeout time.Duration

	// Concurrency is the most publishes at once, on all routes together. By default
	// only MaxInFlight limits them, or the store if it is a [Limiter]. See also
	// [Route.Concurrency].
	Concurrency int

	// Rate is the most publishes a second on each route, retries included. Publishes are
	// evenly spaced, and 1.0/60 is one a minute. Waiting for the rate uses no retry and
	// none of PublishTimeout. The default is no limit.
	//
	// If the store is a [RelayRegistry], the running relays that limit the same route take
	// equal shares of the rate. A relay does not borrow an idle relay's share, so one busy
	// key gets one share. The rate can be exceeded for a few seconds after a relay starts,
	// and the share of a relay that was killed goes unused for up to 40 seconds.
	// PublishOnce and Deliver are not counted, and a relay that cannot read the records
	// takes the whole rate.
	Rate float64

	// MaxInFlight is the most messages that the relay holds at once. The default is
	// 2,000, or 64 for each concurrent publish or route if that is less.
	MaxInFlight int

	// MaxInFlightBytes is the most bytes that the relay holds at once. Each route may
	// exceed it by one message. The default is 32 MiB.
	MaxInFlightBytes int

	// BatchSize is the most messages in one claim. The relay claims fewer if the
	// destination or the link to the store is slow. The default is 500.
	BatchSize int

	// SuspectGap is the number of crashes with a message in flight ([Attempts.Gap]) from
	// which the message is suspected of causing them. A suspect is tried in a small group,
	// and after one more crash with nothing else in flight. Any outcome of an attempt
	// clears the suspicion. The default is 2.
	//
	// Suspects that are tried alone get at most half of the relay's time. One that hangs
	// can hold up all other messages for a PublishTimeout.
	SuspectGap int

	// PoisonGap is the number of crashes at which a suspect is abandoned without being
	// sent. It must be above SuspectGap. The default is SuspectGap plus two.
	PoisonGap int

	// Hooks report outcomes and outages.
	Hooks Hooks

	// Logger gets the relay's log. The default is slog.Default().
	Logger *slog.Logger
}

const (
	defaultLease       = 30 * time.Second
	defaultSuspectGap  = 2
	defaultMaxInFlight = 2000
)

func (c Config) withDefaults(store Store) Config {
	if limiter, ok := As[Limiter](store); ok {
		if limit := limiter.MaxConcurrency(); limit > 0 {
			c.Concurrency = min(cmp.Or(c.Concurrency, limit), limit)
		}
	}
	if c.MaxInFlight == 0 && c.Concurrency > 0 {
		// Hold few: a message that waits here is kept from other relays, and is suspected
		// after a crash.
		c.MaxInFlight = min(64*max(c.Concurrency, len(c.Routes)+1), defaultMaxInFlight)
	}
	if c.Backoff == nil {
		c.Backoff = Exponential(time.Second, 15*time.Minute, 20)
	}
	c.PollInterval = cmp.Or(c.PollInterval, time.Second)
	c.Lease = cmp.Or(c.Lease, defaultLease)
	c.PublishTimeout = cmp.Or(c.PublishTimeout, 30*time.Second)
	c.ShutdownTimeout = cmp.Or(c.ShutdownTimeout, 10*time.Second)
	c.MaxInFlight = cmp.Or(c.MaxInFlight, defaultMaxInFlight)
	c.MaxInFlightBytes = cmp.Or(c.MaxInFlightBytes, 32<<20)
	c.BatchSize = cmp.Or(c.BatchSize, 500)
	c.SuspectGap = cmp.Or(c.SuspectGap, defaultSuspectGap)
	c.PoisonGap = cmp.Or(c.PoisonGap, c.SuspectGap+2)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}

// Validate checks the settings as [NewRelay] does, but needs no store or transport, so it
// can be called before anything is opened. The error is a [SettingError].
func (c Config) Validate() error {
	if len(c.Subscriptions) > 0 {
		return c.validateSubscriptions()
	}
	c = c.withDefaults(nil)
	if err := c.validate(); err != nil {
		return err
	}
	_, err := newRoutes(nil, c)
	return err
}

func (c Config) validate() error {
	if c.NoCopying {
		return BadSetting("NoCopying", "has no effect without Subscriptions; leave it out")
	}
	return cmp.Or(
		// A bare number is nanoseconds, which is never what was meant.
		atLeast("PollInterval", c.PollInterval, time.Millisecond),
		atLeast("Lease", c.Lease, 100*time.Millisecond),
		atLeast("PublishTimeout", c.PublishTimeout, time.Millisecond),
		atLeast("ShutdownTimeout", c.ShutdownTimeout, time.Millisecond),
		atLeast("Concurrency", c.Concurrency, 0),
		atLeast("Rate", c.Rate, 0),
		atLeast("MaxInFlight", c.MaxInFlight, 1),
		atLeast("MaxInFlightBytes", c.MaxInFlightBytes, 1),
		atLeast("BatchSize", c.BatchSize, 1),
		atLeast("SuspectGap", c.SuspectGap, 1),
		// Otherwise a poison message's batch-mates would be abandoned with it.
		atLeast("PoisonGap", c.PoisonGap, c.SuspectGap+1),
	)
}

func atLeast[T int | float64 | time.Duration](field string, value, least T) error {
	if cmp.Less(value, least) { // Which NaN is too.
		return BadSetting(field, "is %v; use at least %v, or zero for the default", value, least)
	}
	return nil
}
