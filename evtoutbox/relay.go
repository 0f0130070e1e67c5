package evtoutbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/internal/sleep"
)

// Relay moves messages from a store to transports. Its methods are safe for
// concurrent use.
type Relay struct {
	store  Store
	config Config
	routes []*route

	room     *room
	slots    *slots
	breakers *breakers
	bell     *bell
	report   *reporter
	// claims goes by those that were answered, and so tells a slow store from a silent one.
	claims patience

	running      atomic.Bool
	storeChecked atomic.Bool
	// recovered says that claims were freed, so there may be new suspects.
	recovered atomic.Bool
}

// NewRelay returns a relay that publishes the store's messages to the transport.
// The transport may be nil if the config has routes; a message that matches none
// then fails, and is retried and abandoned like any other. Errors wrap
// [ErrSetup].
func NewRelay(store Store, transport Transport, cfg Config) (*Relay, error) {
	if store == nil {
		return nil, fmt.Errorf("%w: the store is nil", ErrSetup)
	}
	cfg = cfg.withDefaults(store)
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	routes, err := newRoutes(transport, cfg)
	if err != nil {
		return nil, err
	}
	return &Relay{
		store:    store,
		config:   cfg,
		routes:   routes,
		room:     newRoom(routes, cfg),
		slots:    newSlots(cfg.Concurrency, routes),
		breakers: newBreakers(),
		bell:     newBell(),
		report:   newReporter(cfg),
	}, nil
}

// Run delivers messages until the context ends. It then stops claiming, lets
// publishes finish for [Config.ShutdownTimeout], stores their outcomes, gives
// back the rest and returns nil.
//
// A database or broker that is down is logged and retried without end. Run
// returns an error, which wraps [ErrSetup], only for a mistake in set-up that it
// finds at start, or for a client that is closed or otherwise [ClientUnusable].
// A relay has one Run at a time, and can be run again after it.
func (r *Relay) Run(ctx context.Context) error {
	if !r.running.CompareAndSwap(false, true) {
		return fmt.Errorf("%w: this relay is already running; make another with NewRelay", ErrSetup)
	}
	defer r.running.Store(false)
	if err := r.awaitStore(ctx); err != nil || ctx.Err() != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	life, end := newLifetime(ctx, r.config.ShutdownTimeout, settleGrace)
	defer end()
	var fault atomic.Pointer[error]
	life.patient = true
	life.abort = func(err error) {
		// Once the caller has asked for a stop, a closed client is no news.
		if ctx.Err() == nil {
			fault.CompareAndSwap(nil, &err)
			stop()
		}
	}

	// A destination that hangs must not delay the others, so delivery does not
	// wait for these checks.
	var workers sync.WaitGroup
	for _, route := range r.routes {
		workers.Go(func() {
			if err := r.checkTransport(ctx, route); errors.Is(err, ErrSetup) {
				life.abort(err)
				life.cutOff() // Publishes to that destination may never finish.
			}
			r.logWarnings(ctx, route.Transport)
		})
	}
	workers.Go(func() { r.logWarnings(ctx, r.store) })
	workers.Go(func() { r.keepListening(ctx) })
	workers.Go(func() { r.keepRecovering(ctx) })
	workers.Go(func() { r.keepPurging(ctx) })
	r.keepClaiming(life, &workers)
	workers.Wait()

	if err := fault.Load(); err != nil {
		return *err
	}
	return nil
}

// Wake makes a running relay look for messages now. Stores that can listen do
// this by themselves; with any other, call it after a commit. It never blocks.
func (r *Relay) Wake() {
	r.bell.ring()
}

// Outages returns the outages that are open, the oldest first. While there is none,
// whatever is due can go, so a readiness probe needs nothing else. It asks no server.
func (r *Relay) Outages() []Outage {
	r.breakers.mu.Lock()
	defer r.breakers.mu.Unlock()
	var open []Outage
	for _, b := range r.breakers.topics {
		open = append(open, b.Outage)
	}
	return open
}

// keepClaiming is the head of the pipeline. It claims whenever there is room, and
// each batch goes on in a goroutine of its own.
func (r *Relay) keepClaiming(life lifetime, flights *sync.WaitGroup) {
	launch := func(f *flight) { flights.Go(f.finish) }
	suspects := suspectSchedule{poll: r.config.PollInterval}
	stragglers := newStragglers(flights)
	var (
		lastClaim time.Time
		keys      keyShortage
	)
	for failures := 0; life.claiming.Err() == nil; {
		r.bell.answer()
		if began := time.Now(); suspects.due(began, r.recovered.Swap(false)) {
			yield, err := stragglers.await(r.claims.limit(), func() (claimYield, error) { return r.peekAtSuspects(life) })
			found := yield != emptyClaim
			if found {
				_, err = r.trySuspects(life, suspectTurn)
			}
			r.report.trouble(life.claiming, "could not try suspect messages", err)
			suspects.turnEnded(began, time.Now(), found)
		}

		held := r.room.held()
		plans, cramped := r.room.plan(time.Since(lastClaim) >= patienceForRoom)
		if len(plans) > 0 {
			lastClaim = time.Now()
		}
		yield, err := stragglers.await(r.claims.limit(), func() (claimYield, error) { return r.claimAll(life, plans, launch) })
		if err != nil {
			// Wake-ups must not turn a failing database into a busy loop.
			r.report.trouble(life.claiming, "could not claim messages", err)
			if !errors.Is(err, errOverdue) {
				sleep.For(life.claiming, retryPause(failures))
				failures++
			}
			continue
		}
		failures = 0
		if len(plans) > 0 {
			keys.note(held, yield, lastClaim)
		}

		pause := min(r.config.PollInterval, time.Until(suspects.next))
		switch {
		case yield == fullClaim && !keys.likely(r.room.held(), time.Now()):
			continue
		case yield != emptyClaim || cramped:
			pause = min(pause, patienceForRoom)
		}
		r.bell.wait(life.claiming, pause)
	}
}

// patienceForRoom is how long the relay holds out for room for a whole batch,
// which is much cheaper than several small ones.
const patienceForRoom = 50 * time.Millisecond
