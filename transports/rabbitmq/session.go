package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
)

const (
	// lockSuffix ends the name of the exclusive queue that the active receiver holds.
	lockSuffix = ".evtoutbox-lock"
	lockPoll   = time.Second

	consumerTag = "evtoutbox"

	// consumerPoll is how often a busy receiver looks for a consumer that has joined it.
	consumerPoll = 3 * time.Second

	// batchWait is how long a batch stays open after its first message.
	batchWait = 2 * time.Millisecond
)

// A session is what a receiver does on one connection.
type session struct {
	kit   *receiverkit.Session
	dial  DialFunc
	queue string
}

func (s *session) run(ctx context.Context) error {
	// Each delivery that is not stored counts towards a queue's delivery limit.
	if err := s.kit.CheckInbox(ctx); err != nil {
		return err
	}
	life, disconnect := context.WithCancel(s.kit.FinishContext())
	conn := connect(life, s.dial)
	defer conn.awaitEnd()
	defer disconnect()
	keep := context.AfterFunc(ctx, disconnect) // Until there are messages to finish.
	ch, err := s.lock(ctx, conn)
	if keep(); err != nil {
		return s.explain(err)
	}
	// This returns once the broker has the acks, and has requeued the rest.
	defer ch.Close()
	if err := s.emptyHeld(ctx, conn.amqp); err != nil {
		return s.explain(err)
	}
	if _, err := lengthIfUnconsumed(ch, s.queue); err != nil {
		return s.explain(err)
	}
	sub, err := s.subscribe(ch, s.queue)
	if err != nil {
		return s.explain(err)
	}
	s.kit.MarkStarted()
	return s.consume(ctx, sub)
}

// explain turns a missing queue or permission into a set-up error, but only at start.
func (s *session) explain(err error) error {
	switch code := replyCode(err); {
	case s.kit.Started():
	case isMissingQueue(err):
		return evtoutbox.BadSetup(err, "declare the queue")
	case code == amqp.AccessRefused:
		return evtoutbox.BadSetup(err, "let the user read %q and configure %q", s.queue, s.queue+lockSuffix)
	}
	return err
}

// isMissingQueue is false for a queue whose node is down.
func isMissingQueue(err error) bool {
	return replyCode(err) == amqp.NotFound && strings.Contains(err.Error(), "no queue")
}

type subscription struct {
	ch         *amqp.Channel
	deliveries <-chan amqp.Delivery
	closed     <-chan *amqp.Error
}

// lengthIfUnconsumed returns the queue's length. It fails if the queue has a consumer, since
// two would each get part of a key's messages. Quorum queues have no exclusive consumers, and
// the broker may free a dead receiver's lock before it removes that receiver's consumer.
func lengthIfUnconsumed(ch *amqp.Channel, name string) (int, error) {
	queue, err := ch.QueueDeclarePassive(name, false, false, false, false, nil)
	if err == nil && queue.Consumers > 0 {
		err = anotherConsumer(name)
	}
	return queue.Messages, err
}

func anotherConsumer(name string) error {
	return fmt.Errorf("the queue %q has another consumer, which would take messages and break their order; stop it", name)
}

func (s *session) subscribe(ch *amqp.Channel, name string) (_ *subscription, err error) {
	if err := ch.Qos(2*min(s.kit.BatchSize(), math.MaxInt16), 0, false); err != nil {
		return nil, err
	}
	sub := &subscription{ch: ch, closed: ch.NotifyClose(make(chan *amqp.Error, 1))}
	sub.deliveries, err = ch.Consume(name, consumerTag, false, false, false, false, nil)
	return sub, err
}

func (sub *subscription) endReason() error {
	select {
	case reason := <-sub.closed:
		if reason != nil {
			return reason
		}
	default:
	}
	return errors.New("the broker ended the subscription; the queue may have been deleted")
}

// lock waits for the lock, and returns a channel. The connection holds the lock until it
// closes.
func (s *session) lock(ctx context.Context, conn *connection) (*amqp.Channel, error) {
	if err := conn.awaitDial(ctx); err != nil {
		return nil, err
	}
	for first := true; ; first = false {
		ch, err := conn.amqp.Channel()
		if err != nil {
			return nil, err
		}
		const durable, autoDelete, exclusive = false, false, true
		_, err = ch.QueueDeclare(s.queue+lockSuffix, durable, autoDelete, exclusive, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic})
		if replyCode(err) != amqp.ResourceLocked {
			return ch, err
		}
		if first {
			s.kit.Logger().InfoContext(ctx, "standing by while another receiver has the queue", "queue", s.queue)
		}
		if !receiverkit.Sleep(ctx, lockPoll) {
			return nil, ctx.Err()
		}
	}
}

func (s *session) consume(ctx context.Context, sub *subscription) error {
	looked := time.Now()
	for ctx.Err() == nil {
		batch := s.nextBatch(ctx, sub.deliveries)
		if len(batch) == 0 {
			break
		}
		if slices.ContainsFunc(batch, nearsLimit) {
			return s.moveToHeld(ctx, sub, batch)
		}
		if err := s.store(ctx, batch); err != nil {
			return err
		}
		if time.Since(looked) > consumerPoll {
			// Only log it, since stopping would leave all the messages to the other consumer.
			if queue, err := sub.ch.QueueDeclarePassive(s.queue, false, false, false, false, nil); err == nil && queue.Consumers > 1 {
				s.kit.Logger().ErrorContext(ctx, "messages may bypass the inbox", "error", anotherConsumer(s.queue))
			}
			looked = time.Now()
		}
	}
	return sub.endReason()
}

func (s *session) store(ctx context.Context, batch []amqp.Delivery) error {
	msgs := make([]evtoutbox.Message, len(batch))
	for i := range batch {
		if _, ok := batch[i].Headers[streamOffsetHeader].(int64); ok {
			return fmt.Errorf("%w: %q is a stream, which does not remember what was acknowledged; use a quorum queue", evtoutbox.ErrSetup, s.queue)
		}
		msgs[i] = received(s.queue, &batch[i])
	}
	return s.kit.Store(ctx, msgs, func(context.Context) error { return ackAll(batch) })
}

func ackAll(batch []amqp.Delivery) error {
	const andAllBefore = true
	if err := batch[len(batch)-1].Ack(andAllBefore); err != nil {
		return fmt.Errorf("ack: %w", err)
	}
	return nil
}

// nextBatch is empty only when the context or the subscription has ended.
func (s *session) nextBatch(ctx context.Context, deliveries <-chan amqp.Delivery) (batch []amqp.Delivery) {
	var due <-chan time.Time
	for len(batch) < s.kit.BatchSize() {
		select {
		case delivery, open := <-deliveries:
			if !open {
				return batch
			}
			if batch = append(batch, delivery); due == nil {
				due = time.After(batchWait)
			}
		case <-due:
			return batch
		case <-ctx.Done():
			return batch
		}
	}
	return batch
}
