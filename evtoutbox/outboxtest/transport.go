package outboxtest

import (
	"context"
	"sync"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Transport is an [evtoutbox.Transport] that records what it is given. Wrap the
// errors that it is to return in [evtoutbox.Permanent] or
// [evtoutbox.Unavailable] to simulate a refusal or an outage.
//
// The zero value accepts everything, and is safe for concurrent use.
type Transport struct {
	mu        sync.Mutex
	next      []error
	decide    func(evtoutbox.ClaimedMessage) error
	attempted []evtoutbox.Message
	published []evtoutbox.Message
}

// Publish records the attempt, and the message too unless it is to fail.
func (t *Transport) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	if err := ctx.Err(); err != nil {
		return evtoutbox.Unavailable(err)
	}
	// The test's function runs outside the lock, so it may block or look at t.
	if err := t.attempt(msg.Message)(msg); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.published = append(t.published, clone(msg.Message))
	return nil
}

// attempt records an attempt, and returns what decides its outcome.
func (t *Transport) attempt(msg evtoutbox.Message) func(evtoutbox.ClaimedMessage) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.attempted = append(t.attempted, clone(msg))
	var err error
	if len(t.next) > 0 {
		err, t.next = t.next[0], t.next[1:]
	} else if t.decide != nil {
		return t.decide
	}
	return func(evtoutbox.ClaimedMessage) error { return err }
}

// FailNext makes the next publishes return these errors, one each; a nil lets
// one succeed. A relay publishes different keys concurrently, so to choose the
// message that fails, use [Transport.FailWhen].
func (t *Transport) FailNext(errs ...error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.next = append(t.next, errs...)
}

// FailWhen sets a function that decides each publish once the errors of
// [Transport.FailNext] are used up. The function returns an error, or nil to accept the
// message, and is called concurrently. FailWhen(nil) accepts everything again.
func (t *Transport) FailWhen(decide func(evtoutbox.ClaimedMessage) error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.decide = decide
}

// Published returns the messages that were accepted, in the order of acceptance.
func (t *Transport) Published() []evtoutbox.Message {
	t.mu.Lock()
	defer t.mu.Unlock()
	return cloneAll(t.published)
}

// Attempted returns the message of every publish, whether it failed or not.
func (t *Transport) Attempted() []evtoutbox.Message {
	t.mu.Lock()
	defer t.mu.Unlock()
	return cloneAll(t.attempted)
}
