package rabbitmq

import (
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// maxShortString bounds names and most properties. The client closes the whole
// connection when it is given a longer one.
const maxShortString = 255

// directReplyPrefix begins routing keys that the broker confirms without queueing.
const directReplyPrefix = "amq.rabbitmq.reply-to"

func publishing(msg evtoutbox.ClaimedMessage) (amqp.Publishing, error) {
	wire := msg.WireHeaders()
	p := amqp.Publishing{
		Headers:      make(amqp.Table, len(wire)),
		DeliveryMode: amqp.Persistent,
		MessageId:    msg.ID,
		Timestamp:    msg.CreatedAt,
		Type:         msg.Topic,
		Body:         msg.Payload,
	}
	switch {
	case len(msg.ID) > maxShortString || len(msg.Topic) > maxShortString:
		return p, errors.New("the ID or topic is longer than AMQP's 255 bytes; shorten it")
	case strings.HasPrefix(msg.Topic, directReplyPrefix):
		return p, fmt.Errorf("the topic begins with %q, which bypasses queues; rename it", directReplyPrefix)
	}
	for name, value := range wire {
		switch {
		case len(name) > maxShortString:
			return p, fmt.Errorf("the name of the header %.64q is longer than AMQP's 255 bytes; shorten it", name)
		case name == "CC" || name == "BCC":
			return p, fmt.Errorf("the header %q is refused, since the broker takes it for more routing keys; rename it", name)
		case strings.EqualFold(name, "Content-Type"):
			if len(value) > maxShortString {
				return p, errors.New("the Content-Type is longer than AMQP's 255 bytes; shorten it")
			}
			p.ContentType = value
		}
		p.Headers[name] = value
	}
	return p, nil
}

// headerFrameBytes is an upper bound on the frame that carries the properties.
// Unlike the body they cannot be split, and too large a frame ends the connection.
func headerFrameBytes(p *amqp.Publishing) int {
	const fixed, perHeader = 64, 6
	size := fixed + len(p.MessageId) + len(p.Type) + len(p.ContentType)
	for name, value := range p.Headers {
		text, _ := value.(string)
		size += perHeader + len(name) + len(text)
	}
	return size
}
