package evtoutbox

import (
	"context"
	"fmt"
	"maps"

	"github.com/google/uuid"
)

// Enqueuer writes messages in a transaction of type Tx. Every store implements it for its
// driver's transaction. Have your code depend on this interface, so that tests can use a
// fake.
type Enqueuer[Tx any] interface {
	// Enqueue adds the messages to the transaction, in order, and returns a receipt for
	// each. They exist if and only if the transaction commits. Enqueue neither changes the
	// messages nor retries, and the caller may reuse their payloads and headers when it
	// returns.
	//
	// A message whose ID is still stored changes nothing, and its receipt says so. After
	// [ErrInvalidMessage] or [ErrIDConflict] none of the messages has been added, and the
	// transaction is still usable. After any other error, roll it back.
	Enqueue(ctx context.Context, tx Tx, msgs ...Message) ([]Receipt, error)
}

// EnqueuerFunc makes an [Enqueuer] of a function.
type EnqueuerFunc[Tx any] func(ctx context.Context, tx Tx, msgs ...Message) ([]Receipt, error)

// Enqueue calls f.
func (f EnqueuerFunc[Tx]) Enqueue(ctx context.Context, tx Tx, msgs ...Message) ([]Receipt, error) {
	return f(ctx, tx, msgs...)
}

// Receipt says what Enqueue did with one message.
type Receipt struct {
	// ID is the message's own, or the one that was made for it.
	ID string

	// Duplicate is true if a message with this ID was already stored, so that
	// nothing was added.
	Duplicate bool
}

// EnqueueConfig is the part of a store's configuration that governs enqueueing.
type EnqueueConfig struct {
	// MaxMessageBytes limits [Message.Size]. The default, 960 KiB, fits the
	// defaults of NATS and Kafka. It can be raised to 8 MiB.
	MaxMessageBytes int

	// Hook may change each message after it has its ID and before it is
	// validated, to add a trace header for example. The message is a copy, and
	// its Headers map is a non-nil copy too. An error fails the Enqueue.
	Hook func(ctx context.Context, msg *Message) error
}

// Validate reports a setting that is out of range. Stores call it when they
// are made. The error is a [SettingError].
func (c EnqueueConfig) Validate() error {
	if c.MaxMessageBytes < 0 || c.MaxMessageBytes > maxMessageBytes {
		return BadSetting("MaxMessageBytes", "is %d; use 0 for the default, or up to %d", c.MaxMessageBytes, maxMessageBytes)
	}
	return nil
}

// Prepare is the first step of a store's Enqueue, before it touches the
// transaction. It returns copies of the messages that have IDs, have been
// through the hook and are valid. No Payload is nil, and DeliverAfter is
// rounded up to a whole millisecond, which every database can hold. The copies
// share Payload and Headers with the caller, so clone those to keep them.
func (c EnqueueConfig) Prepare(ctx context.Context, msgs []Message) ([]Message, error) {
	prepared := make([]Message, len(msgs))
	for i, msg := range msgs {
		prepared[i] = msg
		if err := c.prepare(ctx, &prepared[i]); err != nil {
			if len(msgs) > 1 {
				err = fmt.Errorf("message %d of %d: %w", i+1, len(msgs), err)
			}
			return nil, err
		}
	}
	return prepared, nil
}

func (c EnqueueConfig) prepare(ctx context.Context, msg *Message) error {
	if msg.ID == "" {
		id, err := uuid.NewV7()
		if err != nil {
			return fmt.Errorf("make a message ID: %w", err)
		}
		msg.ID = id.String()
	}
	if c.Hook != nil {
		headers := make(map[string]string, len(msg.Headers))
		maps.Copy(headers, msg.Headers)
		msg.Headers = headers
		if err := c.Hook(ctx, msg); err != nil {
			return fmt.Errorf("enqueue hook: %w", err)
		}
	}
	*msg = msg.normalized()
	if err := msg.Validate(); err != nil {
		return err
	}
	limit := c.MaxMessageBytes
	if limit == 0 {
		limit = defaultMessageBytes
	}
	if size := msg.Size(); size > limit {
		return invalid("Payload", "makes the message %d bytes; the limit is %d, so send less or raise MaxMessageBytes", size, limit)
	}
	return nil
}

// Deduplicate is the second step of a store's Enqueue. It takes the prepared messages, and
// those already stored under any of their IDs, of which it reads only ID, Topic and Key. It
// returns the messages to insert, and a receipt for each of msgs. An ID that is repeated
// within msgs is a duplicate from its second use on. The error wraps [ErrIDConflict].
func Deduplicate(msgs, stored []Message) (fresh []Message, receipts []Receipt, err error) {
	known := make(map[string]*Message, len(stored)+len(msgs))
	for i := range stored {
		known[stored[i].ID] = &stored[i]
	}
	fresh = make([]Message, 0, len(msgs))
	receipts = make([]Receipt, len(msgs))
	for i, msg := range msgs {
		first, duplicate := known[msg.ID]
		switch {
		case !duplicate:
			known[msg.ID] = &msgs[i]
			fresh = append(fresh, msg)
		case first.Topic != msg.Topic || first.Key != msg.Key:
			return nil, nil, fmt.Errorf("%w: %q already names a message with topic %q and key %q; give each message an ID of its own, or leave it empty",
				ErrIDConflict, msg.ID, first.Topic, first.Key)
		}
		receipts[i] = Receipt{ID: msg.ID, Duplicate: duplicate}
	}
	return fresh, receipts, nil
}
