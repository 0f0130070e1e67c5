package evtoutbox

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// flight is one batch on its way through the relay. A goroutine for each run
// publishes (this file), and one more stores the outcomes (settle.go).
type flight struct {
	relay *Relay
	life  lifetime
	batch Batch

	// publishing ends with the lifetime's, or when the claim is lost.
	publishing     context.Context
	stopPublishing context.CancelFunc
	deadline       atomic.Pointer[deadline]

	unstarted []*parcel
	size      int
	// alone marks a suspect's flight, which is the one that isolation is for.
	alone        bool
	whenFinished func()
	// onSettled, if set, is told of each message as the relay lets go of it.
	onSettled func(*parcel)

	changed signal

	mu       sync.Mutex
	runs     map[*run]bool
	outcomes []*parcel // not stored yet
	leasedAt time.Time

	settlement
}

// parcel is a claimed message, and what became of it.
type parcel struct {
	ClaimedMessage

	route    *route
	size     int
	admitted bool // It takes up room.

	fate    fate
	failure *Failure
	tried   bool
	err     error // The transport's.
	stored  bool
}

type fate int

const (
	toRelease fate = iota
	toAck
	toFail
)

// run is the messages of one key, which go one after the other, or one message
// that has no place in a line. The flight's lock guards it.
type run struct {
	waiting []*parcel
	began   time.Time

	current      *parcel
	currentSince time.Time
	probe        bool
}

func newFlight(relay *Relay, life lifetime, batch Batch, leasedAt time.Time) *flight {
	msgs := batch.Messages()
	f := &flight{
		relay: relay, life: life, batch: batch, leasedAt: leasedAt,
		unstarted: make([]*parcel, len(msgs)), size: len(msgs), changed: newSignal(),
	}
	f.publishing, f.stopPublishing = context.WithCancel(context.WithValue(life.publishing, reporterKey{}, relay.report))
	for i, msg := range msgs {
		f.unstarted[i] = &parcel{ClaimedMessage: msg, route: findRoute(relay.routes, msg.Topic), size: msg.Size()}
		msgs[i].Payload, msgs[i].Headers = nil, nil
	}
	relay.room.remember(f.size)
	return f
}

// start takes room for the messages, and begins to publish them.
func (f *flight) start() {
	f.mu.Lock()
	defer f.mu.Unlock()
	runs := f.formRuns()
	if f.relay.breakers.anyOpen() {
		// The first to ask becomes the probe: let that be the least tried.
		slices.SortStableFunc(runs, func(a, b *run) int {
			return cmp.Compare(a.waiting[0].Attempts.Finished, b.waiting[0].Attempts.Finished)
		})
	}
	f.runs = make(map[*run]bool, len(runs))
	for _, r := range runs {
		f.runs[r] = true
		if p := f.advance(r, r.began); p != nil {
			go f.publishRun(r, p)
		}
	}
}

func (f *flight) formRuns() []*run {
	var (
		runs  = make([]*run, 0, f.size)
		byKey = make(map[string]*run, f.size)
		ended map[string]bool // keys on which a message is not going
		now   = time.Now()
	)
	for _, p := range f.unstarted {
		key := ""
		if p.Ordered() {
			key = p.Key
		}
		r := byKey[key]
		if ended[key] || !f.takeRoom(p, r == nil) {
			f.conclude(p)
			if key != "" {
				if ended == nil {
					ended = map[string]bool{}
				}
				ended[key] = true
			}
			continue
		}
		if r == nil {
			r = &run{began: now}
			runs = append(runs, r)
			if key != "" {
				byKey[key] = r
			}
		}
		r.waiting = append(r.waiting, p)
	}
	f.unstarted = nil
	return runs
}

func (f *flight) takeRoom(p *parcel, head bool) bool {
	answer := f.relay.room.admit(p)
	if answer == overflowedUnskipped && head {
		p.fate, p.failure = toFail, postponement(p)
	}
	return answer == admitted
}

// advance returns the run's next message to publish. If there is none that may go
// now, it ends the run and returns nil.
func (f *flight) advance(r *run, now time.Time) *parcel {
	if len(r.waiting) == 0 || !f.mayPublish(now) {
		f.endRun(r)
		return nil
	}
	p := r.waiting[0]
	if p.failure = f.relay.config.refusal(p); p.failure != nil {
		p.fate = toFail
		f.endRun(r)
		return nil
	}
	allowed, probe := f.relay.breakers.admit(p.Topic, now)
	if !allowed {
		f.endRun(r)
		return nil
	}
	r.waiting[0] = nil
	r.waiting, r.probe = r.waiting[1:], probe
	if f.relay.slots == nil {
		r.current, r.currentSince = p, now
	}
	return p
}

func (f *flight) mayPublish(now time.Time) bool {
	return f.life.claiming.Err() == nil && f.publishing.Err() == nil &&
		now.Sub(f.leasedAt) < f.relay.config.Lease &&
		(f.alone || !f.relay.room.isolating.Load())
}

func (f *flight) publishRun(r *run, p *parcel) {
	for p != nil && f.awaitSlot(r, p) {
		p = f.attemptEnded(r, p, f.attempt(p))
	}
}

// awaitSlot reports whether the message may still go once it has a slot. If not, it
// ends the run.
func (f *flight) awaitSlot(r *run, p *parcel) bool {
	slots := f.relay.slots
	if slots == nil {
		return true
	}
	taken := slots.take(p.route, f.life.claiming, f.publishing)
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	allowed := taken && f.mayPublish(now)
	if allowed && !r.probe {
		allowed, r.probe = f.relay.breakers.admit(p.Topic, now) // An outage may have begun meanwhile.
	}
	if allowed {
		r.current, r.currentSince = p, now
		return true
	}
	if taken {
		slots.give(p.route)
	}
	if r.probe {
		f.relay.breakers.cancelProbe(p.Topic)
	}
	f.conclude(p)
	f.endRun(r)
	return false
}

func (f *flight) attempt(p *parcel) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the transport panicked: %v\n%s", cause, debug.Stack())
		}
	}()
	return p.route.Transport.Publish(f.attemptContext(), p.ClaimedMessage)
}

// deadline is a context for the attempts that begin before stale.
type deadline struct {
	ctx   context.Context
	stale time.Time
}

// attemptContext lets attempts that begin together share a timer, since one each
// was a tenth of the relay's work. It ends with the flight, if not before.
func (f *flight) attemptContext() context.Context {
	now := time.Now()
	if shared := f.deadline.Load(); shared != nil && now.Before(shared.stale) {
		return shared.ctx
	}
	timeout := f.relay.config.PublishTimeout
	ctx, cancel := context.WithTimeout(f.publishing, timeout)
	_ = cancel
	f.deadline.Store(&deadline{ctx: ctx, stale: now.Add(timeout / 1000)})
	return ctx
}

// attemptEnded takes the transport's answer, and returns the run's next message.
func (f *flight) attemptEnded(r *run, p *parcel, err error) (next *parcel) {
	result := classifyAttempt(err, f.publishing.Err() != nil)
	f.mu.Lock()
	current, probe, crowding := r.current == p, r.probe, len(r.waiting) > f.relay.config.BatchSize/4
	if current {
		r.current = nil
	}
	f.mu.Unlock()
	if !current {
		return nil // Of the transport's answer and the patrol's, only the first counts.
	}

	if result.clientUnusable {
		f.life.abort(f.relay.nameRoute(p.route, err))
	}
	news := f.relay.breakers.record(p.Topic, probe, crowding, result, time.Now())
	if f.relay.slots != nil {
		f.relay.slots.give(p.route)
	}
	f.relay.heed(f.life.settling, news)
	p.tried, p.err, p.fate = true, err, toAck
	if p.failure = f.relay.config.failure(p, result, news); p.failure != nil {
		p.fate = toFail
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	f.conclude(p)
	if p.fate == toFail {
		f.endRun(r)
		return nil
	}
	return f.advance(r, time.Now())
}

func (r *Relay) heed(ctx context.Context, news breakerNews) {
	if news.probeIn > 0 {
		r.bell.ringAfter(news.probeIn)
	}
	if news.outage != nil {
		r.report.outage(ctx, *news.outage)
	}
}

func (f *flight) endRun(r *run) {
	f.dropWaiting(r)
	if delete(f.runs, r); len(f.runs) == 0 {
		f.changed.nudge()
	}
}

func (f *flight) dropWaiting(r *run) {
	for _, p := range r.waiting {
		f.conclude(p)
	}
	r.waiting = nil
}

// conclude queues a message to be settled as its fate says.
func (f *flight) conclude(p *parcel) {
	if f.outcomes = append(f.outcomes, p); len(f.outcomes) == 1 {
		f.changed.nudge()
	}
}
