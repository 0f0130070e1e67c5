package evtoutbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

// Relay moves messages from a store to transports. Its methods are safe for
// concurrent use.
type Relay struct {
	store  Store
	config Config

	// There is one engine, or one for each subscription, after any that copies.
	engines []*engine
	running atomic.Bool
}

// NewRelay returns a relay that publishes the store's messages to the transport.
// The transport may be nil if the config has routes; a message that matches none
// then fails, and is retried and abandoned like any other. It must be nil if the config
// has subscriptions. Errors wrap [ErrSetup].
func NewRelay(store Store, transport Transport, cfg Config) (*Relay, error) {
	switch {
	case store == nil:
		return nil, errNilStore
	case len(cfg.Subscriptions) > 0 && transport != nil:
		return nil, BadSetting("Subscriptions", `cannot stand beside a transport; make that a subscription to "*"`)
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

// Run delivers messages until the context ends. It then begins nothing new, lets
// publishes finish for [Config.ShutdownTimeout], stores their outcomes, gives
// back the rest and returns nil.
//
// A database or broker that is down is logged and retried without end. Run
// returns an error, which wraps [ErrSetup], only for a mistake in set-up that it
// finds at start, or for a client that is closed or otherwise [ClientUnusable].
// A relay has one Run at a time, and can be run again after it.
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

// Wake makes a running relay look for messages now. Stores that can listen do
// this by themselves; with any other, call it after a commit. It waits for nothing.
func (r *Relay) Wake() {
	for _, e := range r.engines {
		e.wake()
	}
}

// Outages returns the outages that are open, the oldest first. While there is none,
// whatever is due can go, so a readiness probe needs nothing else. It asks no server.
func (r *Relay) Outages() (open []Outage) {
	for _, e := range r.engines {
		open = append(open, e.outages()...)
	}
	slices.SortStableFunc(open, func(a, b Outage) int { return a.Began.Compare(b.Began) })
	return open
}

// inTurn has any copying done first, and then the deliveries.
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
