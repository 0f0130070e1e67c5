package evtoutbox

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/internal/schedule"
)

// engine delivers from one store: an outbox, an inbox or a subscription's queue.
type engine struct {
	store  Store
	config Config
	routes []*route
	report *reporter

	// subscription is set if the store is a queue, and copier if its messages are only copied.
	subscription string
	copier       *copier

	// checkSubscriptions compares what the relay was given with what is stored.
	checkSubscriptions func(context.Context) error
	storeChecked       atomic.Bool

	idlePause idlePause
	heartbeat atomic.Pointer[heartbeat] // Nil unless the relay keeps a record.

	// mu guards the scheduler, which makes every decision, and the fields below it.
	mu        sync.Mutex
	scheduler *schedule.Scheduler
	timer     *time.Timer
	timerAt   time.Time
	// holding is the load in flight that was last reported to the group.
	holding schedule.Load
	// life and workers belong to the latest Run.
	life    lifetime
	workers *sync.WaitGroup
}

func newEngine(store Store, transport Transport, cfg Config) (*engine, error) {
	cfg = cfg.withDefaults(store)
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	routes, err := newRoutes(transport, cfg)
	if err != nil {
		return nil, err
	}
	if err := checkTransports(routes); err != nil {
		return nil, err
	}
	scheduler := schedule.New(schedule.Config{
		Routes:    routeLimits(routes, cfg),
		BatchSize: cfg.BatchSize, MaxInFlight: cfg.MaxInFlight, MaxInFlightBytes: cfg.MaxInFlightBytes,
		SuspectGap: cfg.SuspectGap, PoisonGap: cfg.PoisonGap,
		PollInterval: cfg.PollInterval, Lease: cfg.Lease, PublishTimeout: cfg.PublishTimeout,
		Overdue: overdueResult(store),
	})
	e := &engine{store: store, config: cfg, routes: routes, scheduler: scheduler}
	if queue, ok := As[Queue](store); ok {
		e.subscription = queue.Subscription()
		cfg.Logger = cfg.Logger.With("subscription", e.subscription)
	}
	e.report, e.checkSubscriptions = newReporter(cfg), e.refuseSubscriptions
	return e, nil
}

func (r *engine) run(ctx context.Context) error {
	defer r.config.Group.join()()
	defer r.report.awaitOutages()
	defer r.endOutages()
	if err := r.awaitStore(ctx); err != nil || ctx.Err() != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	life, end := newLifetime(ctx, r.config.ShutdownTimeout, settleGrace)
	defer end()
	var fault atomic.Pointer[error]
	life.retryForever = true
	life.abort = func(err error) {
		// After the caller has asked for a stop, a closed client is expected and is not reported.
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
	workers.Go(func() { r.keepCheckingPendingRetries(ctx) })
	r.tell(func(now time.Time) {
		r.life, r.workers = life, &workers
		r.scheduler.Start(now)
	})
	<-ctx.Done()
	r.tell(func(time.Time) { r.scheduler.Stop() })
	workers.Wait()

	if err := fault.Load(); err != nil {
		return *err
	}
	return nil
}

func (r *engine) wake() {
	r.idlePause.end()
	r.tell(r.scheduler.Wake)
}

func (r *engine) outages() (open []Outage) {
	r.tell(func(time.Time) {}) // With no Run, nothing else tells the scheduler the time.
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, outage := range r.scheduler.Outages() {
		open = append(open, r.describe(outage))
	}
	return open
}

// tell gives the scheduler an event, and carries out its commands.
func (r *engine) tell(event func(now time.Time)) {
	if first := r.step(event); first != nil {
		go r.publish(first)
	}
}

// step is like tell, but returns the first message to publish, so that the caller can reuse its
// goroutine.
func (r *engine) step(event func(now time.Time)) (first *trackedMessage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	event(now)
	commands := r.stepInGroup(now)
	for _, plan := range commands.Claim {
		b := r.newBatch(r.life, plan)
		r.workers.Go(func() {
			if err := b.claim(nil); err != nil {
				r.report.trouble(b.life.claiming, "could not claim messages", err)
			} else {
				b.finish()
			}
		})
	}
	for i, m := range commands.Publish {
		if i == 0 {
			first = tracked(m)
		} else {
			go r.publish(tracked(m))
		}
	}
	for _, plan := range commands.Settle {
		plan.Ref.(*activeBatch).notify() //nolint:forcetypeassert // newBatch set it.
	}
	for _, outage := range commands.Outages {
		r.report.queueOutage(r.life.settling, r.describe(outage))
		r.heartbeat.Load().hurry()
	}
	r.setTimer(commands.WakeAt, now)
	return first
}

// setTimer keeps the timer if it is set for an earlier time, since an extra step costs less than a
// reset.
func (r *engine) setTimer(at, now time.Time) {
	if at.IsZero() || r.timerAt.After(now) && !at.Before(r.timerAt) {
		return
	}
	if r.timerAt = at; r.timer == nil {
		r.timer = time.AfterFunc(at.Sub(now), func() { r.tell(func(time.Time) {}) })
	} else {
		r.timer.Reset(at.Sub(now))
	}
}

func (r *engine) describe(o schedule.Outage) Outage {
	outage := Outage{Scope: OutageOfStore, Subscription: r.subscription, Err: o.Err, Error: errorText(o.Err), Began: o.Began, Ended: o.Ended}
	if o.Route != schedule.TheStore {
		outage.Scope, outage.Route, outage.Topic = OutageOfTopic, r.routes[o.Route].Topic, o.Topic
		if o.Topic == "" {
			outage.Scope, outage.Topic = OutageOfRoute, outage.Route
		}
	}
	return outage
}
