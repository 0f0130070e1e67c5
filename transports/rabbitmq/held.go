package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A quorum queue counts each time that a message comes back from a consumer that died, and
// RabbitMQ 4 drops the message at 20. A consumer can neither see that limit nor avoid the
// count. So messages that get close move to a queue with no limit, which is always emptied
// first.
const (
	heldSuffix          = ".evtoutbox-held"
	deliveryCountHeader = "x-delivery-count"
	nearDeliveryLimit   = 10

	heldTimeout = 10 * time.Second
)

var errResubscribe = errors.New("the subscription was cancelled, to move messages")

func nearsLimit(d amqp.Delivery) bool {
	count, _ := d.Headers[deliveryCountHeader].(int64)
	return d.Redelivered && count >= nearDeliveryLimit
}

// moveToHeld moves the batch, and everything prefetched behind it, to the held queue. If it
// cannot, it stores them as usual.
func (s *session) moveToHeld(ctx context.Context, sub *subscription, batch []amqp.Delivery) error {
	worst := batch[slices.IndexFunc(batch, nearsLimit)]
	log := s.kit.Logger().With("queue", s.queue, "id", worst.MessageId, deliveryCountHeader, worst.Headers[deliveryCountHeader])
	log.WarnContext(ctx, "a message nears RabbitMQ's default delivery limit of 20; moving it to a queue that has none", "to", s.queue+heldSuffix)

	if err := sub.ch.Cancel(consumerTag, false); err != nil {
		return err
	}
	for delivery := range sub.deliveries {
		batch = append(batch, delivery)
	}
	if err := s.copyToHeld(s.kit.FinishContext(), batch); err != nil {
		log.ErrorContext(ctx, "cannot move messages that near the delivery limit; let the user configure and read that queue and write to the default exchange, or set x-delivery-limit to -1",
			"to", s.queue+heldSuffix, "error", err)
		return cmp.Or(s.store(ctx, batch), errResubscribe)
	}
	return cmp.Or(ackAll(batch), errResubscribe)
}

// copyToHeld has a connection of its own, since a memory alarm blocks one that publishes.
// Each copy waits for its confirm, so that none can overtake one that is refused.
func (s *session) copyToHeld(ctx context.Context, batch []amqp.Delivery) error {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	conn := connect(ctx, s.dial)
	if err := conn.awaitDial(ctx); err != nil {
		return err
	}
	ch, err := conn.amqp.Channel()
	if err != nil {
		return err
	}
	// Before RabbitMQ 4, a limit of -1 did not mean none.
	arguments := amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum, "x-delivery-limit": int32(math.MaxInt32)}
	const durable = true
	if _, err := ch.QueueDeclare(s.queue+heldSuffix, durable, false, false, false, arguments); err != nil {
		return err
	}
	// Check that the user may read the held queue before moving anything there. The queue is
	// empty, so this takes nothing.
	if _, _, err := ch.Get(s.queue+heldSuffix, false); err != nil {
		return err
	}
	confirming := openChannel(conn, "")
	for _, d := range batch {
		headers := maps.Clone(d.Headers)
		maps.DeleteFunc(headers, func(name string, _ any) bool { return isBrokerHeader(name) })
		soon, cancel := context.WithTimeout(ctx, heldTimeout)
		err := confirming.publish(soon, s.queue+heldSuffix, amqp.Publishing{
			DeliveryMode: amqp.Persistent, MessageId: d.MessageId, Type: cmp.Or(d.RoutingKey, d.Type),
			ContentType: d.ContentType, Headers: headers, Body: d.Body,
		})
		cancel()
		if err != nil {
			return err
		}
	}
	return nil
}

// emptyHeld stores what was moved, which is older than all that is in the queue.
func (s *session) emptyHeld(ctx context.Context, conn *amqp.Connection) error {
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	defer ch.Close()
	left, err := lengthIfUnconsumed(ch, s.queue+heldSuffix)
	if isMissingQueue(err) || replyCode(err) == amqp.AccessRefused {
		return nil
	}
	if err != nil || left == 0 {
		return err
	}
	sub, err := s.subscribe(ch, s.queue+heldSuffix)
	if err != nil {
		return err
	}
	for left > 0 {
		soon, cancel := context.WithTimeout(ctx, heldTimeout) // Someone may have purged it.
		batch := s.nextBatch(soon, sub.deliveries)
		cancel()
		if len(batch) == 0 {
			return fmt.Errorf("%q did not deliver the %d messages that it had left", s.queue+heldSuffix, left)
		}
		for i := range batch {
			batch[i].RoutingKey = "" // The type property has the original routing key.
		}
		if err := s.store(ctx, batch); err != nil {
			return err
		}
		left -= len(batch)
	}
	return nil
}
