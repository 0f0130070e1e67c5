package evtoutbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/evtoutbox/outbox/internal/bridge"
	"github.com/evtoutbox/outbox/internal/identity"
	"github.com/evtoutbox/outbox/internal/schedule"
)

// The time from one save of a relay's record to the next.
const (
	idleReport   = 15 * time.Second // Nothing has changed.
	busyReport   = 5 * time.Second  // The relay is publishing, or the last save failed.
	urgentReport = 2 * time.Second  // An outage has begun or ended.
)

// finalSaveTimeout is how long a stop may wait for the record to be saved.
const finalSaveTimeout = time.Second

// heartbeat saves a relay's record in its store at intervals.
type heartbeat struct {
	registry RelayRegistry
	report   *reporter
	changed  chan struct{}
	stop     func()
	stopped  chan struct{}

	// Only keepRecord sets these.
	amend  func(*RelayRecord)
	ending <-chan struct{}

	// joined is true while new engines have not yet been given their shares of the rates.
	joined atomic.Bool

	mu      sync.Mutex
	engines []*engine
	fault   error // The error that stopped the relay.

	// Only run uses these.
	last      RelayRecord
	saveError error
	warned    bool
}

type heartbeatKey struct{}

func init() { bridge.KeepRecord = keepRecord }

// keepRecord is for the binary, which starts and stops several relays on one outbox and shows
// them as one. It calls work and returns its error. Until then, the relays that run under work's
// context share one record, which is saved even while none of them runs.
//
// Amend may change the record before each save. The first save is when a relay starts or work
// calls changed, and a later call of changed brings the next save forward.
func keepRecord(ctx context.Context, registry RelayRegistry, log *slog.Logger, amend func(*RelayRecord), work func(ctx context.Context, changed func()) error) (err error) {
	h := newHeartbeat(registry, Config{Logger: log}.withDefaults(nil))
	h.amend, h.ending = amend, ctx.Done()
	h.start(ctx)
	defer func() { h.end(err) }()
	return work(context.WithValue(ctx, heartbeatKey{}, h), h.hurry)
}

// startHeartbeat saves the relay's record until stop is called with the error of Run.
func (r *Relay) startHeartbeat(ctx context.Context) (stop func(fault error)) {
	if h, ok := ctx.Value(heartbeatKey{}).(*heartbeat); ok {
		h.add(r.engines)
		return func(error) { h.remove(r.engines) }
	}
	registry, ok := As[RelayRegistry](r.store)
	if !ok {
		return func(error) {}
	}
	h := newHeartbeat(registry, r.config.withDefaults(nil))
	h.add(r.engines)
	h.start(ctx)
	return h.end
}

func newHeartbeat(registry RelayRegistry, cfg Config) *heartbeat {
	return &heartbeat{
		registry: registry, report: newReporter(cfg), changed: make(chan struct{}, 1), stopped: make(chan struct{}),
		last: RelayRecord{ID: uuid.NewString(), Name: cmp.Or(cfg.Name, identity.Process()), Version: identity.Version(), Started: time.Now()},
	}
}

func (h *heartbeat) add(engines []*engine) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, e := range engines {
		e.heartbeat.Store(h)
	}
	if h.isShared() {
		h.joined.Store(true)
		h.hurry()
	}
	h.engines = append(h.engines, engines...)
}

// isShared reports whether keepRecord made the heartbeat.
func (h *heartbeat) isShared() bool { return h.amend != nil }

// remove leaves the engines in during a shutdown, so that the final record still has their routes.
func (h *heartbeat) remove(engines []*engine) {
	h.mu.Lock()
	defer h.mu.Unlock()
	select {
	case <-h.ending:
	default:
		h.engines = slices.DeleteFunc(slices.Clone(h.engines), func(e *engine) bool { return slices.Contains(engines, e) })
		h.hurry()
	}
}

func (h *heartbeat) members() (_ []*engine, fault error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.engines, h.fault
}

// hurry brings the next save forward. It does nothing on a nil heartbeat.
func (h *heartbeat) hurry() {
	if h != nil {
		select {
		case h.changed <- struct{}{}:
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
	// Let a save in progress finish: one that was cut off might still overwrite the final record.
	ctx, end := outlive(running, finalSaveTimeout)
	defer end()
	if h.isShared() {
		select {
		case <-h.changed:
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
		case <-h.changed:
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

// save returns the time until the next save.
func (h *heartbeat) save(ctx context.Context, stopped bool) time.Duration {
	engines, fault := h.members()
	record := nextRecord(h.last, engines, time.Now())
	if record.Stopped = stopped; stopped && fault != nil {
		record.Error = errorText(fault)
	}
	if h.isShared() {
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

	// Any other error affects claims too, which log it.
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
