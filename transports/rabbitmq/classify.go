package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"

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

// mayBeCausedByOneMessage reports whether one message could have closed the channel: by
// its size, or by a routing key that the user may not write to.
func mayBeCausedByOneMessage(err error) bool {
	code := replyCode(err)
	return code == amqp.PreconditionFailed || code == amqp.AccessRefused
}

var (
	sizeReason  = regexp.MustCompile(`^PRECONDITION_FAILED - message size \d+ is larger than (?:configured )?max size (\d+)$`)
	topicReason = regexp.MustCompile(`^ACCESS_REFUSED - (?:write )?access to topic '(.*?)' in exchange '`)
)

// sizeLimit returns the largest body that the broker takes, if the error states it.
func sizeLimit(err error) (limit int, ok bool) {
	digits, _ := inReason(err, sizeReason)
	limit, err = strconv.Atoi(digits)
	return limit, err == nil
}

// forbiddenTopic returns the routing key that was refused, if the error names one.
func forbiddenTopic(err error) (topic string, ok bool) { return inReason(err, topicReason) }

func inReason(err error, pattern *regexp.Regexp) (string, bool) {
	if reply, ok := errors.AsType[*amqp.Error](err); ok {
		if match := pattern.FindStringSubmatch(reply.Reason); match != nil {
			return match[1], true
		}
	}
	return "", false
}

// classify gives an error its class. An error that one message may have caused must be known to
// be this message's.
func (t *Transport) classify(topic string, cause error) error {
	if cause == nil {
		return nil
	}
	class, advice := evtoutbox.Unavailable, ""
	_, tooLarge := sizeLimit(cause)
	switch code := replyCode(cause); {
	case tooLarge:
		class, advice = evtoutbox.Permanent, "shrink the message, or raise max_message_size: "
	case code == amqp.PreconditionFailed: // A plug-in or a policy may say this of every message.
		class, advice = func(err error) error { return err }, "the broker refused it: "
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
