package evtoutbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/evtoutbox/outbox/internal/identity"
	"github.com/evtoutbox/outbox/internal/schedule"
)

// A relay saves its record this long after the last time, if it
const (
	idleReport   = 15 * time.Second // has nothing new to say,
	busyReport   = 5 * time.Second  // is publishing, or could not save it,
	urgentReport = 2 * time.Second  // or has found an outage or its end.

	// farewellGrace is what a stop may spend on the record.
	farewellGrace = time.Second
)

// heartbeat keeps the record of the relays that one process runs on one store.
type heartbeat struct {
	registry RelayRegistry
	report   *reporter
	news     chan struct{}
	stop     func()
	stopped  chan struct{}

	// These are set by KeepRecord.
	amend  func(*RelayRecord)
	ending <-chan struct{}

	// joined says that some engines have yet to be given their shares of the rates.
	joined atomic.Bool

	mu      sync.Mutex
	engines []*engine
	fault   error // What stopped the last relay.

	// Only run uses these.
	last      RelayRecord
	saveError error
	warned    bool
}

// heartbeats has a group's, by their stores.
type heartbeats struct {
	mu      sync.Mutex
	running map[RelayRegistry]*heartbeat
}

type heartbeatKey struct{}

// KeepRecord is for a program that starts and stops its own relays on one outbox. It calls work, and
// until that returns keeps one record for all the relays that run under work's context, also while
// there is none. It returns work's error, which the last record gives as what stopped the relay.
//
// Each record goes through amend, which may add to it or mask its errors. The first is saved when a
// relay starts or work calls changed, and any later call brings the next one forward.
func KeepRecord(ctx context.Context, registry RelayRegistry, log *slog.Logger, amend func(*RelayRecord), work func(ctx context.Context, changed func()) error) (err error) {
	h := newHeartbeat(registry, Config{Logger: log}.withDefaults(nil))
	h.amend, h.ending = amend, ctx.Done()
	if amend == nil {
		h.amend = func(*RelayRecord) {}
	}
	h.start(ctx)
	defer func() { h.end(err) }()
	return work(context.WithValue(ctx, heartbeatKey{}, h), h.hurry)
}

// announce keeps the relay's record until leave is called, with what stopped the relay.
func (r *Relay) announce(ctx context.Context) (leave func(fault error)) {
	if h, ok := ctx.Value(heartbeatKey{}).(*heartbeat); ok {
		h.add(r.engines)
		return func(error) { h.remove(r.engines) }
	}
	registry, ok := As[RelayRegistry](r.store)
	if !ok {
		return func(error) {}
	}
	all, key := new(heartbeats), RelayRegistry(nil)
	if group := r.config.Group; group != nil && reflect.ValueOf(registry).Comparable() {
		all, key = &group.heartbeats, registry
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.running == nil {
		all.running = map[RelayRegistry]*heartbeat{}
	}
	h := all.running[key]
	if h == nil {
		h = newHeartbeat(registry, r.config.withDefaults(nil))
		all.running[key] = h
		defer h.start(ctx)
	}
	h.add(r.engines)
	return func(fault error) {
		all.mu.Lock()
		last := h.remove(r.engines)
		if last {
			delete(all.running, key)
		}
		all.mu.Unlock()
		if last {
			h.end(fault)
		}
	}
}

func newHeartbeat(registry RelayRegistry, cfg Config) *heartbeat {
	return &heartbeat{
		registry: registry, report: newReporter(cfg), news: make(chan struct{}, 1), stopped: make(chan struct{}),
		last: RelayRecord{ID: uuid.NewString(), Name: cmp.Or(cfg.Name, identity.Process()), Version: identity.Version(), Started: time.Now()},
	}
}

func (h *heartbeat) add(engines []*engine) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, e := range engines {
		e.heartbeat.Store(h)
	}
	if len(h.engines) > 0 || h.isKept() {
		h.joined.Store(true)
		h.hurry()
	}
	h.engines = append(h.engines, engines...)
}

// isKept says that the record outlasts its relays.
func (h *heartbeat) isKept() bool { return h.amend != nil }

// remove leaves the last engines in, so that the last record still has their routes.
func (h *heartbeat) remove(engines []*engine) (last bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	select {
	case <-h.ending:
		return true
	default:
	}
	if !h.isKept() && len(h.engines) == len(engines) {
		return true
	}
	h.engines = slices.DeleteFunc(slices.Clone(h.engines), func(e *engine) bool { return slices.Contains(engines, e) })
	h.hurry()
	return false
}

func (h *heartbeat) members() (_ []*engine, fault error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.engines, h.fault
}

// hurry brings the next report forward. It takes a nil heartbeat for none.
func (h *heartbeat) hurry() {
	if h != nil {
		select {
		case h.news <- struct{}{}:
		default:
		}
	}
}

func (h *heartbeat) start(ctx context.Context) {
	ctx, h.stop = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(h.stopped)
		h.run(ctx)
	}()
}

// end saves the last record.
func (h *heartbeat) end(fault error) {
	h.mu.Lock()
	h.fault = fault
	h.mu.Unlock()
	h.stop()
	<-h.stopped
}

func (h *heartbeat) run(running context.Context) {
	// A save that was cut off might land after the farewell.
	ctx, end := outlive(running, farewellGrace)
	defer end()
	if h.isKept() {
		select {
		case <-h.news:
		case <-running.Done():
		}
	}
	for running.Err() == nil {
		pause := h.save(ctx, false)
		h.await(running, pause)
	}
	if _, fault := h.members(); h.saveError == nil || fault != nil {
		h.save(ctx, true)
	}
}

// await returns when the next report is due. Meanwhile it keeps the shares of any rate limits current.
func (h *heartbeat) await(ctx context.Context, pause time.Duration) {
	began := time.Now()
	due := time.NewTimer(pause)
	defer due.Stop()
	for recount := h.shareRates(ctx, true); ; {
		select {
		case <-h.news:
			if due.Reset(urgentReport - time.Since(began)); h.joined.Swap(false) {
				recount = h.shareRates(ctx, true)
			}
		case <-recount:
			recount = h.shareRates(ctx, false)
		case <-due.C:
			return
		case <-ctx.Done():
			return
		}
	}
}

// save returns the pause until the next time.
func (h *heartbeat) save(ctx context.Context, stopped bool) time.Duration {
	engines, fault := h.members()
	record := nextRecord(h.last, engines, time.Now())
	if record.Stopped = stopped; stopped && fault != nil {
		record.Error = errorText(fault)
	}
	if h.isKept() {
		h.amend(&record)
	}
	record.trimOutages()
	text, err := json.Marshal(record)
	if err == nil {
		saving, cancel := context.WithTimeout(ctx, schedule.StoreTimeout)
		err = h.registry.SaveRelay(saving, record.ID, text, relayMemory)
		cancel()
	}
	h.last, h.saveError = record, err

	// Any other error is the store's, and is logged by the claims that meet it.
	refused := errors.Is(err, ErrSetup)
	if refused && !stopped && !h.warned && slices.ContainsFunc(engines, func(e *engine) bool { return e.storeChecked.Load() }) {
		h.warned = true
		h.report.unrecorded(ctx, err)
	}
	switch {
	case refused && h.warned:
		return idleReport
	case err != nil || slices.ContainsFunc(record.Routes, func(r RouteRecord) bool { return r.PerSecond > 0 }):
		return busyReport
	}
	return idleReport
}
