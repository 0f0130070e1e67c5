package evtoutbox

import (
	"cmp"
	"log/slog"
	"time"
)

// Config tunes a [Relay]. The zero value is ready to use.
type Config struct {
	// Name is what operators see this relay as. The default is the host's name and the process's ID.
	Name string

	// Routes send topics to transports. A message takes the first route that
	// matches, and otherwise the transport given to [NewRelay].
	Routes []Route

	// Subscriptions, by name, each get their own copy of every message that matches, and
	// have their own order, retries and outages. They take the place of Routes, and the
	// settings below then hold for each. [Relay.Subscribe] stores them.
	Subscriptions map[string]Route

	// NoCopying has the relay only deliver its subscriptions' copies, and leaves
	// making them to others. See [NewCopier].
	NoCopying bool

	// Group has the relay share its room in flight with others in this process.
	Group *RelayGroup

	// Backoff is the retry schedule. See [Exponential] for the default.
	Backoff Backoff

	// SkipAbandoned lets a key move on past a message that is abandoned. By
	// default the key waits until someone retries or discards that message.
	SkipAbandoned bool

	// PollInterval is how often an idle relay looks for messages. The default is
	// one second.
	PollInterval time.Duration

	// PollOnly stops the relay from listening for the store's wake-ups.
	PollOnly bool

	// Lease is how long a claim outlives its relay. A live relay renews it, so
	// it need not cover a publish. The default is 30 seconds.
	Lease time.Duration

	// PublishTimeout bounds one attempt. The default is 30 seconds.
	PublishTimeout time.Duration

	// ShutdownTimeout is how long publishes may go on after the context of Run
	// or PublishOnce ends. Storing their outcomes may take five seconds more.
	// The default is ten seconds.
	ShutdownTimeout time.Duration

	// Concurrency is the most publishes at once, on all routes together. By default
	// only MaxInFlight limits them, or the store if it is a [Limiter]. See also
	// [Route.Concurrency].
	Concurrency int

	// Rate is the most publishes that begin in a second, on each route. The live relays
	// that have the route take equal parts of it, if the store is a [RelayRegistry].
	// Publishes are evenly spaced, and may be fewer than one a second. Waiting for a turn
	// is not part of an attempt. The default is no limit.
	Rate float64

	// MaxInFlight is the most messages that the relay holds at once. The default is
	// 2,000, or 64 for each concurrent publish or route if that is less.
	MaxInFlight int

	// MaxInFlightBytes is the most bytes that it holds, give or take one message
	// for each route. The default is 32 MiB.
	MaxInFlightBytes int

	// BatchSize is the most messages in one claim, which takes fewer if the destination
	// or the link to the store is slow. The default is 500.
	BatchSize int

	// SuspectGap is the [Attempts.Gap] from which a message is suspected of
	// killing relays. It is then tried in a small group, and after one more crash
	// with nothing else in flight. The default is 2.
	SuspectGap int

	// PoisonGap is the gap at which a suspect is abandoned, unsent. It must be
	// above SuspectGap, and by default is two above.
	PoisonGap int

	// Hooks are told what happens.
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
		// What waits here is kept from other relays, and shares the blame for a crash.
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

// Validate reports what [NewRelay] would refuse whatever its store and transports, so
// settings can be judged before anything is opened. The error is a [SettingError].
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
		return BadSetting("NoCopying", "means nothing without Subscriptions; leave it out")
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
