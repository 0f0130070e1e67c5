package evtoutbox

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/internal/schedule"
)

// activeBatch does the I/O for one of the scheduler's batches. One goroutine makes the
// claim (this file) and stores the outcomes (settle.go), while others publish (publish.go).
type activeBatch struct {
	relay *engine
	life  lifetime
	plan  *schedule.Batch
	batch Batch
	size  int

	// publishing ends when life.publishing does, or when the claim is lost.
	publishing     context.Context
	stopPublishing context.CancelFunc
	deadline       atomic.Pointer[deadline]
	changed        chan struct{}

	// onSettled, if set, is called for each message once the relay has finished with it.
	onSettled func(*trackedMessage)

	leasedAt          time.Time
	settles, renewals schedule.AdaptiveTimeout
	lost, ackDeferred bool
	// err is why the batch gave up on the store.
	err error
}

// trackedMessage is a claimed message, and what became of it.
type trackedMessage struct {
	ClaimedMessage

	state schedule.Message
	batch *activeBatch
	route *route
	// refusal is set for a message that must not be sent. failure is the failure to store, if any.
	refusal, failure *Failure
	stored           bool
}

// onWire is the message as a transport gets it.
func (m *trackedMessage) onWire() ClaimedMessage {
	msg := m.ClaimedMessage
	if msg.Subscription != "" {
		msg.ID = originalID(msg.ID)
	}
	return msg
}

func tracked(m *schedule.Message) *trackedMessage {
	return m.Ref.(*trackedMessage) //nolint:forcetypeassert // track set it.
}

func (r *engine) newBatch(life lifetime, plan *schedule.Batch) *activeBatch {
	b := &activeBatch{relay: r, life: life, plan: plan, changed: make(chan struct{}, 1), leasedAt: time.Now()}
	plan.Ref = b
	return b
}

// claim makes the planned claim, limited to the IDs if any are given. If it succeeds, the caller must
// call finish.
func (b *activeBatch) claim(ids []string) (err error) {
	r, req := b.relay, b.request(ids)
	// A stop does not cancel a claim, because the claim might commit and then never be released.
	b.batch, err = callStore(b.life.settling, func(ctx context.Context) (Batch, error) { return b.ask(ctx, req) })
	if err != nil {
		if errors.Is(err, ErrClientUnusable) {
			b.life.abort(err)
		}
		r.config.Group.endIsolation(b)
		r.tell(func(now time.Time) { r.scheduler.ClaimFailed(b.plan, err, now) })
		return err
	}
	b.publishing, b.stopPublishing = context.WithCancel(context.WithValue(b.life.publishing, reporterKey{}, r.report))
	claimed := b.batch.Messages()
	msgs := make([]*schedule.Message, len(claimed))
	for i, msg := range claimed {
		msgs[i] = b.track(msg)
		claimed[i].Payload, claimed[i].Headers = nil, nil
	}
	b.size = len(msgs)
	r.tell(func(now time.Time) {
		if b.life.claiming.Err() != nil {
			r.scheduler.Halt(b.plan)
		}
		r.scheduler.Claimed(b.plan, msgs, now)
	})
	return nil
}

// ask claims from the store. It returns an empty batch instead during an idle pause, or if another
// relay of the group is publishing a suspect alone.
func (b *activeBatch) ask(ctx context.Context, req ClaimRequest) (Batch, error) {
	r := b.relay
	if idle, err := r.skipsIdleClaim(ctx, b.plan.Kind); idle || err != nil {
		return noBatch{}, err
	}
	if b.plan.Kind == schedule.Alone && !r.config.Group.isolate(b) {
		return noBatch{}, nil
	}
	if r.copier != nil {
		return r.copier.claim(ctx, req)
	}
	return r.store.Claim(ctx, req)
}

// noBatch is the answer to a claim that was not made.
type noBatch struct{ Batch }

func (noBatch) Messages() []ClaimedMessage  { return nil }
func (noBatch) Close(context.Context) error { return nil }

func (b *activeBatch) request(ids []string) ClaimRequest {
	plan, routes := b.plan, b.relay.routes
	req := ClaimRequest{
		Limit: plan.Limit, MaxBytes: plan.MaxBytes, Lease: b.relay.config.Lease, IDs: ids, SkipTopics: plan.SkipTopics, Newest: plan.Newest,
		SuspectGap: plan.SuspectGap, Suspect: plan.Kind == schedule.Peek || plan.Kind == schedule.Alone, Peek: plan.Kind == schedule.Peek,
	}
	switch {
	case plan.Topic != "":
		req.Only = &TopicPattern{Pattern: plan.Topic}
	case plan.Only:
		req.Only = new(routes[plan.Route].topics)
	default:
		for _, skipped := range plan.SkipRoutes {
			req.SkipPatterns = append(req.SkipPatterns, routes[skipped].topics)
		}
	}
	return req
}

func (b *activeBatch) track(msg ClaimedMessage) *schedule.Message {
	msg.Subscription = b.relay.subscription
	m := &trackedMessage{ClaimedMessage: msg, batch: b, route: findRoute(b.relay.routes, msg.Topic)}
	m.state = schedule.Message{
		Ref: m, ID: msg.ID, Topic: msg.Topic, Priority: msg.Priority, Size: msg.Size(),
		Finished: msg.Attempts.Finished, Failed: msg.Attempts.Failed, Crashes: msg.Attempts.Gap() - 1 - msg.Cleared,
	}
	if msg.Ordered() {
		m.state.Key = msg.Key
	}
	if m.route != nil {
		m.state.Route = m.route.index
	}
	if b.plan.Kind != schedule.Peek {
		m.refusal = b.relay.config.refusal(m)
		m.state.Refused = m.refusal != nil
	}
	return &m.state
}

func callStore[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, schedule.StoreTimeout)
	defer cancel()
	return call(ctx)
}

func tellStore(ctx context.Context, call func(context.Context) error) error {
	_, err := callStore(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, call(ctx) })
	return err
}

// callUntilOverdue makes a call with an adaptive timeout. The call must be safe to cancel and repeat.
func (r *engine) callUntilOverdue(ctx context.Context, timeout *schedule.AdaptiveTimeout, call func(context.Context) error) error {
	r.mu.Lock()
	limit := max(timeout.Limit(), r.scheduler.ClaimTimeout())
	r.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer func(began time.Time) { timeout.LastTook = time.Since(began) }(time.Now())
	return call(ctx)
}
