package outboxtest

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Enqueuer is a fake [evtoutbox.Enqueuer] and [evtoutbox.Canceller]. It gives messages
// their IDs, refuses invalid ones and reports duplicates as a store does. It never
// touches the transaction, which may be nil, so it cannot tell whether that commits: to
// test a rollback, use a real store and [Collect].
//
// The zero value is ready, and is safe for concurrent use.
type Enqueuer[Tx comparable] struct {
	// Config should be the one that the real store gets. Set it before use.
	Config evtoutbox.EnqueueConfig

	mu        sync.Mutex
	messages  []evtoutbox.Message
	txs       []Tx // The transaction of each message.
	cancelled []evtoutbox.Message
	err       error
}

// Enqueue remembers the messages.
func (e *Enqueuer[Tx]) Enqueue(ctx context.Context, tx Tx, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
	if err := e.Config.Validate(); err != nil {
		return nil, err
	}
	msgs, err := e.Config.Prepare(ctx, msgs)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	if e.err != nil {
		return nil, e.err
	}
	fresh, receipts, err := evtoutbox.Deduplicate(msgs, e.messages)
	if err != nil {
		return nil, err
	}
	for _, msg := range fresh {
		e.messages, e.txs = append(e.messages, clone(msg)), append(e.txs, tx)
	}
	return receipts, nil
}

// Cancel removes the enqueued messages whose DeliverAfter is after time.Now, and frees
// their IDs.
func (e *Enqueuer[Tx]) Cancel(ctx context.Context, _ Tx, ids ...string) ([]evtoutbox.Cancellation, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := cmp.Or(ctx.Err(), e.err); err != nil {
		return nil, err
	}
	report, outcomes := make([]evtoutbox.Cancellation, len(ids)), map[string]evtoutbox.CancelOutcome{}
	for i, id := range ids {
		if outcomes[id] == "" {
			outcomes[id] = e.cancel(id)
		}
		report[i] = evtoutbox.Cancellation{ID: id, Outcome: outcomes[id]}
	}
	return report, nil
}

func (e *Enqueuer[Tx]) cancel(id string) evtoutbox.CancelOutcome {
	i := slices.IndexFunc(e.messages, func(msg evtoutbox.Message) bool { return msg.ID == id })
	switch {
	case i < 0:
		return evtoutbox.CancelNotFound
	case !e.messages[i].DeliverAfter.After(time.Now()):
		return evtoutbox.CancelTooLate
	}
	e.cancelled = append(e.cancelled, e.messages[i])
	e.messages, e.txs = slices.Delete(e.messages, i, i+1), slices.Delete(e.txs, i, i+1)
	return evtoutbox.Cancelled
}

// Cancelled returns the messages that Cancel removed, in the order of removal.
func (e *Enqueuer[Tx]) Cancelled() []evtoutbox.Message {
	e.mu.Lock()
	defer e.mu.Unlock()
	return cloneAll(e.cancelled)
}

// FailWith makes Enqueue and Cancel return err and change nothing, as when the database
// is down, until it is called with nil.
func (e *Enqueuer[Tx]) FailWith(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.err = err
}

// Messages returns all that was enqueued and not cancelled, in order.
func (e *Enqueuer[Tx]) Messages() []evtoutbox.Message {
	e.mu.Lock()
	defer e.mu.Unlock()
	return cloneAll(e.messages)
}

// MessagesIn returns what was enqueued in one transaction and not cancelled, in order.
func (e *Enqueuer[Tx]) MessagesIn(tx Tx) []evtoutbox.Message {
	e.mu.Lock()
	defer e.mu.Unlock()
	var msgs []evtoutbox.Message
	for i, msg := range e.messages {
		if e.txs[i] == tx {
			msgs = append(msgs, clone(msg))
		}
	}
	return msgs
}

// clone keeps a record from changing when its caller reuses a buffer or a map.
func clone(msg evtoutbox.Message) evtoutbox.Message {
	msg.Payload, msg.Headers = slices.Clone(msg.Payload), maps.Clone(msg.Headers)
	return msg
}

func cloneAll(msgs []evtoutbox.Message) []evtoutbox.Message {
	var clones []evtoutbox.Message
	for _, msg := range msgs {
		clones = append(clones, clone(msg))
	}
	return clones
}
