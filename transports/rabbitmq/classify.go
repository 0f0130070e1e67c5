package rabbitmq

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// replyCode returns the code with which the broker closed a channel or a
// connection, or 0.
func replyCode(err error) int {
	if reply, ok := errors.AsType[*amqp.Error](err); ok && reply.Server {
		return reply.Code
	}
	return 0
}

// blamesAMessage reports whether one message could have closed the channel: by
// its size, or by a routing key that the user may not write to.
func blamesAMessage(err error) bool {
	code := replyCode(err)
	return code == amqp.PreconditionFailed || code == amqp.AccessRefused
}

// classify takes an error that blames a message to be that of a message sent alone.
func (t *Transport) classify(topic string, cause error) error {
	if cause == nil {
		return nil
	}
	class, advice := evtoutbox.Unavailable, ""
	switch code := replyCode(cause); {
	case code == amqp.PreconditionFailed:
		class, advice = evtoutbox.Permanent, "the broker refused it; if for its size, shrink it or raise max_message_size: "
	case code == amqp.NotFound:
		advice = "declare the exchange: "
	case code == amqp.AccessRefused:
		advice = "grant the user write access: "
	case errors.Is(cause, context.DeadlineExceeded):
		advice = "no confirm in time: "
	}
	// A cause that is marked permanent stays so.
	return class(fmt.Errorf("rabbitmq: exchange %q, routing key %q: %s%w", t.exchange, topic, advice, cause))
}
