package cli

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/connect"
)

// relaySettings describe the relay of one outbox.
type relaySettings struct {
	store     connect.StoreSettings
	transport connect.TransportSettings

	lease, poll, publishTimeout time.Duration
	backoffMin, backoffMax      time.Duration
	maxFailures                 int
	skipAbandoned, migrate      bool
}

func (a *app) relayCommand() *cobra.Command {
	var settings relaySettings
	cmd := &cobra.Command{
		Use:   "relay --store URL --transport URL",
		Short: "Deliver an outbox's messages until stopped",
		Long: `Deliver an outbox's messages until stopped. Any number of relays may share an
outbox. A database or broker that is down is retried without end.

SIGTERM or Ctrl-C lets publishes finish and gives back the rest. A second one
ends the relay at once.`,
		Example: "  evtoutbox relay --store postgres://localhost/shop --transport nats://localhost\n" +
			"  evtoutbox relay --store sqlite:shop.db --transport stdout:",
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := settings.validate(); err != nil {
				return err
			}
			return a.relay(cmd.Context(), settings)
		},
	}
	settings.addFlags(flagsOf(cmd))
	return cmd
}

func (s *relaySettings) addFlags(flags *pflag.FlagSet) {
	addStoreFlags(flags, &s.store)
	flags.BoolVar(&s.migrate, "migrate", false, "create or update the outbox first")
	flags.DurationVar(&s.lease, "lease", 30*time.Second, "how long a claim outlives a relay that has died")
	flags.DurationVar(&s.poll, "poll", time.Second, "how often to look for messages without being woken")
	flags.DurationVar(&s.publishTimeout, "publish-timeout", 30*time.Second, "the limit on one attempt")
	flags.DurationVar(&s.backoffMin, "backoff-min", time.Second, "the wait after a first failure; it doubles with each one")
	flags.DurationVar(&s.backoffMax, "backoff-max", 15*time.Minute, "the longest wait after a failure")
	flags.IntVar(&s.maxFailures, "max-failures", 20, "abandon a message after this many failures; outages do not count")
	flags.DurationVar(&s.store.Retention, "retention", 0, "how long to keep a published message (default: delete it at once)")
	flags.BoolVar(&s.skipAbandoned, "skip-abandoned", false, "let a key move on past an abandoned message")
	addSecretFlags(flags, &s.store.WakeURL, "wake-url", "a direct PostgreSQL `URL` for wake-ups, when --store is a pooler")
	flags.BoolVar(&s.store.NoNotify, "no-notify", false, "only poll; with --migrate, also drop PostgreSQL's wake-up trigger")
	addTransportFlags(flags, &s.transport, "the destination's `URL`: "+connect.TransportForms)
	addDestinationFlags(flags, &s.transport)
}

func (s *relaySettings) validate() error {
	return cmp.Or(
		atLeast("--lease", s.lease, 100*time.Millisecond),
		atLeast("--poll", s.poll, time.Millisecond),
		atLeast("--publish-timeout", s.publishTimeout, time.Millisecond),
		atLeast("--backoff-min", s.backoffMin, time.Millisecond),
		atLeast("--backoff-max", s.backoffMax, s.backoffMin),
		atLeast("--max-failures", s.maxFailures, 1),
		atLeast("--retention", s.store.Retention, 0),
	)
}

func atLeast[T int | time.Duration](flag string, value, least T) error {
	if value < least {
		return connect.Misuse("%s is %v; give at least %v", flag, value, least)
	}
	return nil
}

// relay runs until the context ends, which is not an error.
func (a *app) relay(ctx context.Context, settings relaySettings) error {
	// The transport comes first, so that a mistake in it leaves the store untouched.
	transport, err := a.connect.OpenTransport(settings.transport)
	if err != nil {
		return err
	}
	defer transport.Close()

	access := connect.Tune
	if settings.migrate {
		access = connect.Create
	}
	var store *connect.Store
	err = a.waitForStore(ctx, func() (err error) {
		store, err = a.connect.OpenStore(settings.store, access)
		return err
	})
	if store == nil {
		return err
	}
	defer store.Close()
	if settings.migrate {
		if err := a.waitForStore(ctx, func() error { return store.Outbox.Migrate(ctx) }); err != nil || ctx.Err() != nil {
			return err
		}
	}

	relay, err := evtoutbox.NewRelay(store.Outbox, transport, evtoutbox.Config{
		Backoff:        evtoutbox.Exponential(settings.backoffMin, settings.backoffMax, settings.maxFailures),
		SkipAbandoned:  settings.skipAbandoned,
		PollInterval:   settings.poll,
		PollOnly:       settings.store.NoNotify,
		Lease:          settings.lease,
		PublishTimeout: settings.publishTimeout,
		Logger:         a.log,
	})
	if err != nil {
		return err
	}
	a.log.InfoContext(ctx, "relay starting", "store", store.Name, "table", settings.store.Table, "transport", transport.Name, "version", version())
	return a.runUntilStopped(ctx, relay, transport.Broken)
}

func (a *app) runUntilStopped(ctx context.Context, relay *evtoutbox.Relay, broken <-chan error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- relay.Run(ctx) }()
	var err error
	select {
	case err = <-ended:
	case err = <-broken:
		stop()
		<-ended
	case <-ctx.Done():
		a.log.InfoContext(ctx, "relay stopping; a second signal ends it at once")
		err = <-ended
	}
	if err == nil {
		a.log.InfoContext(ctx, "relay stopped")
	}
	return err
}

// waitForStore repeats try until it succeeds, shows a mistake, or the context
// ends. Only the mistake is an error.
func (a *app) waitForStore(ctx context.Context, try func() error) error {
	const longestPause, quietPeriod = 3 * time.Second, 10 * time.Second
	var lastLogged time.Time
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, longestPause) {
		err := try()
		switch {
		case err == nil || errors.Is(err, evtoutbox.ErrSetup) || errors.Is(err, connect.ErrMisuse):
			return err
		case ctx.Err() == nil && time.Since(lastLogged) > quietPeriod:
			a.log.WarnContext(ctx, "waiting for the store", "error", evtoutbox.CleanErrorText(err.Error()))
			lastLogged = time.Now()
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
	}
}
