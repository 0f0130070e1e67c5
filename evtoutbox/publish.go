package evtoutbox

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/evtoutbox/outbox/internal/schedule"
)

// publish makes one attempt, and goes on with any next attempt that the scheduler hands it.
func (r *engine) publish(m *trackedMessage) {
	growStack()
	for m != nil {
		state, result := &m.state, m.attempt()
		m = r.step(func(now time.Time) { r.scheduler.Finished(state, result, now) })
	}
}

// growStack gives a new goroutine the stack that a transport needs, while there is only one
// frame to move. Growing it from deep inside Publish took a fifth of the relay's CPU time.
//
//go:noinline
func growStack() {
	var frame [5 << 10]byte
	runtime.KeepAlive(&frame)
}

func (m *trackedMessage) attempt() schedule.Result {
	b := m.batch
	if m.state.Crashes >= b.relay.config.SuspectGap {
		b.relay.report.suspect(b.life.settling, m)
	}
	if b.life.claiming.Err() != nil || b.publishing.Err() != nil {
		return schedule.Result{Class: schedule.Untried} // The batch is about to be halted.
	}
	err := m.send()
	result, unusable := classifyAttempt(err, b.publishing.Err() != nil)
	if unusable {
		b.life.abort(b.relay.nameRoute(m.route, err))
	}
	return result
}

func (m *trackedMessage) send() (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the transport panicked: %v\n%s", cause, debug.Stack())
		}
	}()
	ctx := m.batch.attemptContext()
	if m.route.limited {
		ctx = context.WithValue(ctx, limitedKey{}, true)
	}
	return m.route.Transport.Publish(ctx, m.onWire())
}

// deadline is a context that attempts share if they begin before the time stale.
type deadline struct {
	ctx   context.Context
	stale time.Time
}

// attemptContext lets attempts that begin together share a timer, since a timer for each took a tenth
// of the relay's CPU time. The context is cancelled with the batch at the latest.
func (b *activeBatch) attemptContext() context.Context {
	now := time.Now()
	if shared := b.deadline.Load(); shared != nil && now.Before(shared.stale) {
		return shared.ctx
	}
	timeout := b.relay.config.PublishTimeout
	ctx, cancel := context.WithTimeout(b.publishing, timeout)
	_ = cancel
	b.deadline.Store(&deadline{ctx: ctx, stale: now.Add(timeout / 1000)})
	return ctx
}

func classifyAttempt(err error, cutOff bool) (result schedule.Result, clientUnusable bool) {
	if err == nil {
		return schedule.Result{Class: schedule.Published}, false
	}
	// The methods of a typed nil error may panic. The result is then a plain failure.
	result = schedule.Result{Class: schedule.Failed, Err: err}
	defer func() {
		if recover() != nil {
			result.Err = errors.New(errorText(err))
		}
	}()
	switch {
	case errors.Is(err, ErrPermanent):
		result.Class = schedule.Permanent
	case cutOff:
		result.Class = schedule.Interrupted
	case errors.Is(err, ErrUnavailable):
		result.Class = schedule.Unavailable
	}
	if retryAfter, ok := errors.AsType[*RetryAfterError](err); ok {
		result.RetryAfter = max(retryAfter.Delay, 0)
	}
	return result, errors.Is(err, ErrClientUnusable)
}

// errorText returns the error's text, even if its Error method panics.
func errorText(err error) string { return CleanErrorText(fmt.Sprint(err)) }

// overdueResult is the result of an attempt that ignores its context. For a broker it counts as an
// outage, and for an inbox's handler as a failure of the message.
func overdueResult(store Store) schedule.Result {
	if _, isInbox := As[Inbox](store); isInbox {
		return schedule.Result{Class: schedule.Failed, Err: fmt.Errorf("the handler did not return when its context ended: %w", context.DeadlineExceeded)}
	}
	err := Unavailable(fmt.Errorf("the transport did not return when its context ended: %w", context.DeadlineExceeded))
	return schedule.Result{Class: schedule.Unavailable, Err: err}
}
