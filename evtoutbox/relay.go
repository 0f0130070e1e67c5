package evtoutbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

// Relay moves messages from a store to transports. It owns all retries. Its methods are
// safe for concurrent use, and any number of relays can share a store.
//
// A message that fails holds up only its own key. When three keys of a topic are
// [Unavailable] with no other answer in between, the relay pauses the topic, and when three
// topics are, it pauses their route. It then probes with one message at a time, at most
// three seconds apart, and resumes at the first answer that is not "unavailable". A flood
// of unavailable keys with few healthy ones among them looks like an outage. An endpoint
// avoids that by answering those keys with [RetryAfter] or a plain error.
//
// A silent connection to the database looks like a slow database. After two seconds without
// an answer, or twice the duration of the last claim if that is longer, the relay tries
// another connection. No call gets more than ten seconds, so one message must cross the
// link in that time.
type Relay struct {
	store  Store
	config Config

	// There is one engine. With subscriptions there is one for each, after the one that
	// copies.
	engines []*engine
	running atomic.Bool
}

// NewRelay returns a relay that publishes the store's messages to the transport. It
// contacts no server, and the relay never closes the store's pool or the transport's
// client. Errors wrap [ErrSetup].
//
// The transport may be nil if the config has routes. A message that matches no route then
// fails, and is retried and abandoned like any other. The transport must be nil if the
// config has subscriptions.
func NewRelay(store Store, transport Transport, cfg Config) (*Relay, error) {
	switch {
	case store == nil:
		return nil, errNilStore
	case len(cfg.Subscriptions) > 0 && transport != nil:
		return nil, BadSetting("Subscriptions", `cannot be combined with a transport; make the transport a subscription to "*"`)
	case len(cfg.Subscriptions) > 0:
		return newSubscribedRelay(store, cfg)
	}
	cfg.Subscriptions = nil
	e, err := newEngine(store, transport, cfg)
	if err != nil {
		return nil, err
	}
	return &Relay{store: store, config: cfg, engines: []*engine{e}}, nil
}

var errNilStore = fmt.Errorf("%w: the store is nil", ErrSetup)

// Run delivers messages until the context ends. It then starts no new publish, waits up to
// [Config.ShutdownTimeout] for those in flight, stores their outcomes, releases the
// remaining messages and returns nil. Keep the database pool and the broker's client open
// until then. [RunAll] runs a relay beside the rest of a service.
//
// When a database or broker is down, Run logs that and keeps retrying. It returns an error,
// which wraps [ErrSetup], only for a mistake in set-up that it finds at start, or for a
// client that is closed or otherwise [ClientUnusable]. Calls of Run on one relay must not
// overlap.
func (r *Relay) Run(ctx context.Context) (err error) {
	if !r.running.CompareAndSwap(false, true) {
		return fmt.Errorf("%w: this relay is already running; make another with NewRelay", ErrSetup)
	}
	defer r.running.Store(false)
	stopHeartbeat := r.startHeartbeat(ctx)
	defer func() { stopHeartbeat(err) }()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	return together(r.engines, func(e *engine) error {
		defer stop()
		return e.run(ctx)
	})
}

// Wake makes a running relay look for messages now, and returns at once. Call it after a
// commit if the store is not a [Listener].
func (r *Relay) Wake() {
	for _, e := range r.engines {
		e.wake()
	}
}

// Outages returns the open outages, the oldest first. It contacts no server. An empty
// result means that due messages can be delivered, so a readiness probe needs nothing else.
func (r *Relay) Outages() (open []Outage) {
	for _, e := range r.engines {
		open = append(open, e.outages()...)
	}
	slices.SortStableFunc(open, func(a, b Outage) int { return a.Began.Compare(b.Began) })
	return open
}

// inTurn runs work on the engine that copies, if there is one, and then on the others.
func (r *Relay) inTurn(work func(*engine) error) error {
	if r.engines[0].copier == nil {
		return together(r.engines, work)
	}
	if err := work(r.engines[0]); err != nil {
		return err
	}
	return together(r.engines[1:], work)
}

// together runs the engines side by side, so that none waits for another's destination.
func together(engines []*engine, work func(*engine) error) error {
	if len(engines) == 1 && engines[0].subscription == "" {
		return work(engines[0])
	}
	errs := make([]error, len(engines))
	var running sync.WaitGroup
	for i, e := range engines {
		running.Go(func() {
			if errs[i] = work(e); errs[i] != nil && e.subscription != "" {
				errs[i] = fmt.Errorf("subscription %s: %w", e.subscription, errs[i])
			}
		})
	}
	running.Wait()
	return errors.Join(errs...)
}
