package rabbitmq

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	firstNackDelay   = 2 * time.Second
	longestNackDelay = 15 * time.Minute
	shortestNackGap  = 100 * time.Millisecond

	// fullWindow is the number of publishes at once at which a topic has recovered.
	fullWindow = 1024

	// maxRemembered bounds each map, since another relay may deliver what was nacked here.
	maxRemembered = 1 << 16
)

var errThrottled = errors.New("not sent, since a queue refused the last try and may be full; each try gives the other queues a copy")

// A throttle limits the copies that a full queue causes. When one of an exchange's
// queues nacks a message the others keep it, so each try gives them another copy, and
// AMQP has no way to ask whether there is room.
//
// So a message waits twice as long after each nack. Meanwhile its topic is tried with one
// message at a time, and a message with fewer copies is tried sooner. After a confirm, the
// topic's window grows by one with each confirm, so that a nearly full queue does not nack a
// whole backlog again.
type throttle struct {
	inUse atomic.Bool // Something is remembered.

	mu     sync.Mutex
	nacks  map[string]int // By message ID, until it is confirmed.
	topics map[string]*throttledTopic
}

// A throttledTopic is refusing, or if it has a window, recovering.
type throttledTopic struct {
	refusedSince, lastTry time.Time
	lastID                string
	window                *window
}

type window struct {
	turns  chan struct{} // Holds a value for each publish that may begin.
	closed chan struct{} // By a nack, or by reaching fullWindow.
	size   int
}

// publish calls send, unless that would most likely just make another copy.
func (t *throttle) publish(ctx context.Context, topic, id string, send func() error) error {
	w, err := t.admit(ctx, topic, id)
	if err != nil {
		return err
	}
	if w != nil {
		defer func() { w.turns <- struct{}{} }()
	}
	switch err = send(); {
	case errors.Is(err, errNacked):
		return evtoutbox.RetryAfter(t.noteNack(topic, id), err)
	case err == nil && t.inUse.Load():
		t.noteConfirm(topic, id)
	}
	return err
}

// admit returns the window in which it took a turn, if any. It waits only for the
// confirms of those ahead, which is ten round trips at most.
func (t *throttle) admit(ctx context.Context, topic, id string) (*window, error) {
	for t.inUse.Load() {
		w, err := t.windowFor(topic, id)
		if w == nil {
			return nil, err
		}
		select {
		case <-w.turns:
			if !isClosed(w.closed) {
				return w, nil
			}
		case <-w.closed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, nil
}

func (t *throttle) windowFor(topic, id string) (*window, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := t.topics[topic]
	if state == nil {
		return nil, nil
	}
	if state.window != nil {
		return state.window, nil
	}
	// The gap starts short, in case the queue was full only for a moment. The message that was
	// tried last skips it, since that message has already waited in the outbox, or an operator
	// has retried it.
	gap := min(nackDelay(t.nacks[id]), max(state.lastTry.Sub(state.refusedSince), shortestNackGap))
	if id != state.lastID && time.Since(state.lastTry) < gap {
		return nil, errThrottled
	}
	state.lastTry, state.lastID = time.Now(), id
	return nil, nil
}

func nackDelay(nacks int) time.Duration {
	return min(firstNackDelay<<min(max(nacks-1, 0), 16), longestNackDelay)
}

// noteNack returns how long the message is to wait.
func (t *throttle) noteNack(topic, id string) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.inUse.Store(true)
	if state := t.topics[topic]; state == nil || state.window != nil {
		if state != nil {
			close(state.window.closed)
		}
		now := time.Now()
		remember(&t.topics, topic, &throttledTopic{refusedSince: now, lastTry: now, lastID: id})
	}
	remember(&t.nacks, id, t.nacks[id]+1)
	return nackDelay(t.nacks[id])
}

func (t *throttle) noteConfirm(topic, id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.nacks, id)
	if state := t.topics[topic]; state != nil {
		if state.window == nil {
			state.window = &window{turns: make(chan struct{}, fullWindow), closed: make(chan struct{})}
		}
		w := state.window
		w.turns <- struct{}{}
		if w.size++; w.size == fullWindow {
			close(w.closed)
			delete(t.topics, topic)
		}
	}
	t.inUse.Store(len(t.nacks)+len(t.topics) > 0)
}

// remember makes room in a full map by forgetting any one entry.
func remember[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	for other := range *m {
		if len(*m) >= maxRemembered {
			delete(*m, other)
		}
		break
	}
	(*m)[key] = value
}
