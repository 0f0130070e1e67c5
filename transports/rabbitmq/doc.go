// Package rabbitmq sends outbox messages to RabbitMQ with a [Transport], and moves them from a
// queue into an inbox with a [Receiver]. It uses amqp091-go.
//
// You declare the exchange, queues and bindings. Use quorum queues, because a classic queue
// confirms a message before it is on disk. A publish succeeds when the broker has confirmed it
// and at least one queue has taken it.
//
// The routing key and the type property are the topic, message-id is the ID, timestamp is the
// time of the enqueue, and content-type is a copy of that header. Messages are persistent and
// mandatory. Priority is not passed on, because a priority queue would reorder a key.
//
// An AMQP connection cannot reopen, so the transport takes a [DialFunc] and owns what it dials.
// It replaces a connection that has been silent for two seconds, once the broker answers a new
// one. Close the transport after the relay has stopped.
//
// # Errors
//
// These are permanent, so the relay abandons the message:
//   - It is over max_message_size, or its headers do not fit frame_max.
//   - A header's name or the Content-Type is over 255 bytes.
//   - It has a CC or BCC header, or its topic begins with "amq.rabbitmq.reply-to".
//
// PRECONDITION_FAILED for any reason but size is retried until the message's retries run out.
// Everything else is an outage, so the message waits and uses no retries. That includes a memory
// or disk alarm, a missing exchange, binding or permission, and a nack.
//
// The broker refuses a message by closing the channel. The others in flight are then sent
// again, so some may arrive twice. RabbitMQ does not drop duplicates.
//
// # A full queue
//
// A full queue with overflow set to reject-publish nacks a message, but the exchange's other
// queues keep a copy from each try. So with a [Config.Exchange], a nacked message waits 2 seconds,
// and twice as long after each further nack, up to 15 minutes. That makes 12 copies in the first
// hour, and 4 an hour after that. The message holds up its key while it waits.
//
// Meanwhile the topic is tried with one message at a time. A message that was never nacked can
// go within 2 seconds, so a topic with new traffic resumes quickly. Each relay counts nacks by
// itself, and forgets them when it restarts.
package rabbitmq
